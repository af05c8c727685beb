// What the planners, compiled once, ask of the vector code, compiled for each instruction set.
// Positions and pitches count elements.
#pragma once

#include <cstdint>
#include <span>

#include "common/geometry.h"
#include "cpu/plan/machine.h"
#include "cpu/region_kernels.h"
#include "cpu/runtime/caching.h"
#include "cpu/runtime/prefetcher.h"

namespace jaxpool::cpu {

// The same position in the array that a pass reads and in the one that it writes.
struct IndexPair {
  int64_t source = 0, result = 0;
  constexpr IndexPair operator+(IndexPair other) const {
    return {source + other.source, result + other.result};
  }
  constexpr IndexPair operator*(int64_t times) const { return {source * times, result * times}; }
  constexpr bool operator==(const IndexPair&) const = default;
};

struct Loop {
  int64_t count = 1;
  IndexPair step;
};

// Where a tap lies, from the first of its window. Going backward, one window that holds an element.
struct Tap {
  int64_t at;
  uint32_t offset;
};

inline constexpr int kMinSlidingTaps = kUnroll;  // so that the unrolled windows share one

// Vectors of results whose windows are all alike, so that no edge is left for inner loops to test.
struct Box {
  Loop outer, inner;
  IndexPair unrolled[kUnroll];   // from the first; some repeat if there are too few
  int32_t first_tap, tap_count;  // in the list of the pass, for `direct` and `gather_gradient`
  double divisor = 1;
  bool slides = false;  // each unrolled window is the one before it, moved on by a tap
};

// For `scan`, the windows of one axis come in *blocks*. All windows of a block start within its
// first one, and end no sooner.
struct Block {
  int32_t source;  // where its first tap lies along the axis
  int32_t window_count;
};
struct Window {
  int32_t first, end;  // in taps, from the block's first
  int32_t result;      // where it goes along the axis
  int32_t divisor;
  int32_t copies;  // how many results from there on are the same; only a narrow scan has several
};

// For the permuted kernels, a row of results comes in *groups* of up to a vector. All taps of a
// group lie within two vectors of a row of sources, or going backward within one. *Tables* have a
// number for each lane, and are named by the byte at which they start.
struct Pick {     // the two tables of one tap
  int32_t index;  // which source each lane takes
  int32_t label;  // all ones where a lane has the tap; for a gradient, the digit that must have won
};
struct LanePattern {
  int32_t first_pick, pick_count;
  int32_t divisors;  // a table, or -1 if there is none
};
struct LaneGroup : LanePattern {
  int32_t source, readable;  // where its sources start, and how many of the row's follow
  int32_t result, writable;  // the same; spare lanes spill onto the next group
};

// An array of elements or of partial results, and the offsets beside them if there are any.
struct View {
  char* values = nullptr;
  char* offsets = nullptr;
};

struct Reduction;

struct Operands {
  const Reduction* reduction;
  View source, result;
  int offset_bytes;  // beside elements; those beside partial results are as wide as they are
  DType dtype;
  bool minimum;
  char* scratch;           // the pass's own
  const char* source_end;  // of the array that the first pass reads
  Prefetcher* prefetcher;
  Caching caching;  // of the result's values
};

// What a kernel is told of its pass.
struct KernelArguments : Operands {
  // `direct` and `gather_gradient`
  const Tap* taps;
  uint32_t digit_weight;  // what one tap adds to an offset, in any pass along one axis

  // `scan`, and `direct` if a table of windows takes the place of its boxes' outer loop
  std::span<const Block> blocks;
  const Window* windows;
  IndexPair axis_pitch;
  int64_t tap_pitch;
  int plain_run;  // how many terms a sum may add before it must compensate for rounding

  // The permuted kernels, whose `taps` are whole rows
  std::span<const LaneGroup> groups;
  const Pick* picks;
  const char* lane_tables;

  // `narrow_scan`
  int channels;
  int taps_per_vector;  // if taps are neighbours in memory, and otherwise 1
  bool writes_partials;
  bool has_short_windows;  // each a block of its own, and too short to unroll, pack or compensate
  int32_t
      spilling_results;  // these first ones may store a whole vector, as later ones overwrite it
};

using Kernel = void (*)(const KernelArguments&, const Box&, IndexPair);

// A pass reads and writes either elements, or the partial results of a reducer.
enum Storage { kElements, kPartials };

// The kernels of one op and dtype. Those of a pass are indexed by what it reads and what it writes.
struct Reduction {
  LaneLayout layout;
  Kernel direct[2][2];           // tap by tap
  Kernel scan[2][2];             // one axis, at a cost that does not depend on the window
  Kernel narrow_scan[2];         // the same for fewer channels than lanes
  Kernel gather_gradient[2][2];  // the gradient of an extremum, from offsets of one byte
  // `direct` and `gather_gradient` along rows, if `permutes_lanes`. Only sums read partial results.
  Kernel permuted_direct[2][2], permuted_gather_gradient;
  // Over contiguous rows, and for sums the transpose too. Null for sums of integers.
  void (*whole_rows[2])(const Operands&, int64_t rows, int64_t length, double divisor);

  // Float extrema spend most of their instructions on NaN or on -0. Where `is_ordinary` finds none
  // in a tile, the `ordinary` kernels give the same results with fewer. Both may be null.
  bool (*is_ordinary)(const void* elements, int64_t count);
  const Reduction* ordinary;
};

// Whether kernels can divide by this, times a count of taps, through a reciprocal with no overflow.
// Only `Conversions::divide` takes the others.
constexpr bool is_moderate(double divisor) { return divisor >= 1 && divisor < 0x1p60; }

// Element `i` of a run is divided by `factor * taps[i]`.
struct Divisors {
  const int32_t* taps;
  const float* reciprocals;  // of `taps`, or null; both are readable for a vector past the end
  double factor;
};

// Work on `count` neighbouring elements. Sums are double for float64, and otherwise float.
struct Conversions {
  void (*widen)(const void* elements, void* sums, int64_t count);
  void (*narrow)(const void* sums, void* elements, int64_t count);
  void (*activate)(Activation, void* elements, void* offsets, int offset_bytes, int64_t count);
  // The first two with a division, indexed by what they read.
  void (*divide[2])(const void* source, void* result, int64_t count, const Divisors&, Prefetcher&);
};

// Between a row for each lane, read or written from `at` on, and `count` vectors.
struct Transposes {
  void (*transpose_in)(const void* array, const int64_t* rows, int64_t at, void* vectors,
                       int64_t count, Prefetcher&);
  void (*transpose_out)(void* array, const int64_t* rows, int64_t at, const void* vectors,
                        int64_t count, Prefetcher&, Caching);
};

// Turns a run of offsets into positions in a box: base + the sum of coordinate * pitch.
struct Decoding {
  struct Axis {
    const uint32_t* firsts;  // where each window starts, besides `first`
    uint32_t first, dilation, radix, extent, pitch;
  } axes[kMaxAxes];
  const uint32_t* bases;  // besides `base`; like `firsts`, readable for a vector past the end
  uint32_t base;
  int first_axis;  // those before it have one element and one window
  uint32_t offset_count;
  int offset_bytes;
  uint32_t miss, miss_spread;  // outside the box, lane `i` gives miss + (i & miss_spread)
};

// Terms of a scatter: what to add, and where.
struct Terms {
  uint32_t* positions;
  float* values;
};

// Overlapping windows often share a winner. So each term waits in a slot for the one that comes
// `lag` later, and joins it if both go to the same position.
struct WaitingTerms {
  Terms slots;
  int64_t lag, next_slot;
  int rounds;     // through all slots, since they were last emptied
  uint32_t miss;  // the position of an empty slot, and of terms to drop
};

// These kernels take minutes to compile, so they see nothing of loads, stores and statistics.
struct TransformKernels;
struct StatisticKernels;

struct InstructionSet {
  const char* name;
  Machine machine;
  const Reduction& (*reduction)(Algebra, DType values, DType offsets);
  const Conversions& (*conversions)(DType);
  Transposes (*transposes)(int element_bytes, int lanes);
  // `positions` needs room for a vector past its end.
  void (*decode_offsets)(const Decoding&, const void* offsets, uint32_t* positions, int64_t count);
  // Returns how many terms have stopped waiting, and are now in `ready`. That, the slots and
  // `positions` need room for kMaxLanes more.
  int64_t (*join_terms)(WaitingTerms&, const uint32_t* positions, const float* values,
                        int64_t count, Terms ready, Prefetcher&);
  RegionKernel (*region_kernel)(RegionOp, DType);
  const TransformKernels& transforms;
  const StatisticKernels& statistics;
};

}  // namespace jaxpool::cpu
