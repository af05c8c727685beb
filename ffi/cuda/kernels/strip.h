// The windows that models use, fixed at compile time. A thread walks down a strip of the image and
// keeps in registers what one row of windows shares with the next.
#pragma once

#include "cuda/kernels/lanes.h"
#include "cuda/kernels/reducers.h"
#include "cuda/kernels/windows.h"

namespace jaxpool::gpu {

// A StripShape as constants. A thread's part of an output row is either `channels` channels of a
// pixel, with any padding, or `pixels` pixels of the only channel, with a low padding of `pad`.
template <int window, int stride, int rank, int channels, int pixels, int pad, bool along_row,
          int rows_in_flight>
struct FixedShape {
  static constexpr StripShape kShape{window, stride, rank, Lanes::kOne};
  static constexpr int kWidth = window, kStride = stride;
  static constexpr int kHeight = kShape.height(), kRowStride = kShape.row_stride();
  static constexpr int kChannels = channels, kPixels = pixels, kPad = pad;
  static constexpr bool kAlongRow = along_row, kHasDepth = rank == 3;
  static constexpr int kLanes = channels * pixels, kRowsInFlight = rows_in_flight;
  static constexpr int kInPixels = pixels * stride;  // from one thread's input to the next one's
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
  AxisMap<int> depth;
  Divider<int> packs, columns, strips;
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
    int plane = strip.plane;
    [[maybe_unused]] int planes = 1;
    float divisor = reducer.divisor;
    if constexpr (Shape::kHasDepth) {
      const int o = grid.depth.out.pop(plane);
      const Span<int> taps = grid.depth.taps(o);
      plane = plane * grid.depth.size.value + taps.first;
      planes = taps.count;
      divisor *= float(grid.depth.divisor(o));
    }
    const int left = strip.column * Shape::kInPixels - width.pad;

    Factor across[kPixels];
    JAXPOOL_UNROLL
    for (int p = 0; p < kPixels; ++p) across[p] = Factor::of(width.divisor(left + p * kStride));

    Partial rows[kHeight];
    int top = strip.first_row * kRowStride - height.pad;
    reduce_rows<kCarried>(rows, strip, plane, top, left);
    JAXPOOL_UNROLL_BY(1)
    for (int row = strip.first_row; row < strip.end_row;) {
      Values taps[Shape::kRowsInFlight * kRowStride][kWidth];
      fetch_rows(taps, strip, plane, top + kCarried, left);
      JAXPOOL_UNROLL
      for (int step = 0; step < Shape::kRowsInFlight; ++step, ++row, top += kRowStride) {
        if (step > 0 && row == strip.end_row) break;
        JAXPOOL_UNROLL
        for (int r = 0; r < kRowStride; ++r) {
          rows[kCarried + r] = reduce_row(taps[step * kRowStride + r], left);
        }
        Partial best = rows[0];
        merge_rows<1>(best, rows, top, 0);
        if constexpr (Shape::kHasDepth) {
          JAXPOOL_UNROLL_BY(1)
          for (int d = 1; d < planes; ++d) {
            Partial deeper[kHeight];
            reduce_rows<kHeight>(deeper, strip, plane + d, top, left);
            merge_rows<0>(best, deeper, top, d * kHeight * kWidth);
          }
        }
        const Factor down = Factor::of(divisor * height.divisor(top));
        reducer.template write<1>(
            best, [&](int lane) { return down * across[lane % kPixels]; },
            [&]<class Element>(Element* array, const auto& pack) {
              place(array, pack.template as<Element>(), strip, row);
            });
        JAXPOOL_UNROLL
        for (int t = 0; t < kCarried; ++t) rows[t] = rows[t + kRowStride];
      }
    }
  }

 private:
  // Padding before a window's first element shares its digit, 0. It can only win where every
  // element is the lowest value, and then that first element is the right answer.
  static JAXPOOL_DEVICE int digit(int tap, int start) { return most(tap + least(start, 0), 0); }

  // All loads come before any use, so that they are in flight together.
  template <int kCount>
  JAXPOOL_DEVICE void fetch_rows(Values (&taps)[kCount][kWidth], const Strip& strip, int plane,
                                 int top, int left) const {
    JAXPOOL_UNROLL
    for (int r = 0; r < kCount; ++r) fetch(taps[r], strip, plane, top + r, left);
  }

  // Pools a row along the width.
  JAXPOOL_DEVICE Partial reduce_row(const Values* taps, int left) const {
    Partial row = reducer.lift(taps[0], uniform(0));
    JAXPOOL_UNROLL
    for (int t = 1; t < kWidth; ++t) {
      reducer.merge(row, reducer.lift(taps[t], [&](int lane) {
        return lane % kPixels == 0 ? digit(t, left) : t;
      }));
    }
    return row;
  }

  template <int kCount>
  JAXPOOL_DEVICE void reduce_rows(Partial* rows, const Strip& strip, int plane, int top,
                                  int left) const {
    if constexpr (kCount > 0) {
      Values taps[kCount][kWidth];
      fetch_rows(taps, strip, plane, top, left);
      JAXPOOL_UNROLL
      for (int r = 0; r < kCount; ++r) rows[r] = reduce_row(taps[r], left);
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
    int image = strip.plane;
    const int d = Shape::kHasDepth ? grid.depth.size.pop(image) : 0;
    const Span<int> holders = Shape::kHasDepth ? grid.depth.holders(d) : Span<int>{0, 1};
    const int first_window = strip.column * kPixels - kBefore;
    const auto start_of = [&](int j) {
      return (first_window + j) * kStride - grid.planes.width.pad;
    };

    Factor across[kWindows];
    JAXPOOL_UNROLL
    for (int j = 0; j < kWindows; ++j) across[j] = Factor::of(width.divisor(start_of(j)));

    float totals[kHeight][kInPixels * kChannels] = {};
    // Adds the row of windows at `top`, in plane `o` of the output.
    const auto add = [&](const Cotangents& cotangents, int top, int o) {
      const int deep = Shape::kHasDepth ? grid.depth.divisor(o) : 1;
      const Factor down = Factor::of(operands.divisor * (deep * grid.planes.height.divisor(top)));
      const int digit = Shape::kHasDepth ? grid.depth.digit(o, d) : 0;
      const int skipped = (most(-top, 0) - digit * kHeight) * kWidth;
      float values[kWindows][kChannels];
      int taps[kWindows][kChannels];  // the winners, counted from each window's corner
      JAXPOOL_UNROLL
      for (int j = 0; j < kWindows; ++j) {
        JAXPOOL_UNROLL
        for (int c = 0; c < kChannels; ++c) {
          values[j][c] = T::widen(element(cotangents.values, j, c));
          if constexpr (kScatters<op>) {
            taps[j][c] = element(cotangents.offsets, j, c) + skipped + most(-start_of(j), 0);
          } else {
            values[j][c] = (down * across[j]).divide(values[j][c]);
          }
        }
      }
      collect(totals, values, taps);
    };

    JAXPOOL_UNROLL_BY(1)
    for (int row = strip.first_row - (kHeight - 1) / kRowStride; row < strip.end_row;) {
      [[maybe_unused]] Cotangents ahead[Shape::kRowsInFlight];
      if constexpr (!Shape::kHasDepth) {
        JAXPOOL_UNROLL
        for (int step = 0; step < Shape::kRowsInFlight; ++step) {
          ahead[step] = fetch(strip, image, row + step, first_window);
        }
      }
      JAXPOOL_UNROLL
      for (int step = 0; step < Shape::kRowsInFlight; ++step, ++row) {
        if (step > 0 && row == strip.end_row) break;
        const int top = row * kRowStride - height.pad;
        if constexpr (Shape::kHasDepth) {
          JAXPOOL_UNROLL_BY(1)
          for (int o = holders.first; o < holders.first + holders.count; ++o) {
            add(fetch(strip, image * grid.depth.out.value + o, row, first_window), top, o);
          }
        } else {
          add(ahead[step], top, 0);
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
  }

 private:
  // What an array holds for a thread's windows in one row, with 0 for those that do not exist. Its
  // own windows come in one `body`, if they are neighbours in memory and the row is not ragged.
  template <class Element>
  struct Row {
    Pack<Element, kPixels> body;
    Pack<Element, kChannels> windows[kWindows];
  };

  struct Cotangents {
    Row<typename T::Bits> values;
    Row<uint8_t> offsets;
  };

  JAXPOOL_DEVICE bool is_in_body(int j) const {
    return Shape::kAlongRow && !grid.is_ragged && j >= kBefore && j < kBefore + kPixels;
  }

  template <class Element>
  JAXPOOL_DEVICE Element element(const Row<Element>& row, int j, int c) const {
    return is_in_body(j) ? row.body[j - kBefore] : row.windows[j][c];
  }

  // Only loads, so that they are all in flight together.
  JAXPOOL_DEVICE Cotangents fetch(const Strip& strip, int plane, int row, int first_window) const {
    const bool has_row = is_within(row, least(grid.planes.height.out, strip.end_row));
    const int index = grid.planes.out_index(plane, row, first_window) + strip.channel;
    const int pitch = Shape::kAlongRow ? 1 : grid.planes.inner;
    const auto fetch_row = [&]<class Element>(const Element* array, Row<Element>& into) {
      into.body =
          load_or<kPixels>(Element{0}, has_row && is_in_body(kBefore), array, index + kBefore);
      JAXPOOL_UNROLL
      for (int j = 0; j < kWindows; ++j) {
        const bool exists = has_row && is_within(first_window + j, grid.planes.width.out);
        into.windows[j] =
            load_or<kChannels>(Element{0}, exists && !is_in_body(j), array, index + j * pitch);
      }
    };
    Cotangents cotangents{};
    fetch_row(operands.source, cotangents.values);
    if constexpr (kScatters<op>) {
      fetch_row(static_cast<const uint8_t*>(operands.offsets.data), cotangents.offsets);
    }
    return cotangents;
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
          if constexpr (kSpreads<op>) {
            shared += values[j][c];
          } else if (taps[j][c] == t * kWidth + tap) {
            totals[t][i] += values[j][c];
          }
        }
        if constexpr (kSpreads<op>) totals[t][i] += shared;
      }
    }
  }

  JAXPOOL_DEVICE void place(const float* totals, const Strip& strip, int row) const {
    constexpr int N = Shape::kAlongRow ? kInPixels : kChannels;
    const PlainAxis& width = grid.planes.width;
    JAXPOOL_UNROLL
    for (int i = 0; i < kInPixels * kChannels / N; ++i) {
      const int column = strip.column * kInPixels + kPad - width.pad + i;
      if (!Shape::kAlongRow && !is_within(column, width.size)) continue;
      store(operands.result + grid.planes.in_index(strip.plane, row, column) + strip.channel,
            rounded<T, N>([&](int lane) { return totals[i * N + lane]; }));
    }
  }
};

template <Op op, class T, class Shape, class Device>
void launch_strips(Device& device, const Problem& problem, const StripPlan& plan) {
  const StripCounts counts(problem, kStripShapes[plan.shape]);
  const Strips grid{Planes(PlaneShape(problem.geometry), problem.divisor_rule),
                    AxisMap<int>(problem.geometry.axes[0], problem.divisor_rule),
                    Divider<int>(counts.packs),
                    Divider<int>(counts.columns),
                    Divider<int>(ceil_div(counts.rows, plan.rows_per_strip)),
                    int(counts.rows),
                    plan.rows_per_strip,
                    problem.geometry.axes[2].out != counts.columns * Shape::kPixels};
  const int items = int(counts.threads(plan.rows_per_strip));
  if constexpr (kIsBackward<op>) {
    device.for_each(items, StripBackward<op, T, Shape>{{}, Operands<T>(problem), grid});
  } else {
    using Reducer = SharedReducerOf<op, T, Shape::kLanes>;
    device.for_each(items, StripForward<Reducer, Shape>{{}, Reducer(problem), grid});
  }
}

template <Op op, class T, size_t kShape = 0, class Device>
void launch(Device& device, const Problem& problem, const StripPlan& plan, const Launch& context) {
  if constexpr (kShape == std::size(kStripShapes)) {
    no_kernel();
  } else {
    constexpr StripShape shape = kStripShapes[kShape];
    if constexpr (shape.exists_for(T::kDType)) {
      using Shape = FixedShape<shape.window, shape.stride, shape.rank, shape.channels(T::kDType),
                               shape.pixels(T::kDType), shape.pad, shape.is_along_row(),
                               shape.rows_in_flight(T::kDType)>;
      if (plan.shape == kShape) return launch_strips<op, T, Shape>(device, problem, plan);
    }
    launch<op, T, kShape + 1>(device, problem, plan, context);
  }
}

}  // namespace jaxpool::gpu
