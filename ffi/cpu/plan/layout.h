// Boxes of elements in row-major arrays [images, pooled axes..., channels].
#pragma once

#include <array>
#include <numeric>
#include <string>
#include <utility>

#include "common/problem.h"
#include "cpu/kernels.h"

namespace jaxpool::cpu {

inline constexpr int kDims = kMaxAxes + 2, kChannel = kDims - 1;  // pooled axis `a` is `a + 1`

// A size, a position or a pitch along each dimension.
using Dims = std::array<int64_t, kDims>;

inline int64_t volume(const Dims& shape) {
  return shape[0] * shape[1] * shape[2] * shape[3] * shape[4];
}

inline Dims pitches_of(const Dims& shape) {
  Dims pitches;
  pitches[kChannel] = 1;
  for (int dim = kChannel; dim > 0; --dim) pitches[dim - 1] = pitches[dim] * shape[dim];
  return pitches;
}

inline int64_t index_of(const Dims& position, const Dims& pitches) {
  return std::inner_product(position.begin(), position.end(), pitches.begin(), int64_t{0});
}

inline Dims in_shape(const Geometry& g) {
  return {g.outer, g.axes[0].size, g.axes[1].size, g.axes[2].size, g.inner};
}
inline Dims out_shape(const Geometry& g) {
  return {g.outer, g.axes[0].out, g.axes[1].out, g.axes[2].out, g.inner};
}

inline Dims source_shape(const Problem& problem) {
  return (problem.writes_input_shape() ? out_shape : in_shape)(problem.geometry);
}
inline Dims result_shape(const Problem& problem) {
  return (problem.writes_input_shape() ? in_shape : out_shape)(problem.geometry);
}

// Elements of one byte are widened to two, unless they are integers that are only compared. A lane
// that finds an offset is at least as wide as it. Floats narrower than float32 are added as
// float32.
constexpr LaneLayout lane_layout(const Problem& problem, Machine machine) {
  const Algebra algebra = problem.algebra();
  const bool keeps_width = algebra.compares_only() && !is_float(problem.dtype);
  const int offset_bytes = algebra.finds_offsets() ? size_of(problem.offset_dtype) : 0;
  const int lane_bytes = std::max({size_of(problem.dtype), offset_bytes, keeps_width ? 1 : 2});
  return {machine.vector_bytes / lane_bytes, algebra.adds() ? std::max(lane_bytes, 4) : lane_bytes,
          1 + algebra.has_offsets()};
}

// A box at its place in an array.
struct Section {
  Dims first, shape;
};

inline char* advanced(const void* array, int64_t elements, int element_bytes) {
  return array ? static_cast<char*>(const_cast<void*>(array)) + elements * element_bytes : nullptr;
}

// The bytes of one value of a View, and of the offset beside it.
struct Widths {
  int value, offset;
};

inline int64_t round_up(int64_t value, int64_t unit) { return ceil_div(value, unit) * unit; }

// Takes the contiguous dimensions out of a box's shape, and returns how many elements they hold.
inline int64_t extract_run(Dims& shape, const Dims& pitches) {
  int64_t count = 1;
  for (int dim = kChannel; dim >= 0 && (pitches[dim] == count || shape[dim] == 1); --dim) {
    count *= std::exchange(shape[dim], 1);
  }
  return count;
}

inline int64_t run_count(Dims shape, const Dims& pitches) {
  extract_run(shape, pitches);
  return volume(shape);
}

// Calls visit(position) for each pixel of each image of a box.
template <class Visit>
[[gnu::always_inline]] inline void for_each_position(const Dims& shape, Visit visit) {
  for (Dims at{}; at[0] < shape[0]; ++at[0]) {
    for (at[1] = 0; at[1] < shape[1]; ++at[1]) {
      for (at[2] = 0; at[2] < shape[2]; ++at[2]) {
        for (at[3] = 0; at[3] < shape[3]; ++at[3]) visit(at);
      }
    }
  }
}

// Calls visit(at, rank, count) for each contiguous run of a box: its index in the array, its index
// among the box's elements, and its length.
template <class Visit>
void for_each_run(Dims shape, const Dims& pitches, Visit visit) {
  const int64_t count = extract_run(shape, pitches);
  int64_t rank = 0;
  if (count == 0) return;
  for_each_position(shape, [&](const Dims& at) {
    visit(index_of(at, pitches), std::exchange(rank, rank + count), count);
  });
}

// How the text of a plan ends.
inline std::string tasks_text(int64_t tasks) {
  return ", " + std::to_string(tasks) + (tasks == 1 ? " task" : " tasks");
}

}  // namespace jaxpool::cpu
