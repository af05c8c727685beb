// Arrays of any dtype, read as doubles. Each has an allocation of exactly its size, for ASan.
#pragma once

#include <cmath>
#include <cstring>
#include <memory>
#include <random>
#include <vector>

#include "common/dtype.h"

namespace jaxpool::test {

using Random = std::mt19937_64;

inline int64_t between(Random& random, int64_t low, int64_t high) {
  return low + int64_t(random() % uint64_t(high - low + 1));
}
template <class T>
T one_of(Random& random, std::initializer_list<T> choices) {
  return choices.begin()[random() % choices.size()];
}

struct FloatLayout {
  int mantissa, exponent;
  bool has_infinity;
  int bias() const { return (1 << (exponent - 1)) - 1; }
};

inline FloatLayout layout_of(DType dtype) {
  constexpr FloatLayout kLayouts[] = {{52, 11, true}, {23, 8, true}, {7, 8, true},
                                      {10, 5, true},  {3, 4, false}, {2, 5, true}};
  return kLayouts[int(dtype)];
}

inline double decode(DType dtype, uint64_t bits) {
  if (dtype == DType::kI8) return int8_t(bits);
  if (dtype == DType::kI16) return int16_t(bits);
  if (dtype == DType::kI32) return int32_t(bits);
  if (!is_float(dtype)) return double(bits);
  const FloatLayout layout = layout_of(dtype);
  const uint64_t one = uint64_t{1} << layout.mantissa, fraction = bits % one;
  const int top = (1 << layout.exponent) - 1, exponent = int(bits >> layout.mantissa) & top;
  double size = std::ldexp(double(exponent ? one + fraction : 2 * fraction),
                           exponent - layout.bias() - layout.mantissa);
  if (exponent == top && layout.has_infinity) size = fraction ? NAN : INFINITY;
  if (exponent == top && fraction == one - 1) size = NAN;
  return bits >> (layout.mantissa + layout.exponent) & 1 ? -size : size;
}

// To the nearest value of a float dtype that has infinities.
inline double rounded(double x, DType dtype) {
  if (x == 0 || !std::isfinite(x)) return x;
  const FloatLayout layout = layout_of(dtype);
  const int last_place = std::max(std::ilogb(x), 1 - layout.bias()) - layout.mantissa;
  const double near = std::ldexp(std::nearbyint(std::ldexp(x, -last_place)), last_place);
  return std::abs(near) < std::ldexp(2, layout.bias()) ? near : x * INFINITY;
}

// Whether `found` is `exact`, added up in float or double from terms of that total `magnitude`, and
// then rounded to the dtype once. With no magnitude, it must be equal.
inline bool is_rounded_sum(double found, double exact, double magnitude, DType dtype) {
  if (found == exact || (std::isnan(found) && std::isnan(exact))) return true;
  if (magnitude == 0 || !is_float(dtype) || !std::isfinite(exact)) return false;
  const FloatLayout layout = layout_of(dtype);
  const double slack = magnitude * (dtype == DType::kF64 ? 1e-14 : 4e-6);
  const double largest = layout.has_infinity ? std::ldexp(1.75, layout.bias()) : 448;
  if (!std::isfinite(found)) return std::abs(exact) + slack > largest;
  const double scale = std::fmax(std::abs(exact), std::ldexp(1, 1 - layout.bias()));
  return std::abs(found - exact) <=
         slack +
             std::ldexp(scale, size_of(dtype) < 4 ? -layout.mantissa - 1 : -layout.mantissa + 4);
}

class Array {
 public:
  // `skew` elements before the data take its alignment away.
  Array(DType dtype, int64_t size, int skew = 0)
      : dtype(dtype),
        size(size),
        bytes_(size_of(dtype)),
        memory_(static_cast<char*>(::operator new((size + skew) * bytes_, kAlignment))),
        data_(memory_.get() + skew * bytes_) {}

  void* data() const { return data_; }
  uint64_t bits(int64_t i) const {
    uint64_t bits = 0;
    std::memcpy(&bits, data_ + i * bytes_, bytes_);
    return bits;
  }
  void set_bits(int64_t i, uint64_t bits) { std::memcpy(data_ + i * bytes_, &bits, bytes_); }
  double operator[](int64_t i) const { return decode(dtype, bits(i)); }

  void poison(int byte) { std::memset(data_, byte, size * bytes_); }
  std::vector<char> copy() const { return {data_, data_ + size * bytes_}; }

  const DType dtype;
  const int64_t size;

 private:
  static constexpr std::align_val_t kAlignment{256};
  struct Release {
    void operator()(char* memory) const { ::operator delete(memory, kAlignment); }
  };
  const int bytes_;
  std::unique_ptr<char, Release> memory_;
  char* data_;
};

// Ordinary numbers, or few enough of them that they tie, with none, some or many odd ones.
inline void fill(Array& array, Random& random, bool is_summed) {
  const uint64_t oddity = one_of<uint64_t>(random, {UINT64_MAX, 300, 8, 1});
  const bool ties = random() % 2;
  const int width = 8 * size_of(array.dtype);
  const uint64_t sign = uint64_t{1} << (width - 1);
  const int64_t only_odd = oddity == 1 ? between(random, 0, 2) : -1;
  for (int64_t i = 0; i < array.size; ++i) {
    const uint64_t draw = random();
    const bool is_odd = random() % oddity == 0;
    if (!is_float(array.dtype)) {
      array.set_bits(i, is_odd ? (only_odd ? sign : 0) - draw % 2 : ties ? draw % 5 - 2 : draw);
      continue;
    }
    const FloatLayout layout = layout_of(array.dtype);
    const uint64_t one = uint64_t{1} << layout.mantissa;
    const uint64_t extreme = layout.has_infinity ? sign - one : sign - 2;
    uint64_t bits =
        (layout.bias() - 2 + draw % 3) * one + (ties ? 0 : draw / 4 % one) + (draw & sign);
    if (is_odd) {
      const uint64_t nan = layout.has_infinity ? extreme + 1 + draw % (one - 1) : sign - 1;
      const uint64_t odd[] = {draw & sign,         extreme | sign,           extreme,
                              nan | (draw & sign), draw % 4 | (draw & sign), is_summed ? 0 : draw};
      bits = odd[only_odd >= 0 ? only_odd : random() % std::size(odd)];
    }
    array.set_bits(i, bits);
  }
}

}  // namespace jaxpool::test
