// What the planners, compiled once, ask of the vector code, compiled for each instruction set.
// Positions and pitches count elements.
#pragma once

#include <cstdint>

#include "common/problem.h"
#include "cpu/plan/machine.h"
#include "cpu/region_kernels.h"
#include "cpu/runtime/prefetcher.h"
#include "cpu/staging_kernels.h"

namespace jaxpool::cpu {

// Kernels reduce this many windows at once, which hides the latency of each merge.
inline constexpr int kUnroll = 4;
inline constexpr int kMaxLanes = 32;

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

// One element of a window, from the first. Going backward, one window that holds an element.
struct Tap {
  int64_t at;
  uint32_t offset;
};

// Vectors of results whose windows are all alike, so that no edge is left for inner loops to test.
struct Box {
  Loop outer, inner;
  IndexPair unrolled[kUnroll];   // from the first; some repeat if there are too few
  int32_t counts[kMaxAxes];      // of taps
  int32_t first_tap, tap_count;  // in the list of the pass, for `direct` and `gather_gradient`
  double divisor = 1;
};

// One window along the axis of a scan.
struct Window {
  int32_t first, count, divisor;
};

// A pass reads and writes either elements or the reducer's partial results.
struct Operands {
  const void* source;
  void* result;
  void* offsets;  // beside the result; beside the source for `gather_gradient`
  int offset_bytes;
  DType dtype;
  bool minimum;
  void* stack;             // `scan`: room for kUnroll partials per tap
  const void* source_end;  // `walk`
  Prefetcher* prefetcher;
};

// One trip over a tile.
struct Pass : Operands {
  int64_t tap_pitch[kMaxAxes];
  uint32_t digit_weight[kMaxAxes];
  const Tap* taps;

  // `scan`: the windows of one axis, in order.
  int axis;
  const Window* windows;
  int64_t window_count, result_pitch;

  int width;  // `walk`: how many lanes hold channels
};

using Kernel = void (*)(const Pass&, const Box&, IndexPair);

enum Storage { kElements, kPartials };

// The kernels of one op and dtype. Those of a pass are indexed by what it reads and what it writes.
struct Reduction {
  LaneLayout layout;
  Kernel direct[2][2];     // tap by tap
  Kernel scan[2][2];       // one axis, at a cost that does not depend on the window
  Kernel walk;             // tap by tap, for any number of channels and windows of any length
  Kernel gather_gradient;  // the gradient of an extremum, from offsets of one byte
  // Over contiguous rows, and for sums the transpose too. Null for sums of integers.
  void (*whole_rows[2])(const Operands&, int64_t rows, int64_t length, double divisor);
};

// Work on `count` neighbouring elements. Sums are double for float64, and otherwise float.
struct Conversions {
  void (*widen)(const void* elements, void* sums, int64_t count);
  void (*narrow)(const void* sums, void* elements, int64_t count);
  void (*activate)(Activation, void* elements, void* offsets, int offset_bytes, int64_t count);
};

// Between a row for each lane, read or written from `at` on, and `count` vectors.
struct Transposes {
  void (*transpose_in)(const void* array, const int64_t* rows, int64_t at, void* vectors,
                       int64_t count, Prefetcher&);
  void (*transpose_out)(void* array, const int64_t* rows, int64_t at, const void* vectors,
                        int64_t count, Prefetcher&);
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

struct InstructionSet {
  const char* name;
  Machine machine;
  const Reduction& (*reduction)(Op, DType);
  const Conversions& (*conversions)(DType);
  Transposes (*transposes)(int element_bytes, int lanes);
  void (*decode_offsets)(const Decoding&, const void* offsets, uint32_t* positions, int64_t count);
  RegionKernel (*region_kernel)(RegionOp, DType);
  const StagingKernels& (*staging_kernels)(DType);
};

}  // namespace jaxpool::cpu
