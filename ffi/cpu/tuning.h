// Every threshold and cost that the CPU plans depend on, with its reason. They were fitted on AMD
// Zen cores. None changes a maximum; some change the order of a sum, and so its last bits.
#pragma once

#include <cstdint>

namespace jaxpool::cpu {

// Threads and memory

inline constexpr int64_t kBytesPerThread = 256 << 10;  // less is done before another thread wakes
inline constexpr int64_t kTaskElements = 1 << 15;      // enough to hide the cost of taking a task
inline constexpr int kCachedPlans = 8;                 // per thread; covers a small model's pools
inline constexpr int64_t kMaxKeptScratch = 16 << 20;   // fresh pages cost more than most tiles do

// Choosing passes. Costs are per result, in taps.

inline constexpr double kPassCost = 1.5;            // storing a partial result and loading it again
inline constexpr double kScanCostPerSource = 2.75;  // two merges and a store
inline constexpr double kScanCostPerResult = 1.5;   // a third merge, and finding the window
inline constexpr int64_t kMaxDirectTaps = 32;       // more streams than a processor prefetches
inline constexpr int64_t kMaxTapsInARun = 4096;     // a longer sum loses too many digits
inline constexpr int64_t kMaxGatheredTaps = 27;     // beyond it, scattering scalars is faster
inline constexpr double kMaxScratchBytes = 8 << 20;
inline constexpr int64_t kMaxTransposedRun = 256;   // a longer global axis is factored
inline constexpr int64_t kMinVectorsToSearch = 12;  // shorter rows are faster transposed

// Choosing tiles. Costs are in bytes that could have been streamed in the same time.

inline constexpr double kTileBytes = 192 << 10;   // well inside any recent core's L2 cache
inline constexpr double kTileOverhead = 8 << 10;  // finding a tile and starting its passes
inline constexpr double kRunOverhead = 640;       // the cache misses at the start of a run
// What each doubling beyond kTileBytes costs: cache misses for scratch, balance for the rest.
inline constexpr double kScratchPenalty = 0.12;
inline constexpr double kSizePenalty = 0.04;
// What a source that two tiles need costs the second, if it is only loaded, or decoded as well.
inline constexpr double kLoadedHaloWeight = 0.25;
inline constexpr double kDecodedHaloWeight = 4;

// Ordering loops. A row or a plane of this many vectors is finished before the next is begun, so
// that memory streams in order. Shorter ones are better taken several at once.

inline constexpr int64_t kLongRow = 128;
inline constexpr int64_t kLongPlane = 1024;

// Prefetching

inline constexpr int64_t kMaxFetchedBytes = 1 << 20;  // more would be evicted before its turn
inline constexpr int64_t kLeadBytes = 128 << 10;      // how far fetching runs ahead of reading
inline constexpr int64_t kRowLeadBytes = 16 << 10;    // the same into the L1 cache, along rows

// Decoding offsets

inline constexpr int64_t kDecodedAtOnce = 1024;  // their positions stay in the L1 cache
inline constexpr int64_t kShortSpan = 256;       // below it, a call costs more than its work

// Unpooling

inline constexpr int64_t kClearedAtOnce = 1 << 12;  // elements; they stay in the L1 cache
inline constexpr int64_t kEnoughImages = 16;        // with fewer, threads share an image's channels
inline constexpr int64_t kChannelBlock = 64;        // whole cache lines, for every dtype

// Regions

inline constexpr int64_t kTapsPerBin = 8;            // roughly; it only sets the number of threads
inline constexpr int64_t kMinTransposedPlanes = 4;   // fewer are taken one at a time, in place
inline constexpr int64_t kMaxTransposedBoxes = 256;  // in a task, so that threads can share a map
inline constexpr int64_t kLoneBoxCost = 2;           // per pixel, as its rows are short
inline constexpr int64_t kRegionTileBytes = 256 << 10;    // of sums, which stay in the L2 cache
inline constexpr int64_t kRegionTileRowBytes = 16 << 10;  // a squarer tile cuts fewer boxes
inline constexpr int64_t kMaxRegionTileChannels = 256;

// Masks and padding modes

inline constexpr int64_t kSlabBytes = 192 << 10;  // leaves the plain call room in the L2 cache
inline constexpr int64_t kSlabSlack = 4;          // how much larger one may be to fill the lanes
inline constexpr int64_t kMinBandInHalos = 4;     // so that few elements are copied twice
inline constexpr int64_t kStagingLeadBytes = 2 << 10;

}  // namespace jaxpool::cpu
