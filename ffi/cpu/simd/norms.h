// The kernels of norm_kernels.h. Each vector of float32 makes two of float64.
#pragma once

#include "cpu/norm_kernels.h"
#include "cpu/simd/masked_sums.h"
#include "cpu/simd/powers.h"

namespace jaxpool::cpu::JAXPOOL_ISA {

template <class Format>
class Norms {
 public:
  static void powers(const void* x, double* terms, int64_t length, double p) {
    const Power power(p);
    for_each_vector<kLanes>(length, [&](int64_t i, int64_t count) JAXPOOL_INLINE {
      const auto [low, high] = read(x, i, count);
      store_pair(terms + i, {power(magnitude(low)), power(magnitude(high))}, count);
    });
  }

  static void roots(const double* sums, float* y, int64_t length, double p) {
    const Power root(1 / p);
    for_each_vector<kLanes>(length, [&](int64_t i, int64_t count) JAXPOOL_INLINE {
      const auto [low, high] = load_pair(sums + i, count);
      write(y, i, {root(low), root(high)}, count);
    });
  }

  // A norm of 0 passes nothing on, and one that is not finite passes NaN.
  static void weights(const float* dy, const float* y, double* terms, int64_t length, double p) {
    const Power power(p - 1);
    const auto weight = [&](Doubles cotangent, Doubles norm) JAXPOOL_INLINE {
      return norm == 0 ? Doubles{} : is_finite(norm) ? cotangent / power(norm) : kNan;
    };
    for_each_vector<kLanes>(length, [&](int64_t i, int64_t count) JAXPOOL_INLINE {
      const Pair cotangents = read(dy, i, count), norms = read(y, i, count);
      store_pair(terms + i,
                 {weight(cotangents.low, norms.low), weight(cotangents.high, norms.high)}, count);
    });
  }

  // The sum at an element that is not finite is NaN, or 0 if it is in no window.
  static void slopes(const double* sums, const void* x, void* dx, int64_t length, double p) {
    const Power power(p - 1);
    const auto gradient = [&](Doubles sum, Doubles element) JAXPOOL_INLINE {
      const Doubles product = (element < 0 ? -sum : sum) * power(magnitude(element));
      const Doubles share = is_finite(element) ? product : sum;
      return share == share ? share : kNan;  // rounding to bfloat16 would carry out of others
    };
    for_each_vector<kLanes>(length, [&](int64_t i, int64_t count) JAXPOOL_INLINE {
      const Pair totals = load_pair(sums + i, count), elements = read(x, i, count);
      write(dx, i, {gradient(totals.low, elements.low), gradient(totals.high, elements.high)},
            count);
    });
  }

 private:
  using Bits = typename Format::Bits;
  static constexpr int kLanes = kLanesOf<Floats>, kHalf = kLanes / 2;
  static constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

  struct Pair {
    Doubles low, high;
  };

  static JAXPOOL_INLINE Pair read(const void* array, int64_t at, int64_t count) {
    const Bits* from = static_cast<const Bits*>(array) + at;
    fetch_ahead(from);
    const Floats numbers = Format::widen(load_some<Words>(from, count));
    return {to_doubles(half<0>(numbers)), to_doubles(half<1>(numbers))};
  }

  static JAXPOOL_INLINE void write(void* array, int64_t at, Pair pair, int64_t count) {
    Bits* to = static_cast<Bits*>(array) + at;
    fetch_ahead(to);
    const Floats numbers = concatenate(__builtin_convertvector(pair.low, Vec<float, kHalf>),
                                       __builtin_convertvector(pair.high, Vec<float, kHalf>));
    store_some(to, Format::narrow(numbers), count);
  }

  static JAXPOOL_INLINE Pair load_pair(const double* from, int64_t count) {
    const auto* words = reinterpret_cast<const uint64_t*>(from);
    return {
        Doubles(load_some<DoubleBits>(words, count)),
        count > kHalf ? Doubles(load_some<DoubleBits>(words + kHalf, count - kHalf)) : Doubles{}};
  }

  static JAXPOOL_INLINE void store_pair(double* to, Pair pair, int64_t count) {
    auto* words = reinterpret_cast<uint64_t*>(to);
    store_some(words, DoubleBits(pair.low), count);
    if (count > kHalf) store_some(words + kHalf, DoubleBits(pair.high), count - kHalf);
  }
};

template <class Format>
inline constexpr NormKernels kNormKernels = {Norms<Format>::powers, Norms<Native<float>>::roots,
                                             Norms<Native<float>>::weights, Norms<Format>::slopes};

}  // namespace jaxpool::cpu::JAXPOOL_ISA
