// The maps of common/transforms.h, between arrays and sums in float64. A map is four functions on
// vectors, and one line of `map_kernel`.
#pragma once

#include "cpu/simd/powers.h"
#include "cpu/simd/transfers.h"

namespace jaxpool::cpu::JAXPOOL_ISA {

// An Lp norm, and its gradient.
class PowerMap {
 public:
  explicit PowerMap(double p) : power_(p), root_(1 / p), slope_(p - 1) {}

  JAXPOOL_INLINE Doubles term(Doubles x) const { return power_(magnitude(x)); }
  JAXPOOL_INLINE Doubles result(Doubles sum) const { return root_(sum); }

  // A norm of 0 passes nothing on, and one that is not finite passes NaN.
  JAXPOOL_INLINE Doubles gradient_term(Doubles dy, Doubles y) const {
    return y == 0 ? Doubles{} : is_finite(y) ? dy / slope_(y) : kNan;
  }

  // The sum at an element that is not finite is NaN, or 0 if it is masked or in no window.
  JAXPOOL_INLINE Doubles gradient(Doubles sum, Doubles x) const {
    const Doubles share = is_finite(x) ? (x < 0 ? -sum : sum) * slope_(magnitude(x)) : sum;
    return share == share ? share : kNan;  // rounding to bfloat16 would carry out of others
  }

 private:
  static constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  Power power_, root_, slope_;
};

// Each vector of float32 makes two of float64.
template <class Functions, class Format>
class MapKernels {
 public:
  template <bool kBackward>
  static void load(const Transfer& shared) {
    const Transfer transfer = shared;
    const Functions map(transfer.p);
    for_each_vector<kLanes>(transfer, [&](int64_t i, int64_t j, int64_t count) JAXPOOL_INLINE {
      const auto [low, high] = read(transfer.from, i, count);
      double* terms = static_cast<double*>(transfer.to) + j;
      if constexpr (kBackward) {
        const Pair y = read(transfer.primal, i, count);
        store_pair(terms, {map.gradient_term(low, y.low), map.gradient_term(high, y.high)}, count);
      } else {
        store_pair(terms, {map.term(low), map.term(high)}, count);
      }
    });
  }

  template <bool kBackward>
  static void store(const Transfer& shared) {
    const Transfer transfer = shared;
    const Functions map(transfer.p);
    for_each_vector<kLanes>(transfer, [&](int64_t i, int64_t j, int64_t count) JAXPOOL_INLINE {
      const auto [low, high] = load_pair(static_cast<const double*>(transfer.from) + i, count);
      if constexpr (kBackward) {
        const Pair x = read(transfer.primal, j, count);
        write(transfer.to, j, {map.gradient(low, x.low), map.gradient(high, x.high)}, count);
      } else {
        write(transfer.to, j, {map.result(low), map.result(high)}, count);
      }
    });
  }

 private:
  using Bits = typename Format::Bits;
  static constexpr int kLanes = kLanesOf<Floats>, kHalf = kLanes / 2;

  struct Pair {
    Doubles low, high;
  };

  static JAXPOOL_INLINE Pair read(const void* array, int64_t at, int64_t count) {
    const Bits* from = static_cast<const Bits*>(array) + at;
    fetch_ahead(from);
    const auto numbers =
        __builtin_convertvector(Format::widen(load_some<Words>(from, count)), Floats);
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

// `y` and its cotangent are float32, so only the kernels on the side of `x` go by the dtype.
template <class Functions>
TransferKernel map_kernel_of(DType dtype, bool is_backward, bool is_store) {
  using OfY = MapKernels<Functions, Native<float>>;
  if (is_backward != is_store)
    return is_store ? OfY::template store<false> : OfY::template load<true>;
  const auto load = []<class Format>(Format) -> TransferKernel {
    return MapKernels<Functions, Format>::template load<false>;
  };
  const auto store = []<class Format>(Format) -> TransferKernel {
    return MapKernels<Functions, Format>::template store<true>;
  };
  if (is_store) return with_format_up_to_float32(dtype, store);
  return is_float(dtype) ? with_format_up_to_float32(dtype, load) : with_byte_format(dtype, load);
}

inline TransferKernel map_kernel(Map map, DType dtype, bool is_backward, bool is_store) {
  switch (map) {
    case Map::kPower:
      return map_kernel_of<PowerMap>(dtype, is_backward, is_store);
    case Map::kNone:
    case Map::kCount:
      break;
  }
  return nullptr;
}

}  // namespace jaxpool::cpu::JAXPOOL_ISA
