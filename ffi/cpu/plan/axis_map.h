// Along one axis, which sources each result is made of. Going forward those are the elements of a
// window; going backward, the windows that hold an element.
#pragma once

#include <algorithm>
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

  // Calls visit(i, at(i)) for `count` results, `apart` from each other. It seldom has to divide.
  template <class Visit>
  __attribute__((always_inline)) void for_each(int64_t first, int64_t count, int64_t apart,
                                               Visit visit) const {
    if (axis.adaptive && apart == 1) {
      const int64_t bins = results(), whole = sources() / bins, part = sources() % bins;
      int64_t start = first * sources() / bins, remainder = first * sources() % bins;
      for (int64_t i = first; i < first + count; ++i) {
        const bool carries = remainder + part >= bins;
        const int64_t next = start + whole + carries;
        remainder += carries ? part - bins : part;
        visit(i, Run{start, next + (remainder > 0) - start});
        start = next;
      }
      return;
    }
    const bool repeats = apart % period() == 0;
    const int64_t moved = apart / period() * shift();
    Run sources;
    for (int64_t n = 0, i = first; n < count; ++n, i += apart) {
      const bool is_like_last = repeats && n > 0 && is_regular({i - apart, apart + 1});
      sources = is_like_last ? Run{sources.first + moved, sources.count} : at(i);
      visit(i, sources);
    }
  }

  // How many results from `i` on are sure to have the same sources as `i`.
  int64_t identical_from(int64_t i) const {
    if (!is_backward || axis.dilation > 1) return 1;
    if (axis.adaptive) return greater(1, axis.start(axis.spanning(i).first + 1) - i);
    if (i >= axis.end()) return axis.size - i;
    // Sources change only where a window starts or ends.
    const auto distance = [&](int64_t first_edge) {
      const int64_t next = greater(0, floor_div(i - first_edge, axis.stride) + 1);
      return next < axis.out ? first_edge + next * axis.stride - i : INT64_MAX;
    };
    return std::min(
        {axis.end() - i, distance(axis.start(0)), distance(axis.start(0) + axis.window)});
  }

  // At most how many such runs there are among `count` results.
  int64_t distinct(int64_t count) const {
    return is_backward && axis.dilation == 1 ? lesser(count, 2 * span(count) + 1) : count;
  }

  // Results this far apart draw on the same progression of sources, `step` apart.
  int64_t phases() const {
    return is_backward ? axis.dilation : axis.dilation / std::gcd(axis.stride, axis.dilation);
  }

  // At a stride of 1, where the taps of result `i` start, in padding or not.
  int64_t start(int64_t i) const {
    return is_backward ? i + axis.pad_low - (axis.extent() - 1) : axis.start(i);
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
    // A few sources that no window needs are not worth a break between the rows of a tile.
    if (results.count == this->results() && has_small_margins()) return {0, sources()};
    return first < end ? Run{first, end - first} : Run{};
  }

  // The longest hull of `count` results.
  int64_t span(int64_t count) const {
    if (count == results() && has_small_margins()) return sources();
    return lesser(sources(), axis.adaptive ? ceil_div(count * sources(), results()) + 1
                             : is_backward ? ceil_div(count - 1 + axis.extent(), axis.stride)
                                           : (count - 1) * axis.stride + axis.extent());
  }

  bool is_regular(Run results) const {
    return results.first >= regular.first &&
           results.first + results.count <= regular.first + regular.count;
  }

  // Runs of results with equal signatures differ only in where they lie.
  std::array<int64_t, 2> signature(Run results) const {
    return {is_regular(results) ? results.first % period() : ~results.first, results.count};
  }

  Axis axis;
  bool is_backward;
  int64_t step;
  Run regular;  // the results that no edge affects

 private:
  bool has_small_margins() const {
    return !is_backward && axis.stride > 1 && axis.pad_low >= 0 && axis.pad_high >= 0 &&
           axis.out >= 8;
  }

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
