// Any geometry at a constant cost for each element, however much its windows overlap. There is a
// pass for each axis, and what lies between two passes is kept in scratch.
#pragma once

#include "cuda/kernels/direct.h"

namespace jaxpool::gpu {

// One pass maps [before, source_length, after] to [before, length, after]. A thread takes a *batch*
// of up to `batch_size` results, `step` apart along the axis.
struct Pass {
  Pass(int64_t before, int64_t source_length, int64_t length, int64_t after, int64_t step,
       int64_t batch_size)
      : source_length(source_length),
        length(length),
        batch_size(batch_size),
        after(after),
        step(lesser(step, length)),
        batches(ceil_div(ceil_div(length, step), batch_size)),
        items(before * batches.value * lesser(step, length) * after) {}

  struct Batch {
    int first, count;
    int source_line, line;  // the index of position 0
  };

  JAXPOOL_DEVICE Batch batch(int item) const {
    const int rest = after.pop(item), phase = step.pop(item);
    const int first = phase + batches.pop(item) * batch_size * step.value;
    return {first, least(batch_size, step.ceil(length - first)),
            item * source_length * after.value + rest, item * length * after.value + rest};
  }

  int source_length, length, batch_size;
  Divider<int> after, step, batches;
  int items;
};

// All the windows of a batch reach the start of the last one. So each is a suffix up to that pivot
// and a prefix from it, and two scans give them all (van Herk; Gil and Werman). With kTransposed,
// the "window" of an input element is the windows that hold it.
template <class Reducer, bool kTransposed>
struct ScanWindows {
  using Partial = typename Reducer::Partial;

  Reducer reducer;
  Windows<int> windows;
  AxisMap<int> axis;
  Pass pass;
  const Partial* source;  // null in the first pass, which reads the operand
  Partial* partials;
  uint32_t weight;  // of this axis's digit in an offset
  bool is_last;

  JAXPOOL_DEVICE void operator()(int item) const {
    const Pass::Batch batch = pass.batch(item);
    if (batch.count == 0) return;
    const int step = kTransposed ? axis.holder_step.value : axis.dilation.value;
    const auto position = [&](int m) { return batch.first + m * pass.step.value; };
    const auto index = [&](int m) { return batch.line + position(m) * pass.after.value; };

    int last = batch.count - 1;
    while (last > 0 && span_of(position(last)).count == 0) --last;
    const int pivot = most(span_of(position(last)).first, 0);
    const Partial none = nothing(reducer, offset_of(pivot));

    Accumulator<Reducer> suffix(none);
    for (int m = last, at = pivot; m >= 0; --m) {
      const Span<int> span = span_of(position(m));
      while (span.count > 0 && at > span.first) {
        Partial earlier = read(batch, at -= step);
        reducer.merge(earlier, suffix.recent);
        suffix.recent = earlier;
        suffix.added(1);
      }
      partials[index(m)] = suffix.total();
    }

    Accumulator<Reducer> prefix(none);
    for (int m = 0, at = pivot; m < batch.count; ++m) {
      const Span<int> span = span_of(position(m));
      Partial whole = nothing(reducer, 0);
      if (span.count > 0) {
        for (; at < span.first + span.count * step; at += step) {
          reducer.merge(prefix.recent, read(batch, at));
          prefix.added(1);
        }
        whole = prefix.total();
        if (span.first < pivot) {
          whole = partials[index(m)];
          reducer.merge(whole, prefix.total());
        }
        whole = reducer.shifted(whole, -offset_of(span.first));
      }
      write(index(m), whole);
    }
  }

 private:
  JAXPOOL_DEVICE Span<int> span_of(int position) const {
    return kTransposed ? axis.holders(position) : axis.taps(position);
  }

  // Counted from the start of the axis. It may wrap, since only differences are kept.
  JAXPOOL_DEVICE uint32_t offset_of(int at) const { return axis.dilation.floor(at) * weight; }

  JAXPOOL_DEVICE Partial read(const Pass::Batch& batch, int at) const {
    const int index = batch.source_line + at * pass.after.value;
    Partial partial =
        source ? source[index] : reducer.lift(load<1>(reducer.source + index), uniform(0));
    if constexpr (kTransposed)
      partial.totals[0] /= (source ? 1 : reducer.divisor) * axis.divisor(at);
    return reducer.shifted(partial, offset_of(at));
  }

  JAXPOOL_DEVICE void write(int index, Partial partial) const {
    if (!is_last) {
      partials[index] = partial;
    } else if constexpr (kTransposed) {
      reducer.result[index] = Reducer::Format::narrow(partial.totals[0]);
    } else {
      if (windows.is_empty(windows.out_position(index))) partial = nothing(reducer, kNoWinner);
      write_window(reducer, ChannelLanes<1>{}, windows, index, partial);
    }
  }
};

// The gradient of maxima, by the argument of separable_scatter.h. A pass takes the leading digit
// off each offset, and adds up the cotangents that it sends to the same place.
template <class T>
struct ScanScatter {
  using Reducer = Sum<T, 1>;

  struct Partial {
    typename T::Wide sum;
    uint32_t offset;
  };

  Reducer reducer;
  AxisMap<int> axis;
  Pass pass;
  const Partial* source;  // null in the first pass, which reads the operands
  Partial* partials;
  Divider<int> weight;  // of this axis's digit in an offset
  bool is_last;

  JAXPOOL_DEVICE void operator()(int item) const {
    const Pass::Batch batch = pass.batch(item);
    if (batch.count == 0) return;
    const int last = batch.first + (batch.count - 1) * pass.step.value;
    int first_holder = INT32_MAX, end_holder = 0;
    for (int i = batch.first; i <= last; i += pass.step.value) {
      write(batch, i, {0, kNoWinner});
      const Span<int> holders = axis.holders(i);
      if (holders.count == 0) continue;
      first_holder = least(first_holder, holders.first);
      end_holder = holders.first + holders.count * axis.holder_step.value;
    }

    Accumulator<Reducer> streak({});
    for (int o = first_holder, target = -1; o < end_holder; o += axis.holder_step.value) {
      const Partial cotangent = read(batch.source_line + o * pass.after.value);
      const Span<int> taps = axis.taps(o);
      if (cotangent.offset >= uint32_t(taps.count * weight.value)) continue;
      int digit = cotangent.offset;
      const uint32_t rest = weight.pop(digit);
      const int i = taps.first + digit * axis.dilation.value;
      if (i < batch.first || i > last) continue;
      if (i != target) streak = Accumulator<Reducer>({});
      target = i;
      streak.recent.totals[0] += cotangent.sum;
      streak.added(1);
      write(batch, i, {streak.total().totals[0], rest});
    }
  }

 private:
  JAXPOOL_DEVICE Partial read(int index) const {
    if (source) return source[index];
    Partial cotangent{T::widen(read_only(reducer.source + index)), kNoWinner};
    reducer.offsets.template visit<4>(
        [&](const auto* offsets) { cotangent.offset = read_only(offsets + index); });
    return cotangent;
  }

  JAXPOOL_DEVICE void write(const Pass::Batch& batch, int i, const Partial& partial) const {
    const int index = batch.line + i * pass.after.value;
    if (is_last) {
      reducer.result[index] = T::narrow(partial.sum);
    } else {
      partials[index] = partial;
    }
  }
};

// The pass along `dim`. Forward passes run from the last axis to the first, which keeps the tie
// rule, and backward passes undo them from the first to the last.
inline Pass pass_along(const Geometry& geometry, int dim, bool is_backward) {
  int64_t before = geometry.outer, after = geometry.inner;
  for (int other = 0; other < dim; ++other) before *= geometry.axes[other].size;
  for (int other = dim + 1; other < kMaxAxes; ++other) after *= geometry.axes[other].out;
  const Axis& axis = geometry.axes[dim];
  if (is_backward) {
    return {before, axis.out, axis.size, after, axis.dilation, axis.adaptive ? 1 : axis.window};
  }
  const int64_t common = std::gcd(axis.stride, axis.dilation);
  const int64_t batch_size = axis.adaptive ? 1 : ceil_div(axis.window, axis.stride / common);
  return {before, axis.size, axis.out, after, axis.dilation / common, batch_size};
}

template <Op op, class T, class Device>
void launch(Device& device, const Problem& problem, const ScanPlan& plan, const Launch& context) {
  using Reducer = SharedReducerOf<op, T, 1>;
  using Kernel =
      std::conditional_t<kScatters<op>, ScanScatter<T>, ScanWindows<Reducer, kSpreads<op>>>;
  using Partial = typename Kernel::Partial;
  const Geometry& geometry = problem.geometry;
  const auto passes = std::ranges::count(geometry.axes, false, &Axis::is_identity);
  const Partial* source = nullptr;
  for (int i = 0, done = 0; i < kMaxAxes; ++i) {
    const int dim = kIsBackward<op> ? i : kMaxAxes - 1 - i;
    if (geometry.axes[dim].is_identity()) continue;
    int64_t weight = 1;
    for (int later = dim + 1; later < kMaxAxes; ++later) weight *= geometry.axes[later].radix();
    const AxisMap<int> axis(geometry.axes[dim], problem.divisor_rule);
    const Pass pass = pass_along(geometry, dim, kIsBackward<op>);
    auto* partials = reinterpret_cast<Partial*>(static_cast<char*>(context.scratch) +
                                                done % 2 * plan.buffer_bytes);
    const bool is_last = ++done == passes;
    if constexpr (kScatters<op>) {
      device.for_each(pass.items, Kernel{Sum<T, 1>(problem), axis, pass, source, partials,
                                         Divider<int>(weight), is_last});
    } else {
      device.for_each(pass.items, Kernel{Reducer(problem),
                                         {geometry, problem.divisor_rule, 1},
                                         axis,
                                         pass,
                                         source,
                                         partials,
                                         uint32_t(weight),
                                         is_last});
    }
    source = partials;
  }
}

}  // namespace jaxpool::gpu
