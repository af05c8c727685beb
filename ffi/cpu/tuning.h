// Every threshold and cost that the CPU plans depend on, with its reason. None changes a maximum;
// some change the order of a sum, and so its last bits. `benchmarks/techniques.py` checks them.
#pragma once

#include <cstdint>

namespace jaxpool::cpu {

// Threads and memory

inline constexpr int64_t kBytesPerThread = 256 << 10;  // less is done before another thread wakes
inline constexpr int64_t kTaskElements = 1 << 15;      // enough to hide the cost of taking a task
inline constexpr int kCachedPlans = 64;                // per thread; covers a large model's pools
inline constexpr int kCachedJobs = 8;                  // of small calls, with their passes laid out
inline constexpr int64_t kMaxKeptScratch = 16 << 20;   // fresh pages cost more than most tiles do
inline constexpr int kCacheLine = 64;
// All threads' scratch stays within this many times the larger array, plus the allowance.
inline constexpr double kScratchPerArray = 2;
inline constexpr double kScratchAllowance = 16 << 20;

// Accuracy. Each addition can lose 6e-8 of a float32 sum, which must stay within 2e-6.

inline constexpr int kMaxPlainTerms = 30;         // in a row, over all passes together
inline constexpr int kMaxPlainShortTerms = 1024;  // of floats that are then rounded to 16 bits or 8

// Choosing passes

inline constexpr int kMaxDirectTaps = 32;           // more streams than a processor prefetches
inline constexpr int kMaxSlidingTaps = 9;           // the shared ones merge in one chain
inline constexpr int64_t kMaxGatheredOffsets = 27;  // in one pass; more make too many boxes
inline constexpr int64_t kMinVectorsToSearch = 12;  // shorter rows find offsets faster transposed
// A long global axis is factored. With enough channels, the factor is a pass's taps; with few, it
// is the pixels of a row, which should fill several vectors.
inline constexpr int64_t kMaxFactor = 16;
inline constexpr int64_t kMaxFactoredRow = 256;
inline constexpr int64_t kMinFactor = 4;  // less does not pay for another pass

// Up to here, the order of a sum depends on the windows alone, and not on the batch or the
// channels.
inline constexpr int64_t kSmallImagePixels = 1024;
inline constexpr double kMinScreenedMerges = 3;  // per source; fewer do not repay looking for NaN

// Where lanes hold only a few channels. Up to here, windows overlap in the processor's pipeline.
inline constexpr int64_t kMaxShortWindow = 12;
inline constexpr int64_t kMinPackedVectors = 3;  // fewer do not repay merging their lanes

inline constexpr int64_t kLongPixel = 128;        // channels that are divided a pixel at a time
inline constexpr int64_t kMinReciprocalUses = 8;  // or listing them is slower than dividing

inline constexpr int64_t kMaxUndoubledTaps = 7;  // a second level would cost more than it saves
inline constexpr double kLevelCost = 2;          // in taps: storing a level
inline constexpr int64_t kDoublingBatchBytes = 10 << 10;  // two such buffers stay in the L1 cache
inline constexpr int64_t kTransposedBatchVectors = 384;   // and so do these
inline constexpr int kMaxLoneRows = 2;       // permuted one at a time; unrolling would repeat them
inline constexpr int kTransposedBytes = 16;  // what a transpose takes from each row

// The prices of the cost model, in cycles for one vector

struct ReducerCycles {
  double lift;   // turning loaded elements into a partial result
  double merge;  // loading a partial result and merging it
  double store;  // and, for a partial result, its trip to the L2 cache and back
};
inline constexpr ReducerCycles kPlainReducer = {0, 0.7, 2.5};     // one instruction for a merge
inline constexpr ReducerCycles kFloatExtremum = {0.1, 1.1, 2.5};  // three, to keep NaN
inline constexpr ReducerCycles kShortExtremum = {1.2, 1.2, 3};    // five to make a key
inline constexpr ReducerCycles kShortSum = {1, 1.3, 5};           // two vectors of float32
inline constexpr ReducerCycles kArgExtremum = {0.1, 2, 5};        // keys and offsets
inline constexpr ReducerCycles kShortArgExtremum = {1.5, 2, 5};

inline constexpr double kWindowCycles = 2;          // reading a window from a table
inline constexpr double kScanStepCycles = 0.4;      // the loops of a scan are short
inline constexpr double kCompareCycles = 0.7;       // loading and testing offsets
inline constexpr double kCarryCycles = 1.5;         // keeping their other digits for the next pass
inline constexpr double kDivideCycles = 3;          // the throughput of division
inline constexpr double kTransposeCycles = 2.5;     // for 32 bytes
inline constexpr double kPickLoadCycles = 1.5;      // of the sources that a permutation takes
inline constexpr double kPermuteCycles = 0.4;       // and the permutation
inline constexpr double kGroupCycles = 1;           // finding its tables
inline constexpr double kSplitStoreCycles = 1.5;    // a group that does not fill its vector
inline constexpr double kUnalignedCycles = 0.2;     // a load that may cross a cache line
inline constexpr double kSplitLoadCycles = 0.8;     // one as wide as a line, which always does
inline constexpr double kSpilledLevelSlowdown = 2;  // a row too long for the L1 cache
inline constexpr double kNarrowSlowdown = 2;      // a narrow scan has no unrolling to hide latency
inline constexpr double kNarrowWindowCycles = 8;  // and stores part of a vector

// The same, in cycles for one of each

inline constexpr double kDecodeCycles = 1.2;  // an offset
inline constexpr double kJoinCycles = 1.7;    // a term that waits for others
inline constexpr double kFollowCycles = 3;    // an element that scalar code moves or adds
inline constexpr double kRepeatCycles = 60;  // a run of equal results that is copied from its first
inline constexpr double kClearCycles = 0.3;  // an element that a scatter clears and copies
inline constexpr double kByteCycles = 0.15;  // a byte from the last level of cache
inline constexpr double kSpilledByteCycles = 0.2;  // a byte of scratch that goes there and back
inline constexpr double kFreshByteCycles = 1;      // a byte that the system must map and clear
inline constexpr double kRunCycles = 250;          // finding a run, and the misses at its start
inline constexpr double kLineCycles = 8;           // starting a scan, for each vector
inline constexpr double kTableEntryCycles = 3;     // listing a window, which not every tile must do
inline constexpr double kLaneTableCycles = 300;    // listing a table for the lanes of a vector
inline constexpr double kListedGroupCycles = 50;   // finding the pattern of a permuted group
inline constexpr double kCallCycles = 40;          // calling a kernel
inline constexpr double kBatchCycles = 150;        // listing the rows of a transposed batch
inline constexpr double kBoxCycles = 400;          // planning a box
inline constexpr double kPassCycles = 800;         // planning a pass
inline constexpr double kTileCycles = 1000;        // finding a tile and what to prefetch

// Choosing tiles

inline constexpr double kTileBytes = 192 << 10;           // well inside any recent core's L2 cache
inline constexpr double kCachedScratchBytes = 512 << 10;  // the smallest such cache
// What each doubling beyond kTileBytes costs, in cache misses for scratch and for the arrays.
inline constexpr double kScratchPenalty = 0.06;
inline constexpr double kSizePenalty = 0.04;
inline constexpr double kImbalance = 1.5;        // in tasks: how long threads idle at the end
inline constexpr double kExcessPenalty = 1000;   // too much scratch is the last resort
inline constexpr int kMaxPieceLevels = 16;       // 2^16 pieces of a byte still fill a tile
inline constexpr int64_t kScatterChannels = 16;  // whole cache lines of float32

// Ordering loops. A row or a plane of this many vectors is finished before the next is begun, so
// that memory streams in order. Shorter ones are better taken several at once.

inline constexpr int64_t kLongRow = 128;
inline constexpr int64_t kLongPlane = 1024;
inline constexpr int64_t kManyRows = 32;  // a plane of permuted rows, which unroll across it

// Prefetching, and bypassing the caches

inline constexpr int64_t kCachedArrayBytes = 8 << 20;  // less is likely in the last level of cache
inline constexpr int64_t kMaxFetchedBytes = 1 << 20;   // more would be evicted before its turn
inline constexpr int64_t kMaxFetchedRuns = 1 << 13;    // listing more costs more than it gains
inline constexpr int64_t kMaxFetchBurst = 512;         // bytes; more would fill the queue of misses
inline constexpr int64_t kLeadBytes = 128 << 10;       // how far fetching runs ahead of reading
inline constexpr int64_t kRowLeadBytes = 16 << 10;     // the same along whole rows
inline constexpr int64_t kFollowedRowBytes = 4
                                             << 10;  // a processor follows one stream in each page

// Memory delivers more from several pages at once than from one, though a cache does not. So each
// block of a large array is fetched as several streams, which take turns.
inline constexpr int64_t kUncachedArrayBytes = 32 << 20;
inline constexpr int64_t kFetchedStreams = 4;
inline constexpr int64_t kFetchedTurnBytes = 1 << 10;
inline constexpr int64_t kFetchedTurns = kLeadBytes / 2 / kFetchedTurnBytes;  // in a block

// Of a larger result, little would be left in a cache for the next operation. With 48 MB of cache,
// a chain of pools still lost at 17 MB.
inline constexpr int64_t kBypassedBytes = 24 << 20;

// Decoding offsets

inline constexpr int64_t kDecodedAtOnce = 1024;  // their positions stay in the L1 cache
inline constexpr int64_t kLongSpan = 1 << 15;    // above it, its tables would leave the cache
inline constexpr int64_t kShortSpan = 256;       // below it, a call costs more than its work

// Joining the terms of a scatter

inline constexpr int kMaxJoinedTerms = 16;    // they are added in float32, whatever comes after
inline constexpr int64_t kMinJoinLag = 16;    // a vector of any width
inline constexpr int64_t kMaxJoinLag = 4096;  // the slots stay in the L1 cache

// Unpooling

inline constexpr int64_t kClearedAtOnce = 1 << 12;  // elements; they stay in the L1 cache
inline constexpr int64_t kPickLeadBytes = 4 << 10;  // the processor cannot foresee indices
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

// Loads and stores

inline constexpr int64_t kMaxLoadedBytes = 512 << 10;  // at once; more would leave the L2 cache
inline constexpr int64_t kChunkBytes = 16
                                       << 10;  // the same for the L1 cache, where chunks are cheap
inline constexpr int64_t kTransferLeadBytes = 2 << 10;
inline constexpr double kTransferCycles = 0.06;  // for each byte that the reduction reads or writes
inline constexpr double kMapCycles = 0.5;        // for an element's power or root
inline constexpr double kStepCycles = 0.06;      // for an element's step of arithmetic
inline constexpr double kTransferRunCycles = 4;  // starting a run of neighbouring elements
inline constexpr double kTransferTileCycles = 500;

}  // namespace jaxpool::cpu
