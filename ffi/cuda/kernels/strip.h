// The windows that models use, fixed at compile time. A thread walks down a strip of the image and
// keeps in registers what one row of windows shares with the next.
#pragma once

#include "cuda/kernels/reducers.h"
#include "cuda/kernels/windows.h"

namespace jaxpool::gpu {

// The window, and a thread's part of an output row. That is either `channels` channels of a pixel,
// with any padding, or, where there is one channel, `pixels` pixels, with a low padding of `pad`.
template <int window, int stride, bool flat, int channels, int pixels = 1, int pad = 0>
struct StripShape {
  static constexpr int kWidth = window, kStride = stride;
  static constexpr int kHeight = flat ? 1 : window, kRowStride = flat ? 1 : stride;
  static constexpr int kChannels = channels, kPixels = pixels, kPad = pad;
  static constexpr bool kAlongRow = pixels > 1;
  static constexpr int kLanes = channels * pixels;
  static constexpr int kInPixels = pixels * stride;  // from one thread's input to the next one's
  // Only windows that do not overlap may reach over several planes.
  static constexpr bool kHasDepth = !flat && window == stride;
};

struct Strip {
  int plane, first_row, end_row, column, channel;
};

// Threads in the order [planes, strips, columns, packs].
struct Strips {
  JAXPOOL_DEVICE Strip strip(int item, int channels) const {
    const int channel = packs.pop(item) * channels, column = columns.pop(item);
    const int first_row = strips.pop(item) * rows_per_strip;
    return {item, first_row, least(first_row + rows_per_strip, rows), column, channel};
  }

  Planes planes;
  Divider<int> packs, columns, strips, depth;
  int rows, rows_per_strip;
  bool is_ragged;  // output rows do not divide into whole, aligned packs
};

template <class Reducer, class Shape>
struct StripForward : Shape {
  using Bits = typename Reducer::Bits;
  using Values = typename Reducer::Values;
  using Partial = typename Reducer::Partial;
  using Shape::kHeight, Shape::kRowStride, Shape::kWidth, Shape::kStride, Shape::kPixels;

  Reducer reducer;
  Strips grid;

  JAXPOOL_DEVICE void operator()(int item) const {
    using Factor = Denominator<float>;
    constexpr int kCarried = kHeight - kRowStride;
    const auto& [_, height, width, inner] = grid.planes;
    const Strip strip = grid.strip(item, Shape::kChannels);
    const int plane = strip.plane * grid.depth.value;
    const int left = strip.column * Shape::kInPixels - width.pad;

    Factor across[kPixels];
    JAXPOOL_UNROLL
    for (int p = 0; p < kPixels; ++p) across[p] = Factor::of(width.divisor(left + p * kStride));

    Partial rows[kHeight];
    int top = strip.first_row * kRowStride - height.pad;
    reduce_rows<kCarried>(rows, strip, plane, top, left);
    JAXPOOL_UNROLL_BY(1)
    for (int row = strip.first_row; row < strip.end_row; ++row, top += kRowStride) {
      reduce_rows<kRowStride>(rows + kCarried, strip, plane, top + kCarried, left);
      Partial best = rows[0];
      merge_rows<1>(best, rows, top, 0);
      if constexpr (Shape::kHasDepth) {
        JAXPOOL_UNROLL_BY(1)
        for (int d = 1; d < grid.depth.value; ++d) {
          reduce_rows<kHeight>(rows, strip, plane + d, top, left);
          merge_rows<0>(best, rows, top, d * kHeight * kWidth);
        }
      }
      const Factor down = Factor::of(reducer.divisor * height.divisor(top));
      reducer.template write<1>(
          best, [&](int lane) { return down * across[lane % kPixels]; },
          [&](auto* array, const auto& pack) { place(array, pack, strip, row); });
      JAXPOOL_UNROLL
      for (int t = 0; t < kCarried; ++t) rows[t] = rows[t + kRowStride];
    }
  }

 private:
  // Padding before a window's first element shares its digit, 0. It can only win where every
  // element is the lowest value, and then that first element is the right answer.
  static JAXPOOL_DEVICE int digit(int tap, int start) { return most(tap + least(start, 0), 0); }

  // Pools kCount rows along the width. All loads come first, so that they are in flight together.
  template <int kCount>
  JAXPOOL_DEVICE void reduce_rows(Partial* rows, const Strip& strip, int plane, int top,
                                  int left) const {
    if constexpr (kCount > 0) {
      Values taps[kCount][kWidth];
      JAXPOOL_UNROLL
      for (int r = 0; r < kCount; ++r) fetch(taps[r], strip, plane, top + r, left);
      JAXPOOL_UNROLL
      for (int r = 0; r < kCount; ++r) {
        rows[r] = reducer.lift(taps[r][0], uniform(0));
        JAXPOOL_UNROLL
        for (int t = 1; t < kWidth; ++t) {
          reducer.merge(rows[r], reducer.lift(taps[r][t], [&](int lane) {
            return lane % kPixels == 0 ? digit(t, left) : t;
          }));
        }
      }
    }
  }

  template <int kFirst>
  JAXPOOL_DEVICE void merge_rows(Partial& best, const Partial* rows, int top, int offset) const {
    JAXPOOL_UNROLL
    for (int t = kFirst; t < kHeight; ++t) {
      reducer.merge(best, reducer.shifted(rows[t], offset + digit(t, top) * kWidth));
    }
  }

  // taps[t] gets tap t of each of this thread's windows.
  JAXPOOL_DEVICE void fetch(Values* taps, const Strip& strip, int plane, int row, int left) const {
    const auto& [_, height, width, inner] = grid.planes;
    const bool exists = is_within(row, height.size);
    const int index = grid.planes.in_index(plane, row, left) + strip.channel;
    const Bits* source = reducer.source;
    const Bits fill = reducer.padding();
    if constexpr (Shape::kAlongRow) {
      constexpr int kPad = Shape::kPad, kEnd = kPad + Shape::kInPixels;
      const auto body = load_or<Shape::kInPixels>(fill, exists, source, index + kPad);
      const auto before = load_or<1>(fill, exists && left >= 0, source, index);
      const auto after = load_or<1>(fill, exists && left + kEnd < width.size, source, index + kEnd);
      JAXPOOL_UNROLL
      for (int t = 0; t < kWidth; ++t) {
        taps[t] = Values::of([&](int p) {
          const int at = p * kStride + t;
          return at < kPad ? before[0] : at < kEnd ? body[at - kPad] : after[0];
        });
      }
    } else {
      JAXPOOL_UNROLL
      for (int t = 0; t < kWidth; ++t) {
        taps[t] = load_or<Shape::kChannels>(fill, exists && is_within(left + t, width.size), source,
                                            index + t * inner);
      }
    }
  }

  template <class Element, int N>
  JAXPOOL_DEVICE void place(Element* array, const Pack<Element, N>& pack, const Strip& strip,
                            int row) const {
    const int column = strip.column * kPixels;
    const int index = grid.planes.out_index(strip.plane, row, column) + strip.channel;
    if (Shape::kAlongRow && grid.is_ragged) {
      JAXPOOL_UNROLL
      for (int p = 0; p < N; ++p) {
        if (column + p < grid.planes.width.out) array[index + p] = pack[p];
      }
    } else {
      store(array + index, pack);
    }
  }
};

// A thread owns `kInPixels` pixels of each input row in its strip. It adds one row of windows at a
// time to the input rows that they hold, and stores those that no later window reaches.
template <Op op, class T, class Shape>
struct StripBackward : Shape {
  using Shape::kChannels, Shape::kInPixels, Shape::kPad;
  using Shape::kHeight, Shape::kRowStride, Shape::kWidth, Shape::kStride, Shape::kPixels;
  // Besides its own `kPixels` windows, a thread meets some before and after them.
  static constexpr int kBefore = (kWidth - 1 - kPad) / kStride;
  static constexpr int kWindows = kBefore + (kInPixels - 1 + kPad) / kStride + 1;

  Operands<T> operands;
  Strips grid;

  JAXPOOL_DEVICE void operator()(int item) const {
    using Factor = Denominator<float>;
    const auto& [_, height, width, inner] = grid.planes;
    const Strip strip = grid.strip(item, kChannels);
    int out_plane = strip.plane;
    const int d = Shape::kHasDepth ? grid.depth.pop(out_plane) : 0;
    const int first_window = strip.column * kPixels - kBefore;
    const auto start_of = [&](int j) {
      return (first_window + j) * kStride - grid.planes.width.pad;
    };

    Factor across[kWindows];
    JAXPOOL_UNROLL
    for (int j = 0; j < kWindows; ++j) across[j] = Factor::of(width.divisor(start_of(j)));

    float totals[kHeight][kInPixels * kChannels] = {};
    JAXPOOL_UNROLL_BY(1)
    for (int row = strip.first_row - (kHeight - 1) / kRowStride; row < strip.end_row; ++row) {
      const int top = row * kRowStride - height.pad;
      if (is_within(row, height.out)) {
        const int index = grid.planes.out_index(out_plane, row, first_window) + strip.channel;
        float values[kWindows][kChannels];
        int taps[kWindows][kChannels];  // the winners, counted from each window's corner
        const Factor down = Factor::of(operands.divisor * height.divisor(top));
        fetch(operands.source, index, first_window, [&](int j, int c, auto bits) {
          values[j][c] = T::widen(bits);
          if constexpr (op == Op::kSpread) values[j][c] = (down * across[j]).divide(values[j][c]);
        });
        if constexpr (op == Op::kScatter) {
          const int skipped = (most(-top, 0) - d * kHeight) * kWidth;
          const auto* offsets = static_cast<const uint8_t*>(operands.offsets.data);
          fetch(offsets, index, first_window, [&](int j, int c, int offset) {
            taps[j][c] = offset + skipped + most(-start_of(j), 0);
          });
        }
        collect(totals, values, taps);
      }
      JAXPOOL_UNROLL
      for (int t = 0; t < kHeight; ++t) {
        if (t < kRowStride && row >= strip.first_row && is_within(top + t, height.size)) {
          place(totals[t], strip, top + t);
        }
        JAXPOOL_UNROLL
        for (int i = 0; i < kInPixels * kChannels; ++i) {
          totals[t][i] = t + kRowStride < kHeight ? totals[t + kRowStride][i] : 0.0f;
        }
      }
    }
  }

 private:
  // Calls use(window, channel, element), with 0 for windows that do not exist.
  template <class Element, class Use>
  JAXPOOL_DEVICE void fetch(const Element* array, int index, int first_window, Use use) const {
    const bool has_body = Shape::kAlongRow && !grid.is_ragged;
    const auto body = load_or<kPixels>(Element{0}, has_body, array, index + kBefore);
    JAXPOOL_UNROLL
    for (int j = 0; j < kWindows; ++j) {
      const bool is_in_body = has_body && j >= kBefore && j < kBefore + kPixels;
      const bool exists = !is_in_body && is_within(first_window + j, grid.planes.width.out);
      const int step = Shape::kAlongRow ? 1 : grid.planes.inner;
      const auto pack = load_or<kChannels>(Element{0}, exists, array, index + j * step);
      JAXPOOL_UNROLL
      for (int c = 0; c < kChannels; ++c) use(j, c, is_in_body ? body[j - kBefore] : pack[c]);
    }
  }

  static JAXPOOL_DEVICE void collect(float (&totals)[kHeight][kInPixels * kChannels],
                                     const float (&values)[kWindows][kChannels],
                                     const int (&taps)[kWindows][kChannels]) {
    JAXPOOL_UNROLL
    for (int t = 0; t < kHeight; ++t) {
      JAXPOOL_UNROLL
      for (int i = 0; i < kInPixels * kChannels; ++i) {
        const int pixel = i / kChannels, c = i % kChannels;
        float shared = -0.0f;  // the same for every row, so computed once; adding to -0 is free
        JAXPOOL_UNROLL
        for (int j = 0; j < kWindows; ++j) {
          const int tap = pixel + kPad - (j - kBefore) * kStride;
          if (tap < 0 || tap >= kWidth) continue;
          if constexpr (op == Op::kSpread) {
            shared += values[j][c];
          } else if (taps[j][c] == t * kWidth + tap) {
            totals[t][i] += values[j][c];
          }
        }
        if constexpr (op == Op::kSpread) totals[t][i] += shared;
      }
    }
  }

  JAXPOOL_DEVICE void place(const float* totals, const Strip& strip, int row) const {
    constexpr int N = Shape::kAlongRow ? kInPixels : kChannels;
    const Line& width = grid.planes.width;
    JAXPOOL_UNROLL
    for (int i = 0; i < kInPixels * kChannels / N; ++i) {
      const int column = strip.column * kInPixels + kPad - width.pad + i;
      if (!Shape::kAlongRow && !is_within(column, width.size)) continue;
      store(operands.result + grid.planes.in_index(strip.plane, row, column) + strip.channel,
            rounded<T, N>([&](int lane) { return totals[i * N + lane]; }));
    }
  }
};

// Long strips share the most; short ones make enough threads to fill the device.
inline int plan_rows_per_strip(int64_t rows, int64_t threads_per_row, bool overlaps) {
  constexpr int64_t kBusyThreads = 1 << 18;
  const int64_t longest =
      std::clamp<int64_t>(rows * threads_per_row / kBusyThreads, 2, overlaps ? 8 : 4);
  return ceil_div(rows, ceil_div(rows, longest));
}

template <Op op, class T, class Shape, class Device>
bool launch_strips(Device& device, Problem problem) {
  const Axis& depth = problem.geometry.axes[0];
  const Planes planes(problem.geometry, problem.divisor_rule);
  const auto& [_, height, width, inner] = planes;
  problem.divisor *= depth.divisor(problem.divisor_rule, 0);

  constexpr bool kBackward = is_backward(op);
  const int64_t plane_count = planes.count * (kBackward ? depth.window : 1);
  const int rows = kBackward ? ceil_div(height.size + height.pad, Shape::kRowStride) : height.out;
  const int columns = kBackward ? ceil_div(width.size + width.pad - Shape::kPad, Shape::kInPixels)
                                : ceil_div(width.out, Shape::kPixels);
  const int packs = inner / Shape::kChannels;
  const int64_t threads_per_row = plane_count * columns * packs;
  const int length = plan_rows_per_strip(rows, threads_per_row, Shape::kHeight > Shape::kRowStride);
  const int strips = ceil_div(rows, length);
  if (threads_per_row * strips > kMostElements) return false;

  const Strips grid{planes,
                    Divider<int>(packs),
                    Divider<int>(columns),
                    Divider<int>(strips),
                    Divider<int>(depth.window),
                    rows,
                    length,
                    width.out != columns * Shape::kPixels};
  const int items = threads_per_row * strips;
  if constexpr (kBackward) {
    device.for_each(items, StripBackward<op, T, Shape>{{}, Operands<T>(problem), grid});
  } else {
    using Reducer = ReducerOf<op, T, Shape::kLanes>;
    device.for_each(items, StripForward<Reducer, Shape>{{}, Reducer(problem), grid});
  }
  return true;
}

// Vectors of N input pixels along the row.
template <Op op, class T, int kWindow, int kStride, bool kFlat, int N, int kPad, class Device>
bool try_row_strips(Device& device, const Problem& problem) {
  const Axis& width = problem.geometry.axes[2];
  return problem.geometry.inner == 1 && width.pad_low == kPad && width.size % N == 0 &&
         width.out * kStride <= width.size && is_aligned(problem, N) &&
         launch_strips<op, T, StripShape<kWindow, kStride, kFlat, 1, N / kStride, kPad>>(device,
                                                                                         problem);
}

template <Op op, class T, int kWindow, int kStride, bool kFlat, class Device>
bool try_strips_of(Device& device, const Problem& problem) {
  constexpr int N = kFullLanes<T>;
  const auto& [depth, height, width] = problem.geometry.axes;
  // With a size of at least the window, the window is also the base of an offset.
  const auto matches = [](const Axis& axis) {
    return axis.window == kWindow && axis.stride == kStride && axis.size >= kWindow;
  };
  if (!matches(width) || !(kFlat ? Planes::is_flat(problem.geometry) : matches(height)))
    return false;
  if (depth.window > 1 && !StripShape<kWindow, kStride, kFlat, 1>::kHasDepth) return false;

  if (has_channel_vectors(problem, N)) {
    return launch_strips<op, T, StripShape<kWindow, kStride, kFlat, N>>(device, problem);
  }
  if constexpr (kStride == 2) {
    if (try_row_strips<op, T, kWindow, kStride, kFlat, N, 0>(device, problem)) return true;
  }
  if constexpr (kWindow == 3) {
    if (try_row_strips<op, T, kWindow, kStride, kFlat, N, 1>(device, problem)) return true;
  }
  if constexpr (kFlat) {
    return false;
  } else {
    if constexpr (N == 8 && kStride == 1) {  // rows of 28 and 20
      if (try_row_strips<op, T, kWindow, kStride, kFlat, 4, 1>(device, problem)) return true;
    }
    return launch_strips<op, T, StripShape<kWindow, kStride, kFlat, 1>>(device, problem);
  }
}

template <Op op, Tuned T, class Device>
bool try_strips(Device& device, const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  const Axis& depth = geometry.axes[0];
  const bool planes_are_partitioned = Line::fits(depth) && depth.pad_low == 0 &&
                                      depth.size == depth.out * depth.window &&
                                      (depth.stride == depth.window || depth.out == 1);
  // Kernels form the index of a few rows past the end, though they never use it.
  const int64_t longest_row = greater(geometry.axes[2].size, geometry.axes[2].out) * geometry.inner;
  if (!Planes::fits(geometry) || !planes_are_partitioned || geometry.offset_count() > UINT8_MAX ||
      longest_row > kMostElements / 8) {
    return false;
  }
  return try_strips_of<op, T, 2, 2, false>(device, problem) ||
         try_strips_of<op, T, 3, 2, false>(device, problem) ||
         try_strips_of<op, T, 3, 1, false>(device, problem) ||
         try_strips_of<op, T, 2, 2, true>(device, problem) ||
         try_strips_of<op, T, 3, 2, true>(device, problem);
}

}  // namespace jaxpool::gpu
