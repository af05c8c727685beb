// The elements of each window, listed from the definitions of docs/api.md.
#pragma once

#include <vector>

#include "cases.h"

namespace jaxpool::test {

// The element that a padding mode puts at a position. It walks from the nearest end.
inline int64_t copied_element(PaddingMode mode, int64_t size, int64_t at) {
  while (at < 0 || at >= size) {
    const int64_t end = at < 0 ? 0 : size - 1, outwards = at < 0 ? -1 : 1;
    at = mode == PaddingMode::kWrap ? at - outwards * size
         : mode == PaddingMode::kEdge || size == 1
             ? end
             : 2 * end - at + (mode == PaddingMode::kSymmetric) * outwards;
  }
  return at;
}

struct Window {
  std::vector<int64_t> pixels, offsets;
  int64_t padded_taps;

  double divisor(const Case& c) const {
    const int64_t taps = c.rule == Divisor::kRealTaps     ? std::ssize(pixels)
                         : c.rule == Divisor::kPaddedTaps ? padded_taps
                                                          : 1;
    return c.divisor * double(greater(1, taps));
  }
};

class Windows {
 public:
  explicit Windows(const Case& c) : c_(c) {
    for (const Axis& axis : c.axes) add_axis(axis);
  }

  // Calls visit(y index, window, x index of a pixel).
  template <class Visit>
  void for_each_output(Visit visit) const {
    const int64_t pixels = c_.in_pixels(), inner = c_.inner;
    for (int64_t n = 0, i = 0; n < c_.outer; ++n) {
      for (const Window& window : windows_) {
        for (int64_t channel = 0; channel < inner; ++channel) {
          visit(i++, window, [=](int64_t pixel) { return (n * pixels + pixel) * inner + channel; });
        }
      }
    }
  }

 private:
  void add_axis(const Axis& a) {
    std::vector<Window> windows;
    for (const Window& outer : windows_) {
      for (int64_t o = 0; o < a.out; ++o) {
        std::vector<int64_t> real;
        int64_t padded = 0;
        for (int64_t t = 0; t < a.window; ++t) {
          const int64_t i =
              (a.adaptive ? o * a.size / a.out : o * a.stride - a.pad_low) + t * a.dilation;
          if (a.adaptive && i * a.out >= (o + 1) * a.size) break;
          padded += i < a.size + a.pad_high;
          if (i >= 0 && i < a.size && i < a.size + a.pad_high) real.push_back(i);
        }
        Window& window = windows.emplace_back(Window{{}, {}, outer.padded_taps * padded});
        for (size_t j = 0; j < outer.pixels.size(); ++j) {
          for (size_t k = 0; k < real.size(); ++k) {
            window.pixels.push_back(outer.pixels[j] * a.size + real[k]);
            window.offsets.push_back(outer.offsets[j] * a.radix() + int64_t(k));
          }
        }
      }
    }
    windows_ = std::move(windows);
  }

  const Case& c_;
  std::vector<Window> windows_ = {{{0}, {0}, 1}};
};

}  // namespace jaxpool::test
