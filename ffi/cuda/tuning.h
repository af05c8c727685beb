// Every limit and threshold of the CUDA side, with its reason. They follow from the hardware's
// specifications and from instruction counts (`make cuda-ceilings`); none has been timed on a card.
#pragma once

#include <cstdint>

namespace jaxpool::gpu {

// The hardware.

inline constexpr int kWarp = 32;
inline constexpr int kVectorBytes = 16;  // the widest load or store
inline constexpr int kSectorBytes = 32;  // the least that a load fetches from the L2 cache
inline constexpr int kMinCopyBytes = 4;  // the narrowest asynchronous copy
inline constexpr int kReservedSharedBytes = 1024;     // what the driver takes for each block
inline constexpr int kDefaultSharedBytes = 48 << 10;  // a kernel must ask to get more

// All kernels.

// Divides the threads of every multiprocessor, and is small enough to pack them well.
inline constexpr int kBlockThreads = 256;
// Leaves each thread 128 registers, which is a quarter of full occupancy.
inline constexpr int kMaxBlockThreads = 512;
// What a multiprocessor's registers hold at the 64 or so that a thread of ours takes.
inline constexpr int kResidentThreads = 1024;
// An H100 needs about 20 KB in flight for each multiprocessor. This is the share of one thread.
inline constexpr int kBytesInFlight = 20;
// Half the range of int32, which leaves room for positions a little outside an array.
inline constexpr int64_t kMaxElements = int64_t{1} << 30;
// A launch starts at a multiple of this many images, so that it is as aligned as the first.
inline constexpr int kAlignedImages = 16;
// A vector of 8-bit values would take too many registers once they are widened.
inline constexpr int kByteLanes = 4;
// Terms added plainly before their rounding error is carried. With the merges that follow, no term
// passes through more than 32 roundings, which keeps float32 sums within 2e-6.
inline constexpr int kPlainTerms = 8;
// Within this range, a divisor's reciprocal is a normal float32 even times 2^60 taps.
inline constexpr double kMaxModerateDivisor = 0x1p60;

// Windows of any shape.

// A thread loads this many taps before it waits for the first. Overlapping windows fetch few new
// bytes with each, and a 3x3 window should take no more than two trips to memory.
inline constexpr int kTapsInFlight = 5;
// Each load takes a register until it arrives, so packs of several images get fewer taps.
inline constexpr int kMaxTapLoads = 24;

// Strips. Long ones share the most rows; short ones make enough threads to fill the card.

inline constexpr int kMinStripRows = 2;
inline constexpr int kMaxDisjointStripRows = 4;  // they share nothing but the thread's setup
inline constexpr int kMaxOverlappingStripRows = 16;
// A thread loads as many small rows at once as fit in kBytesInFlight, and as registers allow.
inline constexpr int kMaxRowsInFlight = 4;
// The planes of one window. Its offsets then fit a byte, and its sums need no carry.
inline constexpr int kMaxStripDepth = 4;

// Separable tiles.

// Neighbouring windows that a thread reduces at once. Odd, so that threads meet different banks.
inline constexpr int kRun = 5;
// Tiles leave room for this share of a multiprocessor's threads, which is all that registers allow.
inline constexpr double kTileOccupancy = 0.25;
// Blocks load while others compute, so the largest tile must save this share of steps to be chosen.
inline constexpr double kLargeTilePenalty = 0.1;
// Enough single elements on their way to each thread to cover the latency of memory.
inline constexpr int kLoadsInFlight = 16;
// The same for the gradient of a maximum, in cotangents, each of which comes with its offset.
inline constexpr int kCotangentsInFlight = 8;
// The widths that planning tries.
inline constexpr int kTileColumns[] = {5, 10, 15, 20, 25, 30, 40, 60, 80, 120, 240, 480, 1280};
// A load or store in global memory, with its index arithmetic, in units of one merge.
inline constexpr int kGlobalAccessSteps = 2;
// Past this many merges for each result, halos cost more than a scan's trips through scratch.
inline constexpr int kMaxTileSteps = 64;
// The gradient of a maximum adds up to height + width terms in a row. Past this, in float64.
inline constexpr int kMaxPlainScatterTerms = 32;

// One image is cut into slices if it gives each of the card's threads this many results, which pays
// for two more launches, and if it is this many windows high, so that halos stay small.
inline constexpr int kMinSlicedSteps = 16;
inline constexpr int kMinSlicedWindows = 32;

// Many images.

// Leaves room for a quarter of the threads on any card, in blocks of 128 or more.
inline constexpr int kMaxWholeImagesBytes = 24 << 10;
// With fewer windows to a block, too many of its threads would only copy. Global pooling accepts
// more of that, since threads that share so short a window use only part of each sector.
inline constexpr int kMinWholeImagesWindows = 64;
inline constexpr int kMinWholeImagesGlobalWindows = 16;
// From here on, a warp's loads of one tap are spread over several cache lines.
inline constexpr int kMinWholeImagesStride = 2;
// Finding an element's windows costs as much as adding up about ten images. A thread loads the
// least number at once, so it gets a multiple of that.
inline constexpr int kMinImagesPerThread = 8;
inline constexpr int kMaxImagesPerThread = 64;

// Block reduction.

// Below this many taps for each thread, setup and the tree outweigh the loads.
inline constexpr int kMinTapsPerThread = 4;
// Fewer threads to a window gain too little to pay for the barriers.
inline constexpr int kMinGroupThreads = 4;
// The same for types that have only the slow kernel, with 64-bit indices.
inline constexpr int kMinUntunedGroupThreads = 16;
// Windows this far apart give each thread of a warp its own sector, unless threads share windows.
inline constexpr int kScatteredStride = 8;
// Vectors of channels side by side in a group: one 128-byte line.
inline constexpr int kMaxGroupVectors = 8;
// A window is split between blocks only while each thread keeps enough taps to hide a launch.
inline constexpr int kMinTapsPerSplitThread = 16;
// Enough blocks for any card, and few enough for one thread to merge.
inline constexpr int kMaxSplits = 256;
// How many bytes of their partial results that thread loads before it waits for the first.
inline constexpr int kPartialBytesInFlight = 128;

// Kernels with scratch.

// A scan moves about 80 bytes for each element, which is as slow as this many cached reads.
inline constexpr int kMaxDirectReads = 48;
// A scan has one thread for each window's length, so it takes large parts to fill the card.
inline constexpr int64_t kMaxScanElements = int64_t{1} << 24;
// Unpooling's claims, a word for each element, mostly stay in the L2 cache between its kernels.
inline constexpr int64_t kMaxClaimElements = int64_t{1} << 23;

// Regions.

// A thread's channels: enough to share the cost of its weights, and few enough for its registers.
inline constexpr int kRegionLanes = 16;
// In shared memory, for the boxes that reach a tile. With more boxes, each mark stands for several.
inline constexpr int kMaxRegionMarks = 1024;

}  // namespace jaxpool::gpu
