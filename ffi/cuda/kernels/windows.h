// A Geometry as a kernel parameter, with its divisions prepared.
#pragma once

#include <algorithm>
#include <cstdlib>

#include "common/geometry.h"
#include "cuda/kernels/division.h"

namespace jaxpool::gpu {

template <class Index>
struct Span {
  Index first, count;
};

// Answers as Axis does. This one is Axis itself: any size, at the price of 64-bit divisions.
template <class Index>
struct Ruler {
  Ruler(const Axis& axis, Divisor rule)
      : size(greater(1, axis.size)),
        out(axis.out),
        dilation(axis.dilation),
        radix(axis.radix()),
        axis_(axis),
        rule_(rule) {}

  JAXPOOL_DEVICE Run taps(Index o) const { return axis_.taps(o); }
  JAXPOOL_DEVICE Run spanning(Index i) const { return axis_.spanning(i); }
  JAXPOOL_DEVICE Index divisor(Index o) const { return axis_.divisor(rule_, o); }

  Divider<Index> size, out, dilation, radix;

 private:
  Axis axis_;
  Divisor rule_;
};

template <>
struct Ruler<int> {
  static bool fits(const Axis& axis) {
    const int64_t reach = axis.adaptive
                              ? (axis.size + 1) * (axis.out + 1)
                              : axis.size + axis.out * axis.stride + axis.extent() + axis.dilation +
                                    std::abs(axis.pad_low) + std::abs(axis.pad_high);
    return reach <= kMostElements;
  }

  Ruler(const Axis& axis, Divisor rule)
      : size(greater(1, axis.size)),
        out(axis.out),
        dilation(axis.dilation),
        radix(axis.radix()),
        stride_(axis.stride),
        extent_(axis.extent()),
        pad_(axis.pad_low),
        end_(axis.end()),
        padded_end_(axis.size + axis.pad_high),
        rule_(axis.adaptive && rule != Divisor::kConstant ? Divisor::kRealTaps : rule),
        adaptive_(axis.adaptive) {}

  JAXPOOL_DEVICE Span<int> taps(int o) const {
    if (adaptive_) {
      const int first = out.floor(o * size.value);
      return {first, out.ceil((o + 1) * size.value) - first};
    }
    const int start = o * stride_.value - pad_;
    const int first = start + dilation.ceil(most(-start, 0)) * dilation.value;
    return {first, taps_between(first, least(start + extent_, end_))};
  }

  JAXPOOL_DEVICE Span<int> spanning(int i) const {
    if (adaptive_) {
      const int first = size.floor(i * out.value);
      return {first, size.ceil((i + 1) * out.value) - first};
    }
    if (i >= end_ || i + pad_ < 0) return {0, 0};
    const int first = stride_.ceil(most(i + pad_ - extent_ + 1, 0));
    return {first, least(out.value, stride_.floor(i + pad_) + 1) - first};
  }

  JAXPOOL_DEVICE int divisor(int o) const {
    if (rule_ == Divisor::kConstant) return 1;
    if (rule_ == Divisor::kRealTaps) return most(1, taps(o).count);
    const int start = o * stride_.value - pad_;
    return most(1, taps_between(start, least(start + extent_, padded_end_)));
  }

  Divider<int> size, out, dilation, radix;

 private:
  JAXPOOL_DEVICE int taps_between(int from, int to) const {
    return dilation.ceil(most(to - from, 0));
  }

  Divider<int> stride_;
  int extent_, pad_, end_, padded_end_;
  Divisor rule_;
  bool adaptive_;
};

// `channel` counts elements of `inner`.
template <class Index>
struct Position {
  Index image, at[kMaxAxes], channel;
};

// Any geometry. An *item* is a pack of `lanes` channels, numbered in the order of its array.
template <class Index>
struct Windows {
  // 64-bit kernels are the last resort, so they take any divisor too.
  template <class Real>
  using DenominatorOf = Denominator<Real, sizeof(Index) == 4 && std::is_same_v<Real, float>>;

  Windows(const Geometry& geometry, Divisor rule, int lanes)
      : axes{{geometry.axes[0], rule}, {geometry.axes[1], rule}, {geometry.axes[2], rule}},
        packs(geometry.inner / lanes),
        inner(geometry.inner),
        lanes(lanes) {}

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

  template <class Real>
  JAXPOOL_DEVICE DenominatorOf<Real> denominator(Real factor, Index d, Index h, Index w) const {
    return DenominatorOf<Real>::of(factor * Real(axes[0].divisor(d)) * Real(axes[1].divisor(h)) *
                                   Real(axes[2].divisor(w)));
  }

  Ruler<Index> axes[kMaxAxes];
  Divider<Index> packs;
  Index inner;
  int lanes;

 private:
  JAXPOOL_DEVICE Position<Index> position(Index item, Divider<Index> depth, Divider<Index> height,
                                          Divider<Index> width) const {
    const Index channel = packs.pop(item) * lanes;
    const Index w = width.pop(item), h = height.pop(item), d = depth.pop(item);
    return {item, {d, h, w}, channel};
  }
};

// An axis as the tuned kernels take it: no dilation, no cropping, and no window without an element.
struct Line {
  static bool fits(const Axis& axis) {
    return !axis.adaptive && axis.dilation == 1 && axis.pad_low >= 0 && axis.pad_high >= 0 &&
           axis.pad_low < axis.window && axis.size > 0 && axis.start(axis.out - 1) < axis.size;
  }

  Line(const Axis& axis, Divisor rule)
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

// The last two axes as planes of rows. With one pooled axis, every image is a row of one plane.
struct Planes {
  static bool fits(const Geometry& geometry) {
    return Line::fits(geometry.axes[1]) && Line::fits(geometry.axes[2]);
  }
  static bool is_flat(const Geometry& geometry) {
    return geometry.axes[0].is_identity() && geometry.axes[1].is_identity();
  }

  Planes(const Geometry& geometry, Divisor rule)
      : count(is_flat(geometry) ? 1 : geometry.outer * geometry.axes[0].out),
        height(is_flat(geometry) ? rows_of(geometry) : geometry.axes[1], rule),
        width(geometry.axes[2], rule),
        inner(geometry.inner) {}

  JAXPOOL_DEVICE int in_index(int plane, int row, int column) const {
    return ((plane * height.size + row) * width.size + column) * inner;
  }
  JAXPOOL_DEVICE int out_index(int plane, int row, int column) const {
    return ((plane * height.out + row) * width.out + column) * inner;
  }

  int count;  // of the output
  Line height, width;
  int inner;

 private:
  static Axis rows_of(const Geometry& geometry) {
    const int64_t rows = geometry.outer * geometry.axes[0].size * geometry.axes[1].size;
    return {rows, rows};
  }
};

}  // namespace jaxpool::gpu
