// Any geometry, with a thread for each pack of the result.
#pragma once

#include "cuda/kernels/reducers.h"
#include "cuda/kernels/windows.h"

namespace jaxpool::gpu {

// Which rows and columns of a window one thread visits.
struct Portion {
  int row = 0, row_step = 1, column = 0, column_step = 1;
};

template <class Reducer, class Index>
JAXPOOL_DEVICE auto reduce_window(const Reducer& reducer, const Windows<Index>& windows,
                                  const Position<Index>& output, Portion portion = {}) {
  const auto& [depth, height, width] = windows.axes;
  const auto ds = depth.taps(output.at[0]), hs = height.taps(output.at[1]),
             ws = width.taps(output.at[2]);
  const bool is_empty = ds.count == 0 || hs.count == 0 || ws.count == 0;
  auto best = nothing(reducer, is_empty ? kNoWinner : 0);
  if (is_empty) return best;
  JAXPOOL_UNROLL_BY(1)
  for (Index d = 0; d < ds.count; ++d) {
    JAXPOOL_UNROLL_BY(1)
    for (Index h = portion.row; h < hs.count; h += portion.row_step) {
      const Index row = windows.in_pixel(output.image, ds.first + d * depth.dilation.value,
                                         hs.first + h * height.dilation.value, ws.first);
      const Index row_offset = (d * height.radix.value + h) * width.radix.value;
      JAXPOOL_UNROLL_BY(4)
      for (Index w = portion.column; w < ws.count; w += portion.column_step) {
        const Index index = (row + w * width.dilation.value) * windows.inner + output.channel;
        const auto values = load<Reducer::kLanes>(reducer.source + index);
        reducer.merge(best, reducer.lift(values, uniform(uint32_t(row_offset + w))));
      }
    }
  }
  return best;
}

template <class Reducer, class Index>
JAXPOOL_DEVICE void write_window(const Reducer& reducer, const Windows<Index>& windows, Index item,
                                 const typename Reducer::Partial& partial) {
  const auto [d, h, w] = windows.out_position(item).at;
  reducer.template write<widest_offset(Reducer::kLanes)>(
      partial, uniform(windows.denominator(reducer.divisor, d, h, w)),
      StoreAt<Index>{item * Reducer::kLanes});
}

template <class Reducer>
struct DirectForward {
  Reducer reducer;
  Windows<int> windows;

  JAXPOOL_DEVICE void operator()(int item) const {
    const auto partial = reduce_window(reducer, windows, windows.out_position(item));
    write_window(reducer, windows, item, partial);
  }
};

// Each input element collects from the windows that hold it, in a fixed order.
template <Op op, class T, int N, class Index>
struct DirectBackward {
  using Wide = typename T::Wide;

  Operands<T> operands;
  Windows<Index> windows;

  JAXPOOL_DEVICE void operator()(Index item) const {
    const Position<Index> input = windows.in_position(item);
    Wide totals[N] = {};
    for_each_holder(0, input, 0, [&](Index d, Index plane_offset) {
      for_each_holder(1, input, plane_offset, [&](Index h, Index row_offset) {
        for_each_holder(2, input, row_offset, [&](Index w, Index offset) {
          const Index index =
              windows.out_pixel(input.image, d, h, w) * windows.inner + input.channel;
          const auto values = load<N>(operands.source + index);
          if constexpr (op == Op::kSpread) {
            const auto denominator = windows.denominator(operands.divisor, d, h, w);
            JAXPOOL_UNROLL
            for (int i = 0; i < N; ++i) totals[i] += denominator.divide(T::widen(values[i]));
          } else {
            operands.offsets.template visit<widest_offset(N)>([&](const auto* offsets) {
              const auto winners = load<N>(offsets + index);
              JAXPOOL_UNROLL
              for (int i = 0; i < N; ++i) {
                if (winners[i] == uint32_t(offset)) totals[i] += T::widen(values[i]);
              }
            });
          }
        });
      });
    });
    store(operands.result + item * N, rounded<T, N>([&](int i) { return totals[i]; }));
  }

 private:
  // Visits the windows along one axis that hold `input`, appending its digit to `offset`.
  template <class Visit>
  JAXPOOL_DEVICE void for_each_holder(int dim, const Position<Index>& input, Index offset,
                                      Visit visit) const {
    const Ruler<Index>& axis = windows.axes[dim];
    const auto holders = axis.spanning(input.at[dim]);
    JAXPOOL_UNROLL_BY(1)
    for (Index o = holders.first; o < holders.first + holders.count; ++o) {
      const auto taps = axis.taps(o);
      Index digit = input.at[dim] - taps.first;
      if (taps.count > 0 && digit >= 0 && axis.dilation.pop(digit) == 0) {
        visit(o, offset * axis.radix.value + digit);
      }
    }
  }
};

template <Op op, class T, int N, class Index, class Device>
void launch_direct(Device& device, const Problem& problem) {
  const Windows<Index> windows(problem.geometry, problem.divisor_rule, N);
  const auto items = Index(problem.result_elements() / N);
  if constexpr (is_backward(op)) {
    device.for_each(items, DirectBackward<op, T, N, Index>{Operands<T>(problem), windows});
  } else {
    using Reducer = ReducerOf<op, T, N>;
    device.for_each(items, DirectForward<Reducer>{Reducer(problem), windows});
  }
}

}  // namespace jaxpool::gpu
