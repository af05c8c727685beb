// As tuning.h, for window statistics. These were fitted on Intel's Emerald Rapids and Ice Lake.
#pragma once

#include <cstdint>

namespace jaxpool::cpu {

// Accuracy. After this many terms, a weighted sum moves to a compensated total.
inline constexpr int kMaxPlainWeightedTerms = 32;
inline constexpr int kMaxPlainRolledTerms = 16;  // the same for each part of a rolling mean

// Tiles

inline constexpr int64_t kCanvasBytes = 256 << 10;  // of the planes in use; a part of the L2 cache
inline constexpr int64_t kStripBytes =
    20 << 10;  // of all the terms of a strip; a part of the L1 cache
inline constexpr double kRunOverheadBytes = 512;  // starting a run in memory costs as much
inline constexpr double kMaxHalvedShare = 0.75;   // if a half is larger, it is mostly halo
inline constexpr int64_t kMinAlignedVectors = 8;  // shorter rows are packed, so that runs can join
inline constexpr double kMaxTileCycles =
    250'000;  // of sorting, so that threads share a small image
inline constexpr double kCyclesPerThread = 50'000;  // less is done before another thread wakes

inline constexpr int64_t kMinWrittenVectors = 8;  // shorter runs are faster by way of the canvas

// Rolling

inline constexpr int64_t kRolledCanvasBytes = 384 << 10;  // each plane is gone over only twice
inline constexpr int64_t kMinRolledWindow = 4;            // shorter ones do not repay transposing
inline constexpr int64_t kMaxRolledWindow = 4096;         // of a variance, whose sums are plain
inline constexpr int64_t kRolledWindows = 5;  // in each lane's piece, so that its halo is small

// Order statistics

inline constexpr int kMaxSortedTaps = 127;      // with the next, a network's wires fit the L1 cache
inline constexpr int kSortedVectors = 4;        // for each exchange that is read
inline constexpr double kExchangeCycles = 2.5;  // for one vector: two loads and two stores
inline constexpr double kRankingCycles = 30;    // to sort one element of a tile
inline constexpr double kToggleCycles = 2;      // for an element to enter a window, or to leave it
inline constexpr double kSeekCycles = 30;       // to move to the next window's rank
// A ranked tile is this many windows large. More would leave a window's bits far apart.
inline constexpr int64_t kRankedWindows = 12;
inline constexpr int64_t kMinRankedPixels = 1024;  // fewer do not repay a radix sort's tables
inline constexpr int64_t kRankedChannels = 16;     // a cache line of floats

}  // namespace jaxpool::cpu
