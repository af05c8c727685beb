// Where windows lie. Plain integer arithmetic, usable on the host and on a device.
//
// A *tap* is one position of a window: a 3x3 window has nine. A tap lands on a *real* element or on
// padding. An *offset* names one real tap of a window by its rank among them, in row-major order.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define JAXPOOL_HD __host__ __device__
#else
#define JAXPOOL_HD
#endif

namespace jaxpool {

inline constexpr int kMaxAxes = 3;
// Sizes, extents and paddings stay below this, so a product of two fits 64 bits.
inline constexpr int64_t kSizeLimit = int64_t{1} << 31;

JAXPOOL_HD constexpr int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
JAXPOOL_HD constexpr int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }
// Both take any numerator and a positive denominator.
JAXPOOL_HD constexpr int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0); }
JAXPOOL_HD constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0); }

// `count` positions from `first` on. The function that returns it says how far apart they are.
struct Run {
  int64_t first = 0;
  int64_t count = 0;
};

// What a windowed sum is divided by.
enum class Divisor : int32_t {
  kConstant = 0,    // a given number: 1 for a plain sum
  kPaddedTaps = 1,  // the taps inside the padded input
  kRealTaps = 2,    // the taps on real elements
};

// One pooled axis. The default is an axis of one element that pooling leaves alone.
struct Axis {
  int64_t size = 1;
  int64_t out = 1;
  int64_t window = 1;  // for an adaptive axis, the longest bin
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_low = 0;  // negative padding crops
  int64_t pad_high = 0;
  bool adaptive = false;  // window `o` is [floor(o * size / out), ceil((o + 1) * size / out))

  bool operator==(const Axis&) const = default;

  JAXPOOL_HD constexpr int64_t extent() const { return (window - 1) * dilation + 1; }

  // One past the last real element.
  JAXPOOL_HD constexpr int64_t end() const { return size + lesser(pad_high, 0); }

  // Where window `o` starts, in padding or not.
  JAXPOOL_HD constexpr int64_t start(int64_t o) const {
    return adaptive ? o * size / out : o * stride - pad_low;
  }

  // The real elements of window `o`, `dilation` apart.
  JAXPOOL_HD constexpr Run taps(int64_t o) const {
    const int64_t from = start(o);
    if (adaptive) return {from, ceil_div((o + 1) * size, out) - from};
    if (from >= 0 && from + extent() <= end()) return {from, window};
    const int64_t skipped = from < 0 ? ceil_div(-from, dilation) : 0;
    const int64_t count = lesser(window, ceil_div(end() - from, dilation)) - skipped;
    return count > 0 ? Run{from + skipped * dilation, count} : Run{};
  }

  // The consecutive windows whose extent includes element `i`. Dilated ones may step over it.
  JAXPOOL_HD constexpr Run spanning(int64_t i) const {
    if (i >= end()) return {};
    const int64_t first =
        adaptive ? i * out / size : greater(0, ceil_div(i + pad_low - extent() + 1, stride));
    const int64_t last = adaptive ? ceil_div((i + 1) * out, size) - 1
                                  : lesser(out - 1, floor_div(i + pad_low, stride));
    return last >= first ? Run{first, last - first + 1} : Run{};
  }

  // The most real elements a window can hold: this axis's base in an offset.
  JAXPOOL_HD constexpr int64_t radix() const {
    return greater(1, lesser(window, ceil_div(size, dilation)));
  }

  // This axis's factor in the divisor of window `o`. Never 0: an empty window averages to 0.
  JAXPOOL_HD constexpr int64_t divisor(Divisor rule, int64_t o) const {
    if (rule == Divisor::kConstant) return 1;
    if (rule == Divisor::kRealTaps || adaptive) return greater(1, taps(o).count);
    return greater(1, lesser(window, ceil_div(size + pad_high - start(o), dilation)));
  }

  JAXPOOL_HD constexpr bool is_identity() const {
    return window == 1 && out == size && (adaptive || (stride == 1 && !pad_low && !pad_high));
  }

  // Whether a single window holds exactly the whole axis.
  JAXPOOL_HD constexpr bool is_global() const {
    return out == 1 && window == size && dilation == 1 && !pad_low && pad_high >= 0;
  }
};

// A row-major array [outer, axes..., inner]. Fewer than three pooled axes are right-aligned.
//
// An offset has a digit for each axis, in the base `Axis::radix()`: the tap's rank among the real
// ones along that axis. Counting from the first real tap keeps offsets small however far a window
// reaches into padding. All ones means "no winner".
struct Geometry {
  int64_t outer = 1;
  Axis axes[kMaxAxes];
  int64_t inner = 1;

  bool operator==(const Geometry&) const = default;

  JAXPOOL_HD constexpr int64_t in_pixels() const {
    return axes[0].size * axes[1].size * axes[2].size;
  }
  JAXPOOL_HD constexpr int64_t out_pixels() const {
    return axes[0].out * axes[1].out * axes[2].out;
  }
  JAXPOOL_HD constexpr int64_t in_elements() const { return outer * in_pixels() * inner; }
  JAXPOOL_HD constexpr int64_t out_elements() const { return outer * out_pixels() * inner; }

  // How many offsets there are, not counting "no winner".
  JAXPOOL_HD constexpr int64_t offset_count() const {
    return axes[0].radix() * axes[1].radix() * axes[2].radix();
  }
};

}  // namespace jaxpool
