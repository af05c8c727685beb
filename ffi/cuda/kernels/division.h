// Division by a number known before the launch. A GPU has no instruction for it.
#pragma once

#include <bit>
#include <cmath>
#include <type_traits>

#include "cuda/kernels/portable.h"

namespace jaxpool::gpu {

// Divides numbers that are not negative. With 32 bits, it takes a multiplication and a shift
// (Granlund and Montgomery).
template <class Index>
class Divider {
 public:
  Divider() = default;
  explicit Divider(int64_t divisor) : value(Index(divisor)), negated_(-value) {
    if constexpr (sizeof(Index) == 4) {
      shift_ = std::bit_width(uint32_t(divisor - 1));
      multiplier_ = uint32_t((uint64_t{1} << (32 + shift_)) / divisor + 1);  // less its bit 32
    }
  }

  JAXPOOL_DEVICE Index floor(Index n) const {
    if constexpr (sizeof(Index) == 4) {
      return Index((multiply_high(uint32_t(n), multiplier_) + uint32_t(n)) >> shift_);
    } else {
      return n / value;
    }
  }
  JAXPOOL_DEVICE Index ceil(Index n) const { return floor(n + value - 1); }

  // Removes the lowest digit of `n` in this base, and returns it.
  JAXPOOL_DEVICE Index pop(Index& n) const {
    const Index rest = floor(n), digit = n + rest * negated_;
    n = rest;
    return digit;
  }

  Index value = 1;

 private:
  Index negated_ = -1;  // a multiply-add cannot subtract
  uint32_t multiplier_ = 0, shift_ = 0;
};

// What a window's sum is divided by. The factors of its axes multiply.
template <class Real, bool kRefines = std::is_same_v<Real, float>>
struct Denominator {
  Real value, reciprocal;

  static JAXPOOL_DEVICE Denominator of(Real value) { return {value, 1 / value}; }

  JAXPOOL_DEVICE Denominator operator*(const Denominator& other) const {
    return {value * other.value, reciprocal * other.reciprocal};
  }

  // One Newton step turns the product with the reciprocal into the quotient, so the mean of equal
  // values is that value. The reciprocal must be a normal number: see kMaxModerateDivisor.
  JAXPOOL_DEVICE Real divide(Real sum) const {
    if constexpr (kRefines) {
      const float estimate = sum * reciprocal;
      const float refined = fmaf(fmaf(-value, estimate, sum), reciprocal, estimate);
      return refined == refined ? refined : estimate;  // infinity refines to NaN
    } else {
      return sum / value;
    }
  }
};

}  // namespace jaxpool::gpu
