// Powers of float64 vectors, to a relative error of 1e-9: enough for results in float32.
#pragma once

#include <limits>
#include <numbers>

#include "cpu/simd/vector.h"

namespace jaxpool::cpu::JAXPOOL_ISA {

using Doubles = Vec<double>;
using DoubleBits = Vec<uint64_t>;

JAXPOOL_INLINE inline Doubles magnitude(Doubles x) { return Doubles(DoubleBits(x) << 1 >> 1); }

JAXPOOL_INLINE inline auto is_finite(Doubles x) {
  return magnitude(x) < std::numeric_limits<double>::infinity();
}

// Of a normal number: its exponent, plus the series of 2 artanh((m - 1) / (m + 1)) for a mantissa
// `m` within a factor of sqrt(2) of 1.
JAXPOOL_INLINE inline Doubles binary_logarithm(Doubles x) {
  constexpr auto kOne = std::bit_cast<uint64_t>(1.0), kWhole = std::bit_cast<uint64_t>(0x1p52);
  constexpr auto kLeast = std::bit_cast<uint64_t>(std::numbers::sqrt2 / 2);
  const DoubleBits bits = DoubleBits(x) + (kOne - kLeast);
  const Doubles exponent = Doubles(bits >> 52 | kWhole) - (0x1p52 + 1023);
  const Doubles mantissa = Doubles((bits << 12 >> 12) + kLeast);
  const Doubles ratio = (mantissa - 1) / (mantissa + 1), square = ratio * ratio;
  Doubles series = splat<Doubles>(2 * std::numbers::log2e / 11);
  JAXPOOL_UNROLL
  for (int n = 9; n > 0; n -= 2) series = series * square + 2 * std::numbers::log2e / n;
  return exponent + series * ratio;
}

// Taylor's series for the fraction. Far beyond the range of float32, it levels off.
JAXPOOL_INLINE inline Doubles binary_exponential(Doubles x) {
  constexpr double kLimit = 1000, kRounder = 0x1.8p52, kEighthFactorial = 40320;
  x = x < kLimit ? x : kLimit, x = x > -kLimit ? x : -kLimit;
  const Doubles rounded = x + kRounder, rest = (x - (rounded - kRounder)) * std::numbers::ln2;
  double coefficient = 1 / kEighthFactorial;
  Doubles series = splat<Doubles>(coefficient);
  JAXPOOL_UNROLL
  for (int n = 8; n > 0; --n) series = series * rest + (coefficient *= n);
  return Doubles(DoubleBits(series) + (DoubleBits(rounded) << 52));
}

// Of a normal number, by Newton's method from a guess that halves and negates the exponent's bits.
JAXPOOL_INLINE inline Doubles inverse_square_root(Doubles x) {
  Doubles root = Doubles(0x5fe6eb50c7b537a9 - (DoubleBits(x) >> 1));
  JAXPOOL_FOR(i, 3) root *= 1.5 - 0.5 * x * root * root;
  return root;
}

// Raises numbers that are not negative. 0, infinity and NaN stay as they are.
class Power {
 public:
  explicit Power(double exponent)
      : exponent_(exponent),
        factors_(exponent <= kMaxFactors && exponent == int(exponent) ? int(exponent) : 0) {}

  JAXPOOL_INLINE Doubles operator()(Doubles base) const {
    if (factors_ > 0) {
      Doubles product = base;
      for (int i = 1; i < factors_; ++i) product *= base;
      return product;
    }
    // The instruction takes as long for each lane at any width, so the widest vectors do without.
    if (exponent_ == 0.5 && kVectorBytes < 64) return square_root(base);
    const Doubles power = exponent_ == 0.5 ? base * inverse_square_root(base)
                          : exponent_ == -0.5
                              ? inverse_square_root(base)
                              : binary_exponential(binary_logarithm(base) * exponent_);
    return (base > 0) & is_finite(base) ? power : base;
  }

 private:
  static constexpr int kMaxFactors = 16;  // more take longer than the series

  double exponent_;
  int factors_;
};

}  // namespace jaxpool::cpu::JAXPOOL_ISA
