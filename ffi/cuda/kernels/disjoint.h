// The gradients of windows that do not overlap, which add nothing up.
#pragma once

#include "cuda/kernels/direct.h"

namespace jaxpool::gpu {

// A plain axis on which an element lies in one window at most.
struct DisjointAxis : PlainAxis {
  DisjointAxis(const Axis& axis, Divisor rule)
      : PlainAxis(axis, rule),
        positions(axis.size),
        stride(greater(axis.stride, axis.window)),  // differs only where there is one window
        radix(axis.radix()) {}

  Divider<int> positions, stride;
  int radix;
};

template <Op op, class T, class Kind>
struct DisjointBackward {
  using Values = Pack<typename T::Bits, Kind::kCount>;

  Operands<T> operands;
  LanesOfCall<Kind> lanes;
  DisjointAxis axes[kMaxAxes];
  Divider<int> packs;

  JAXPOOL_DEVICE void operator()(int item) const {
    int image = item, at[kMaxAxes];
    const int pack = packs.pop(image);
    JAXPOOL_UNROLL
    for (int dim = kMaxAxes - 1; dim >= 0; --dim) at[dim] = axes[dim].positions.pop(image);

    int pixel = image, offset = 0;
    float divisor = operands.divisor;
    bool is_held = true;
    JAXPOOL_UNROLL
    for (int dim = 0; dim < kMaxAxes; ++dim) {
      const DisjointAxis& axis = axes[dim];
      int o = at[dim] + axis.pad;
      const int tap = axis.stride.pop(o);
      is_held &= tap < axis.window && o < axis.out;
      if (!is_held) break;
      pixel = pixel * axis.out + o;
      offset = offset * axis.radix + least(tap, at[dim]);
      divisor *= float(axis.divisor(at[dim] - tap));
    }
    const int index = (pixel * packs.value + pack) * Kind::kChannels;
    lanes.x.store(operands.result + item * Kind::kChannels,
                  is_held ? share_of(index, offset, divisor) : Values{});
  }

 private:
  JAXPOOL_DEVICE Values share_of(int index, [[maybe_unused]] int offset,
                                 [[maybe_unused]] float divisor) const {
    Values values = lanes.y.load(operands.source + index);
    if constexpr (kScatters<op>) {
      visit_winners(operands.offsets, lanes.y, index, offset, [&](auto has_won) {
        values = Values::of([&](int lane) { return has_won(lane) ? values[lane] : 0; });
      });
      return values;
    } else {
      const auto denominator = Denominator<float>::of(divisor);
      return rounded<T, Kind::kCount>(
          [&](int lane) { return denominator.divide(T::widen(values[lane])); });
    }
  }
};

template <Op op, class T, class Device>
void launch(Device& device, const Problem& problem, const DisjointPlan& plan, const Launch&) {
  if constexpr (kIsBackward<op> && Tuned<T>) {
    const Geometry packs = in_packs(problem.geometry, plan.lanes, T::kDType);
    const Axis* axes = packs.axes;
    const Divisor rule = problem.divisor_rule;
    visit_lanes<T>(plan.lanes, problem.geometry, [&]<class Kind>(const LanesOfCall<Kind>& lanes) {
      device.for_each(
          int(packs.in_elements()),
          DisjointBackward<op, T, Kind>{Operands<T>(problem),
                                        lanes,
                                        {{axes[0], rule}, {axes[1], rule}, {axes[2], rule}},
                                        Divider<int>(packs.inner)});
    });
  } else {
    no_kernel();
  }
}

// The gradient of global pooling, written a vector at a time whatever the pixels and the channels.
template <Op op, class T>
struct GlobalBackward {
  static constexpr int N = kFullLanes<T>;

  Operands<T> operands;
  Divider<int> pixels, channels;  // there are at least N pixels

  JAXPOOL_DEVICE void operator()(int item) const {
    store(operands.result + item * N,
          channels.value == 1 ? of_rows(item * N) : of_pixels(item * N));
  }

 private:
  using Values = Pack<typename T::Bits, N>;

  struct Window {
    float value;
    uint32_t winner;

    JAXPOOL_DEVICE float share(uint32_t pixel) const {
      return kSpreads<op> || winner == pixel ? value : 0;
    }
  };

  // With one channel, a vector meets two windows at most.
  JAXPOOL_DEVICE Values of_rows(int image) const {
    const int pixel = pixels.pop(image), room = pixels.value - pixel;
    const Window first = read(image), second = read(image + (room < N));
    return rounded<T, N>([&](int lane) {
      return (lane < room ? first : second).share(lane < room ? pixel + lane : lane - room);
    });
  }

  JAXPOOL_DEVICE Values of_pixels(int element) const {
    return rounded<T, N>([&](int lane) {
      int image = element + lane;
      const int channel = channels.pop(image), pixel = pixels.pop(image);
      return read(image * channels.value + channel).share(pixel);
    });
  }

  JAXPOOL_DEVICE Window read(int index) const {
    Window found{T::widen(read_only(operands.source + index)), kNoWinner};
    if constexpr (kSpreads<op>) {
      found.value = Denominator<float>::of(operands.divisor).divide(found.value);
    } else {
      operands.offsets.template visit<4>(
          [&](const auto* offsets) { found.winner = read_only(offsets + index); });
    }
    return found;
  }
};

template <Op op, class T, class Device>
void launch(Device& device, const Problem& problem, GlobalPlan, const Launch&) {
  if constexpr (kIsBackward<op> && Tuned<T>) {
    device.for_each(int(problem.geometry.in_elements() / kFullLanes<T>),
                    GlobalBackward<op, T>{Operands<T>(with_constant_divisor(problem)),
                                          Divider<int>(problem.geometry.axes[2].size),
                                          Divider<int>(problem.geometry.inner)});
  } else {
    no_kernel();
  }
}

}  // namespace jaxpool::gpu
