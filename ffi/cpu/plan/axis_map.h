// Along one axis, which sources each result is made of. Going forward those are the elements of a
// window; going backward, the windows that hold an element.
#pragma once

#include <array>
#include <numeric>
#include <utility>

#include "common/geometry.h"

namespace jaxpool::cpu {

class AxisMap {
 public:
  AxisMap(const Axis& axis, bool is_backward) : axis(axis), is_backward(is_backward) {
    const int64_t common = std::gcd(axis.stride, axis.dilation);
    step = is_backward ? axis.dilation / common : axis.dilation;
    if (is_backward) inverse_stride_ = inverse(axis.stride / common, step);
    if (axis.adaptive) return;
    int64_t first = greater(0, ceil_div(axis.pad_low, axis.stride));
    int64_t end =
        lesser(axis.out, floor_div(axis.end() + axis.pad_low - axis.extent(), axis.stride) + 1);
    if (is_backward) {
      first = greater(0, axis.start(first - 1) + axis.extent());
      end = lesser(axis.end(), axis.start(end));
    }
    if (first < end) regular = {first, end - first};
  }

  int64_t results() const { return is_backward ? axis.size : axis.out; }
  int64_t sources() const { return is_backward ? axis.out : axis.size; }

  // Among the `regular` results, those `period` apart are alike, with sources `shift` apart.
  int64_t period() const { return is_backward ? axis.stride : 1; }
  int64_t shift() const { return is_backward ? 1 : axis.stride; }

  // The sources of result `i`, `step` apart.
  Run at(int64_t i) const {
    if (!is_backward) return axis.taps(i);
    const Run spanning = axis.spanning(i);
    if (axis.dilation == 1 || spanning.count == 0) return spanning;
    // Window `o` has a tap on `i` where o * stride = i + pad_low, modulo the dilation.
    const int64_t common = axis.dilation / step, distance = i - axis.start(spanning.first);
    if (distance % common != 0) return {};
    const int64_t skipped = distance / common % step * inverse_stride_ % step;
    if (skipped >= spanning.count) return {};
    return {spanning.first + skipped, ceil_div(spanning.count - skipped, step)};
  }

  int64_t max_taps() const {
    return is_backward ? greater(1, ceil_div(span(1), step)) : axis.radix();
  }

  // The sources from the first to the last that `results` can need.
  Run hull(Run results) const {
    const int64_t stop = results.first + results.count;
    int64_t first, end;
    if (axis.adaptive) {
      first = results.first * sources() / this->results();
      end = ceil_div(stop * sources(), this->results());
    } else if (is_backward) {
      first = greater(0, ceil_div(results.first + axis.pad_low - axis.extent() + 1, axis.stride));
      end = lesser(axis.out, floor_div(stop - 1 + axis.pad_low, axis.stride) + 1);
    } else {
      first = greater(0, axis.start(results.first));
      end = lesser(axis.end(), axis.start(stop - 1) + axis.extent());
    }
    return first < end ? Run{first, end - first} : Run{};
  }

  // The longest hull of `count` results.
  int64_t span(int64_t count) const {
    return lesser(sources(), axis.adaptive ? ceil_div(count * sources(), results()) + 1
                             : is_backward ? ceil_div(count - 1 + axis.extent(), axis.stride)
                                           : (count - 1) * axis.stride + axis.extent());
  }

  bool is_regular(Run results) const {
    return results.first >= regular.first &&
           results.first + results.count <= regular.first + regular.count;
  }

  Axis axis;
  bool is_backward;
  int64_t step;
  Run regular;  // the results that no edge affects

 private:
  static int64_t inverse(int64_t value, int64_t modulus) {
    int64_t x = 1, next_x = 0;
    for (int64_t next = modulus; next != 0;) {
      const int64_t quotient = value / next;
      value = std::exchange(next, value - quotient * next);
      x = std::exchange(next_x, x - quotient * next_x);
    }
    return (x % modulus + modulus) % modulus;
  }

  int64_t inverse_stride_ = 0;
};

using AxisMaps = std::array<AxisMap, kMaxAxes>;

inline AxisMaps axis_maps(const Geometry& geometry, bool is_backward) {
  const auto& [depth, height, width] = geometry.axes;
  return {{{depth, is_backward}, {height, is_backward}, {width, is_backward}}};
}

}  // namespace jaxpool::cpu
