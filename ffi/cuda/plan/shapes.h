// The views of a problem that planners and kernels must agree on.
#pragma once

#include <algorithm>
#include <bit>

#include "cuda/plan/plan.h"

namespace jaxpool::gpu {

// The types that models train in. Only they get every kernel, which keeps the build short.
inline constexpr DTypeSet kTunedDTypes = {DType::kF32, DType::kBF16, DType::kF16};

constexpr int full_lanes(DType dtype) {
  return size_of(dtype) == 1 ? kByteLanes : kVectorBytes / size_of(dtype);
}

constexpr int lane_count(Lanes lanes, DType dtype) {
  if (lanes == Lanes::kOne) return 1;
  if (lanes == Lanes::kPair) return 2;
  return full_lanes(dtype) / (lanes == Lanes::kHalfRow ? 2 : 1);
}

// Kernels with several lanes keep offsets in 16 bits.
constexpr int max_offset_bytes(int lanes) { return lanes > 1 ? 2 : 4; }

// XLA may hand over a slice of an array, which can start at any element.
inline bool is_aligned(const void* address, int64_t bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

// The problem from `x` elements into its input-shaped array, and `y` into its output-shaped ones.
inline Problem advanced(Problem problem, int64_t x, int64_t y) {
  const auto past = [](const void* data, int64_t elements, DType dtype) {
    return data ? const_cast<char*>(static_cast<const char*>(data)) + elements * size_of(dtype)
                : nullptr;
  };
  problem.source = past(problem.source, problem.writes_input_shape() ? y : x, problem.dtype);
  problem.result = past(problem.result, problem.writes_input_shape() ? x : y, problem.dtype);
  problem.offsets = past(problem.offsets, y, problem.offset_dtype);
  return problem;
}

// `count` images of a problem, from `first` on.
inline Problem part_of(Problem problem, int64_t first, int64_t count) {
  const Geometry& geometry = problem.geometry;
  problem.geometry.outer = count;
  return advanced(problem, first * geometry.in_pixels() * geometry.inner,
                  first * geometry.out_pixels() * geometry.inner);
}

// The geometry that threads are numbered in: a pack counts as one element.
inline Geometry in_packs(Geometry geometry, Lanes lanes, DType dtype) {
  if (lanes == Lanes::kChannels) geometry.inner /= full_lanes(dtype);
  if (lanes == Lanes::kImages) geometry.outer = ceil_div(geometry.outer, full_lanes(dtype));
  return geometry;
}

// No dilation, no cropping, and no window without an element.
inline bool is_plain(const Axis& axis) {
  return !axis.adaptive && axis.dilation == 1 && axis.pad_low >= 0 && axis.pad_high >= 0 &&
         axis.pad_low < axis.window && axis.size > 0 && axis.start(axis.out - 1) < axis.size;
}

inline bool has_one_axis(const Geometry& geometry) {
  return geometry.axes[0].is_identity() && geometry.axes[1].is_identity();
}

inline bool is_global(const Geometry& geometry) {
  return has_one_axis(geometry) && geometry.axes[2].is_global();
}

// Whether each window is one contiguous run of memory, as in channels-first global pooling.
inline bool pools_whole_rows(const Geometry& geometry) {
  return geometry.inner == 1 && is_global(geometry);
}

// The same problem with a constant divisor, if it pools globally.
inline Problem with_constant_divisor(Problem problem) {
  problem.divisor *= double(problem.geometry.axes[2].divisor(problem.divisor_rule, 0));
  problem.divisor_rule = Divisor::kConstant;
  return problem;
}

// Whole rows, seen as pixels whose channels are the lanes of a vector.
inline Geometry rows_as_vectors(Geometry geometry, int lanes) {
  const int64_t vectors = geometry.axes[2].size / lanes;
  geometry.axes[2] = {vectors, 1, vectors};
  geometry.inner = lanes;
  return geometry;
}

// The last two axes as planes of rows. With one pooled axis, every image is a row of one plane.
struct PlaneShape {
  explicit PlaneShape(const Geometry& geometry)
      : count(geometry.outer * geometry.axes[0].out),
        height(geometry.axes[1]),
        width(geometry.axes[2]),
        inner(geometry.inner) {
    if (!has_one_axis(geometry)) return;
    height = {count * height.size, count * height.size};
    count = 1;
  }

  // The transpose of a sum at stride 1 is a sum too, over mirrored windows.
  PlaneShape transposed() const {
    PlaneShape other = *this;
    for (Axis* axis : {&other.height, &other.width}) {
      std::swap(axis->size, axis->out);
      axis->pad_low = axis->window - 1 - axis->pad_low;
    }
    return other;
  }

  int64_t count;  // of the output
  Axis height, width;
  int64_t inner;
};

// One image at stride 1, in three parts. The rows of the middle meet no padding above or below, so
// they can be cut into slices that are all alike, and pooled as if they were several images.
struct Slices {
  explicit Slices(const Problem& image) {
    const Axis& height = image.geometry.axes[1];
    const int64_t above = greater(height.pad_low, kRun);
    const int64_t last_pad = height.start(height.out - 1) + height.window - height.size;
    // Slices must not overlap: each would round the sums of a shared row in its own way.
    const int64_t slice = (height.out - above - greater(last_pad, kRun)) / full_lanes(image.dtype);
    rows = slice * full_lanes(image.dtype);
    top = rows_of(image, 0, above);
    middle = rows_of(image, above, slice);
    middle.geometry.outer = full_lanes(image.dtype);
    bottom = rows_of(image, above + rows, height.out - above - rows);
  }

  int64_t rows;  // of all the slices together
  Problem top, middle, bottom;

 private:
  static Problem rows_of(Problem part, int64_t first, int64_t count) {
    auto& [depth, height, width] = part.geometry.axes;
    const int64_t start = height.start(first), stop = start + count + height.window - 1;
    const int64_t real_start = greater(start, 0), real_stop = lesser(stop, height.size);
    height = {real_stop - real_start, count,           height.window, 1, 1,
              real_start - start,     stop - real_stop};
    const int64_t inner = part.geometry.inner;
    return advanced(part, real_start * width.size * inner, first * width.out * inner);
  }
};

// How many of `available` positions `count` neighbouring windows of stride 1 reach.
constexpr int64_t with_halo(int64_t count, const Axis& axis, int64_t available) {
  return lesser(available, count + axis.window - 1);
}

// A window of the strip kernels. It is square in the last two axes, unless there is only one.
// With a rank of 3 it may also reach over a few planes. Lanes along the row fix the low padding.
struct StripShape {
  int window, stride;
  int rank;
  Lanes lanes;
  int pad = 0;

  constexpr int height() const { return rank == 1 ? 1 : window; }
  constexpr int row_stride() const { return rank == 1 ? 1 : stride; }
  constexpr bool is_along_row() const {
    return lanes == Lanes::kRow || lanes == Lanes::kHalfRow || lanes == Lanes::kPair;
  }
  constexpr int channels(DType dtype) const {
    return is_along_row() ? 1 : lane_count(lanes, dtype);
  }
  // A thread's part of an output row.
  constexpr int pixels(DType dtype) const {
    return is_along_row() ? lane_count(lanes, dtype) / stride : 1;
  }
  // How many rows of windows a thread loads before it waits for the first.
  constexpr int rows_in_flight(DType dtype) const {
    const int bytes =
        (row_stride() * stride + 1) * channels(dtype) * pixels(dtype) * size_of(dtype);
    const auto rows = std::bit_floor(unsigned(greater(1, kBytesInFlight / bytes)));
    return rank == 3 ? 1 : int(lesser(rows, kMaxRowsInFlight));
  }
  constexpr bool exists_for(DType dtype) const {
    return kTunedDTypes.contains(dtype) && (lanes != Lanes::kHalfRow || size_of(dtype) == 2);
  }
};

// The first that fits is taken.
inline constexpr StripShape kStripShapes[] = {
    {2, 2, 3, Lanes::kChannels}, {2, 2, 3, Lanes::kRow},      {2, 2, 2, Lanes::kHalfRow},
    {2, 2, 2, Lanes::kPair},     {2, 2, 3, Lanes::kOne},      {3, 2, 2, Lanes::kChannels},
    {3, 2, 2, Lanes::kRow},      {3, 2, 2, Lanes::kRow, 1},   {3, 2, 2, Lanes::kOne},
    {3, 1, 2, Lanes::kChannels}, {3, 1, 2, Lanes::kRow, 1},   {3, 1, 2, Lanes::kHalfRow, 1},
    {3, 1, 2, Lanes::kOne},      {2, 2, 1, Lanes::kChannels}, {2, 2, 1, Lanes::kRow},
    {3, 2, 1, Lanes::kChannels}, {3, 2, 1, Lanes::kRow},      {3, 2, 1, Lanes::kRow, 1},
    {3, 2, 3, Lanes::kChannels}, {3, 2, 3, Lanes::kRow, 1},
};

// The threads of a strip kernel, before rows are joined into strips.
struct StripCounts {
  StripCounts(const Problem& problem, const StripShape& shape) {
    const PlaneShape view(problem.geometry);
    const int pixels = shape.pixels(problem.dtype);
    packs = view.inner / shape.channels(problem.dtype);
    if (problem.writes_input_shape()) {
      planes =
          shape.rank == 3 ? problem.geometry.outer * problem.geometry.axes[0].size : view.count;
      rows = ceil_div(view.height.size + view.height.pad_low, shape.row_stride());
      columns = ceil_div(view.width.size + view.width.pad_low - shape.pad, pixels * shape.stride);
    } else {
      planes = view.count;
      rows = view.height.out;
      columns = ceil_div(view.width.out, pixels);
    }
  }

  int64_t threads(int rows_per_strip) const {
    return planes * ceil_div(rows, rows_per_strip) * columns * packs;
  }

  int64_t planes, rows, columns, packs;
};

}  // namespace jaxpool::gpu
