// What a call on windows does besides reducing. It *loads* its source, reduces it, and *stores* the
// result. Masks, padding modes, casts, prologues and maps all happen in the load or the store.
#pragma once

#include "common/dtype.h"
#include "common/geometry.h"

namespace jaxpool {

enum class PaddingMode : int64_t { kConstant, kWrap, kReflect, kSymmetric, kEdge };

// The copies of its own elements that a padding mode adds before an axis and after it.
struct Margins {
  PaddingMode mode = PaddingMode::kConstant;
  int64_t low = 0, high = 0;

  bool operator==(const Margins&) const = default;
  constexpr int64_t total() const { return low + high; }
};

// A pair of functions around a sum: one for each element, and one for each window's sum. A gradient
// has their derivatives in their places.
enum class Map : int32_t {
  kNone,
  kPower,  // |x|^p, and sum^(1/p). float64 holds every such power of a narrower float, unscaled
  kCount,
};

inline constexpr double kMaxPower = 6;  // 2^-149 to this power is a normal float64

// A further array, with one *entry* for each pixel of `x` or of `y`.
enum class Entries : uint8_t {
  kNone,
  kMask,        // of x. uint8, and 0 where an element is not there
  kDivisors,    // of y, in the type of a sum
  kFirstValid,  // of y: the offset that wins if all valid elements tie with the masked ones
};

// One operation on each element and its *term*, in float32. A multiplication and an addition that
// follows it round once, where the processor can. A bound is one number, the first of its terms,
// and must not be NaN.
enum class Step : uint8_t {
  kAdd,
  kMultiply,
  kMaximum,
  kMinimum,
  kRoundToBFloat16,
  kRoundToFloat16
};

// The elementwise operations that a program has before a pool, such as a batch norm and a ReLU.
// They must leave values that the reduction's dtype holds.
struct Prologue {
  static constexpr int kMaxSteps = 12;

  int step_count = 0;
  Step steps[kMaxSteps] = {};
  // Each step has an array of terms, and all those vary along the same dimensions.
  bool varies_by_pixel = false, varies_by_channel = false;
  int64_t term_images = 1;  // after so many images the terms repeat, as those of NCHW's channels do
  int64_t term_size = 0;

  bool operator==(const Prologue&) const = default;
};

// A load or a store: all that lies between one of the call's arrays and the reduction.
struct Transform {
  DType dtype;  // of the array
  Margins margins[kMaxAxes] = {};
  Prologue prologue = {};  // of a load that has no map
  Map map = Map::kNone;
  double p = 0;
  Entries entries = Entries::kNone;
  int64_t images_per_entry = 1;
  bool has_entry_per_channel = false;

  const void* entry_data = nullptr;
  const void* terms = nullptr;
  const void* primal = nullptr;  // where a map's derivative is taken: `x` or `y`, like the array

  bool operator==(const Transform&) const = default;

  constexpr bool has_margins() const {
    return margins[0].total() + margins[1].total() + margins[2].total() > 0;
  }
};

}  // namespace jaxpool
