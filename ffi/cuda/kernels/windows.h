// A Geometry as a kernel parameter, with its divisions prepared.
#pragma once

#include <numeric>

#include "cuda/kernels/division.h"
#include "cuda/plan/shapes.h"

namespace jaxpool::gpu {

template <class Index>
struct Span {
  Index first, count;
};

// Which inputs an output touches along one axis, and the reverse. Inputs of one window lie
// `dilation` apart, and the windows that hold one input lie `holder_step` apart.
template <class Index>
struct AxisMap {
  AxisMap(const Axis& axis, Divisor rule)
      : size(greater(1, axis.size)),
        out(axis.out),
        dilation(axis.dilation),
        holder_step(axis.dilation / std::gcd(axis.dilation, axis.stride)),
        radix(axis.radix()),
        stride_(axis.stride),
        extent_(axis.extent()),
        pad_(axis.pad_low),
        end_(axis.end()),
        padded_end_(axis.size + axis.pad_high),
        rule_(axis.adaptive && rule != Divisor::kConstant ? Divisor::kRealTaps : rule),
        adaptive_(axis.adaptive) {}

  // The real elements of window `o`.
  JAXPOOL_DEVICE Span<Index> taps(Index o) const {
    if (adaptive_) {
      const Index first = out.floor(o * size.value);
      return {first, out.ceil((o + 1) * size.value) - first};
    }
    const Index start = o * stride_.value - pad_;
    const Index first = start + taps_between(start, 0) * dilation.value;
    return {first, taps_between(first, least(start + extent_, end_))};
  }

  // The windows that hold element `i`.
  JAXPOOL_DEVICE Span<Index> holders(Index i) const {
    if (adaptive_) {
      const Index first = size.floor(i * out.value);
      return {first, size.ceil((i + 1) * out.value) - first};
    }
    if (i >= end_ || i + pad_ < 0) return {0, 0};
    Index first = stride_.ceil(most<Index>(i + pad_ - extent_ + 1, 0));
    const Index end = least(out.value, stride_.floor(i + pad_) + 1);
    if (dilation.value == 1) return {first, most<Index>(end - first, 0)};
    while (first < end) {  // past the windows that step over `i`
      Index distance = i + pad_ - first * stride_.value;
      const Index miss = dilation.pop(distance);
      if (miss == 0) return {first, holder_step.ceil(end - first)};
      first += stride_.ceil(miss);
    }
    return {0, 0};
  }

  // The digit that element `i` has in the offsets of a window `o` that holds it.
  JAXPOOL_DEVICE Index digit(Index o, Index i) const {
    if (adaptive_) return i - out.floor(o * size.value);
    return dilation.floor(i - most<Index>(o * stride_.value - pad_, 0));
  }

  // This axis's factor in the divisor of window `o`.
  JAXPOOL_DEVICE Index divisor(Index o) const {
    if (rule_ == Divisor::kConstant) return 1;
    if (rule_ == Divisor::kRealTaps) return most<Index>(1, taps(o).count);
    const Index start = o * stride_.value - pad_;
    return most<Index>(1, taps_between(start, least(start + extent_, padded_end_)));
  }

  Divider<Index> size, out, dilation, holder_step, radix;

 private:
  JAXPOOL_DEVICE Index taps_between(Index from, Index to) const {
    return dilation.ceil(most<Index>(to - from, 0));
  }

  Divider<Index> stride_;
  Index extent_, pad_, end_, padded_end_;
  Divisor rule_;
  bool adaptive_;
};

// `channel` counts elements of `inner`.
template <class Index>
struct Position {
  Index image, at[kMaxAxes], channel;
};

// Any geometry. An *item* is a pack of `channels` channels, numbered in the order of its array.
template <class Index>
struct Windows {
  // 64-bit kernels are the last resort, so they take any divisor too.
  template <class Real>
  using DenominatorOf = Denominator<Real, sizeof(Index) == 4 && std::is_same_v<Real, float>>;

  Windows(const Geometry& geometry, Divisor rule, int channels)
      : axes{{geometry.axes[0], rule}, {geometry.axes[1], rule}, {geometry.axes[2], rule}},
        packs(geometry.inner / channels),
        inner(geometry.inner),
        channels(channels) {}

  JAXPOOL_DEVICE Position<Index> in_position(Index item) const {
    return position(item, axes[0].size, axes[1].size, axes[2].size);
  }
  JAXPOOL_DEVICE Position<Index> out_position(Index item) const {
    return position(item, axes[0].out, axes[1].out, axes[2].out);
  }

  JAXPOOL_DEVICE Index in_pixel(Index image, Index d, Index h, Index w) const {
    return ((image * axes[0].size.value + d) * axes[1].size.value + h) * axes[2].size.value + w;
  }
  JAXPOOL_DEVICE Index out_pixel(Index image, Index d, Index h, Index w) const {
    return ((image * axes[0].out.value + d) * axes[1].out.value + h) * axes[2].out.value + w;
  }

  // Of a window of no real element, there is no winner.
  JAXPOOL_DEVICE bool is_empty(const Position<Index>& output) const {
    return axes[0].taps(output.at[0]).count == 0 || axes[1].taps(output.at[1]).count == 0 ||
           axes[2].taps(output.at[2]).count == 0;
  }

  template <class Real>
  JAXPOOL_DEVICE DenominatorOf<Real> denominator(Real factor, Index d, Index h, Index w) const {
    return DenominatorOf<Real>::of(factor * Real(axes[0].divisor(d)) * Real(axes[1].divisor(h)) *
                                   Real(axes[2].divisor(w)));
  }

  AxisMap<Index> axes[kMaxAxes];
  Divider<Index> packs;
  Index inner;
  int channels;

 private:
  JAXPOOL_DEVICE Position<Index> position(Index item, Divider<Index> depth, Divider<Index> height,
                                          Divider<Index> width) const {
    const Index channel = packs.pop(item) * channels;
    const Index w = width.pop(item), h = height.pop(item), d = depth.pop(item);
    return {item, {d, h, w}, channel};
  }
};

// An axis that `is_plain`.
struct PlainAxis {
  PlainAxis(const Axis& axis, Divisor rule)
      : size(axis.size),
        out(axis.out),
        window(axis.window),
        pad(axis.pad_low),
        counted_from_(rule == Divisor::kPaddedTaps ? -pad : 0),
        counted_to_(rule == Divisor::kPaddedTaps ? size + axis.pad_high
                    : rule == Divisor::kRealTaps ? size
                                                 : 0) {}

  // This axis's factor in the divisor of the window that starts at `start`.
  JAXPOOL_DEVICE int divisor(int start) const {
    return most(1, least(start + window, counted_to_) - most(start, counted_from_));
  }

  int size, out, window, pad;

 private:
  int counted_from_, counted_to_;
};

// A PlaneShape as a kernel parameter.
struct Planes {
  Planes(const PlaneShape& shape, Divisor rule)
      : count(shape.count),
        height(shape.height, rule),
        width(shape.width, rule),
        inner(shape.inner) {}

  JAXPOOL_DEVICE int in_index(int plane, int row, int column) const {
    return ((plane * height.size + row) * width.size + column) * inner;
  }
  JAXPOOL_DEVICE int out_index(int plane, int row, int column) const {
    return ((plane * height.out + row) * width.out + column) * inner;
  }

  int count;  // of the output
  PlainAxis height, width;
  int inner;
};

}  // namespace jaxpool::gpu
