// Quotients that round as a division does, so that the mean of equal values is that value.
#pragma once

#include <limits>

#include "cpu/plan/machine.h"
#include "cpu/simd/vector.h"

namespace jaxpool::cpu::JAXPOOL_ISA {

template <class V>
inline constexpr bool kAvoidsDividing = avoids_dividing(sizeof(LaneOf<V>), Machine{sizeof(V)});

// By a divisor that `is_moderate`. Its reciprocal may be off in the last bits, as the product is
// corrected by its remainder (Markstein).
template <class V>
JAXPOOL_INLINE inline V quotient(V x, V divisor, [[maybe_unused]] V reciprocal) {
#ifdef __AVX512F__
  if constexpr (kAvoidsDividing<V>) {
    // The excess of an infinity is NaN, which `max` replaces with its second operand.
    const V estimate = x * reciprocal, finite = splat<V>(std::numeric_limits<float>::lowest());
    const V excess = _mm512_maskz_max_ps(0xffff, _mm512_fmsub_ps(estimate, divisor, x), finite);
    return _mm512_fnmadd_ps(excess, reciprocal, estimate);
  }
#endif
  return x / divisor;
}

template <class V>
JAXPOOL_INLINE inline V quotient(V x, double divisor) {
  const auto by = LaneOf<V>(divisor);
  const bool is_power_of_two = std::bit_cast<uint64_t>(divisor) << 12 == 0;
  if (!kAvoidsDividing<V> && is_power_of_two) return x * (1 / by);
  return quotient(x, splat<V>(by), splat<V>(1 / by));
}

}  // namespace jaxpool::cpu::JAXPOOL_ISA
