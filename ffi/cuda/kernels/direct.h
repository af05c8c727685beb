// Any geometry, with a thread for each pack of the result.
#pragma once

#include "cuda/kernels/lanes.h"
#include "cuda/kernels/reducers.h"
#include "cuda/kernels/windows.h"

namespace jaxpool::gpu {

// Which rows and columns of a window one thread visits.
struct Portion {
  int row = 0, row_step = 1, column = 0, column_step = 1;
};

// The taps of a plane go in batches, which run on from one row into the next. A batch's loads come
// first, and with no branch between them, so that they are in flight together. Past the last tap,
// they read the first again, which then counts as padding.
template <class Reducer, class Kind, class Index>
JAXPOOL_DEVICE auto reduce_window(const Reducer& reducer, const Kind& lanes,
                                  const Windows<Index>& windows, const Position<Index>& output,
                                  Portion portion = {}) {
  using Values = typename Reducer::Values;
  using Unsigned = std::make_unsigned_t<Index>;  // a pitch may wrap where there is no second tap
  constexpr int kBatch = lesser(kTapsInFlight, kMaxTapLoads / (Kind::kCount / Kind::kChannels));
  const auto &depth = windows.axes[0], &height = windows.axes[1], &width = windows.axes[2];
  const auto ds = depth.taps(output.at[0]), hs = height.taps(output.at[1]),
             ws = width.taps(output.at[2]);
  if (ds.count == 0 || hs.count == 0 || ws.count == 0) return nothing(reducer, kNoWinner);
  if (portion.column >= ws.count) return nothing(reducer, 0);
  const Unsigned column_pitch = Unsigned(width.dilation.value) * windows.inner;
  const Unsigned row_pitch = Unsigned(height.dilation.value) * width.size.value * windows.inner;

  Accumulator<Reducer> accumulator(nothing(reducer, 0));
  JAXPOOL_UNROLL_BY(1)
  for (Index d = 0; d < ds.count; ++d) {
    const Index plane = ds.first + d * depth.dilation.value;
    const Index corner =
        windows.in_pixel(output.image, plane, hs.first, ws.first) * windows.inner + output.channel;
    JAXPOOL_UNROLL_BY(1)
    for (Index h = portion.row, w = portion.column; h < hs.count;) {
      Values values[kBatch];
      uint32_t offsets[kBatch];
      bool exists[kBatch];
      JAXPOOL_UNROLL
      for (int k = 0; k < kBatch; ++k) {
        exists[k] = h < hs.count;
        const Unsigned distance = exists[k] ? h * row_pitch + w * column_pitch : 0;
        values[k] = lanes.load(reducer.source + Index(corner + distance));
        offsets[k] = uint32_t((Unsigned(d) * height.radix.value + h) * width.radix.value + w);
        w += portion.column_step;
        if (w >= ws.count) w = portion.column, h += portion.row_step;
      }
      JAXPOOL_UNROLL
      for (int k = 0; k < kBatch; ++k) {
        const Values tap = exists[k] ? values[k] : Values::filled(reducer.padding());
        reducer.merge(accumulator.recent, reducer.lift(tap, uniform(offsets[k])));
      }
      accumulator.added(kBatch);
    }
  }
  return accumulator.total();
}

template <class Reducer, class Kind, class Index>
JAXPOOL_DEVICE void write_window(const Reducer& reducer, const Kind& lanes,
                                 const Windows<Index>& windows, Index item,
                                 const typename Reducer::Partial& partial) {
  const auto [d, h, w] = windows.out_position(item).at;
  reducer.template write<max_offset_bytes(Reducer::kLanes)>(
      partial, uniform(windows.denominator(reducer.divisor, d, h, w)),
      StoreAt<Kind, Index>{lanes, item * Kind::kChannels});
}

template <class Reducer, class Kind>
struct DirectForward {
  Reducer reducer;
  LanesOfCall<Kind> lanes;
  Windows<int> windows;

  JAXPOOL_DEVICE void operator()(int item) const {
    const auto partial = reduce_window(reducer, lanes.x, windows, windows.out_position(item));
    write_window(reducer, lanes.y, windows, item, partial);
  }
};

// Calls use(has_won), where has_won(lane) says whether the offset at `index` is `offset`.
template <class Kind, class Index, class Use>
JAXPOOL_DEVICE void visit_winners(const Offsets& offsets, const Kind& lanes, Index index,
                                  uint32_t offset, Use use) {
  offsets.visit<max_offset_bytes(Kind::kCount)>([&]<class Offset>(const Offset* array) {
    const auto differences = lanes.load(array + index) ^ Offset(offset);
    use([&](int lane) { return differences.is_zero(lane); });
  });
}

// Each input element collects from the windows that hold it, in a fixed order.
template <Op op, class T, class Kind, class Index>
struct DirectBackward {
  using Reducer = Sum<T, Kind::kCount>;
  using Wide = typename T::Wide;

  Reducer reducer;
  LanesOfCall<Kind> lanes;
  Windows<Index> windows;

  JAXPOOL_DEVICE void operator()(Index item) const {
    const Position<Index> input = windows.in_position(item);
    const Span<Index> holders[] = {windows.axes[0].holders(input.at[0]),
                                   windows.axes[1].holders(input.at[1]),
                                   windows.axes[2].holders(input.at[2])};
    const auto each = [&](int dim, const Holder& outer, auto visit) {
      const AxisMap<Index>& axis = windows.axes[dim];
      JAXPOOL_UNROLL_BY(1)
      for (Index k = 0; k < holders[dim].count; ++k) {
        const Index o = holders[dim].first + k * axis.holder_step.value;
        visit(Holder{outer.pixel * axis.out.value + o,
                     outer.offset * axis.radix.value + axis.digit(o, input.at[dim]),
                     outer.divisor * Wide(axis.divisor(o))});
      }
    };
    Accumulator<Reducer> accumulator({});
    each(0, {input.image, 0, reducer.divisor}, [&](const Holder& plane) {
      each(1, plane, [&](const Holder& row) {
        each(2, row, [&](const Holder& window) {
          collect(accumulator.recent.totals, window, input.channel);
          accumulator.added(1);
        });
      });
    });
    const auto total = accumulator.total();
    lanes.x.store(reducer.result + item * Kind::kChannels,
                  rounded<T, Kind::kCount>([&](int lane) { return total.totals[lane]; }));
  }

 private:
  // A window that holds the element, as far as the axes so far determine it.
  struct Holder {
    Index pixel, offset;
    Wide divisor;
  };

  JAXPOOL_DEVICE void collect(Wide (&totals)[Kind::kCount], const Holder& window,
                              Index channel) const {
    const Index index = window.pixel * windows.inner + channel;
    const auto values = lanes.y.load(reducer.source + index);
    if constexpr (kScatters<op>) {
      visit_winners(reducer.offsets, lanes.y, index, uint32_t(window.offset), [&](auto has_won) {
        JAXPOOL_UNROLL
        for (int i = 0; i < Kind::kCount; ++i) {
          if (has_won(i)) totals[i] += T::widen(values[i]);
        }
      });
    } else if constexpr (Kind::kCount > 1) {
      const Wide reciprocal = 1 / window.divisor;
      JAXPOOL_UNROLL
      for (int i = 0; i < Kind::kCount; ++i) totals[i] += T::widen(values[i]) * reciprocal;
    } else {
      totals[0] += T::widen(values[0]) / window.divisor;
    }
  }
};

template <Op op, class T, class Index, class Kind, class Device>
void launch_direct(Device& device, const Problem& problem, const LanesOfCall<Kind>& lanes) {
  const Windows<Index> windows(problem.geometry, problem.divisor_rule, Kind::kChannels);
  const Geometry packs = in_packs(problem.geometry, Kind::kKind, T::kDType);
  if constexpr (kIsBackward<op>) {
    using Kernel = DirectBackward<op, T, Kind, Index>;
    device.for_each(Index(packs.in_elements()),
                    Kernel{typename Kernel::Reducer(problem), lanes, windows});
  } else {
    using Reducer = ReducerOf<op, T, Kind::kCount>;
    device.for_each(Index(packs.out_elements()),
                    DirectForward<Reducer, Kind>{Reducer(problem), lanes, windows});
  }
}

template <Op op, class T, class Device>
void launch(Device& device, const Problem& problem, const DirectPlan& plan, const Launch& context) {
  if (!context.has_wide_indices) {
    visit_lanes<T, true>(plan.lanes, problem.geometry, [&](const auto& lanes) {
      launch_direct<op, T, int>(device, problem, lanes);
    });
  } else if constexpr (kIsBackward<op>) {
    launch_direct<op, T, int64_t>(device, problem, LanesOfCall<ChannelLanes<1>>(problem.geometry));
  } else {
    no_kernel();
  }
}

}  // namespace jaxpool::gpu
