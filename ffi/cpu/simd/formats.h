// Element types as numbers. Each is stored as `Bits`, and `widen` turns a vector of them, one in
// the low bits of each `Word`, into `Number`s. `narrow` rounds back, to nearest and ties to even.
#pragma once

#include "common/dtype.h"
#include "cpu/simd/vector.h"

namespace jaxpool::cpu::JAXPOOL_ISA {

using Words = Vec<uint32_t>;
using Floats = Vec<float>;

template <class T>
struct Native {
  using Bits = Unsigned<sizeof(T)>;
  using Word = Bits;
  using Number = T;
  static JAXPOOL_INLINE Vec<T> widen(Vec<Word> bits) { return Vec<T>(bits); }
  static JAXPOOL_INLINE Vec<Word> narrow(Vec<T> numbers) { return Vec<Word>(numbers); }
};

template <class T>
struct Byte {
  using Bits = uint8_t;
  using Word = uint32_t;
  using Number = int32_t;
  static JAXPOOL_INLINE Vec<int32_t> widen(Words bits) {
    return std::is_signed_v<T> ? Vec<int32_t>(bits << 24) >> 24 : Vec<int32_t>(bits);
  }
  static JAXPOOL_INLINE Words narrow(Vec<int32_t> numbers) { return Words(numbers); }
};

// A float of 8 or 16 bits. Sums take twice as many at once as a vector holds floats: a *pair*, in
// whatever order of lanes is cheapest, or two *halves*, in the order of memory.
template <class Format, class Stored>
struct Short {
  using Bits = Stored;
  using Word = uint32_t;
  using Number = float;

  static JAXPOOL_INLINE void split_pair(Vec<uint16_t> lanes, Vec<int32_t> (&pair)[2]) {
    pair[0] = Vec<int32_t>(Words(lanes) & 0xffff), pair[1] = Vec<int32_t>(Words(lanes) >> 16);
  }
  static JAXPOOL_INLINE void widen_pair(Vec<uint16_t> bits, Floats (&pair)[2]) {
    pair[0] = Format::widen(Words(bits) & 0xffff), pair[1] = Format::widen(Words(bits) >> 16);
  }
  static JAXPOOL_INLINE Vec<uint16_t> narrow_pair(const Floats (&pair)[2]) {
    return Vec<uint16_t>(Format::narrow(pair[0]) | Format::narrow(pair[1]) << 16);
  }

  static JAXPOOL_INLINE void widen_halves(Vec<uint16_t> bits, Floats (&halves)[2]) {
    halves[0] = Format::widen(resize<uint32_t>(half<0>(bits)));
    halves[1] = Format::widen(resize<uint32_t>(half<1>(bits)));
  }
  static JAXPOOL_INLINE Vec<uint16_t> narrow_halves(const Floats (&halves)[2]) {
    return pack(Format::narrow(halves[0]), Format::narrow(halves[1]));
  }
};

struct BFloat16 : Short<BFloat16, uint16_t> {
  static JAXPOOL_INLINE Floats widen(Words bits) { return Floats(bits << 16); }
  static JAXPOOL_INLINE Words narrow(Floats numbers) { return rounded(numbers) >> 16; }

  static JAXPOOL_INLINE void widen_pair(Vec<uint16_t> bits, Floats (&pair)[2]) {
    pair[0] = Floats(Words(bits) << 16), pair[1] = Floats(Words(bits) & 0xffff0000);
  }
  static JAXPOOL_INLINE Vec<uint16_t> narrow_pair(const Floats (&pair)[2]) {
    return Vec<uint16_t>(narrow(pair[0]) | (rounded(pair[1]) & 0xffff0000));
  }

 private:
  // NaN needs no care: any that arithmetic on bfloat16 yields has a low half of zeros.
  static JAXPOOL_INLINE Words rounded(Floats numbers) {
    return Words(numbers) + 0x7fff + (Words(numbers) >> 16 & 1);
  }
};

// Without infinities, the one NaN is all ones, and overflow gives it.
template <class Stored, int kMantissa, bool kHasInfinity>
struct Minifloat : Short<Minifloat<Stored, kMantissa, kHasInfinity>, Stored> {
  using Ints = Vec<int32_t>;
  static constexpr int kSignBit = 8 * sizeof(Stored) - 1, kShift = 23 - kMantissa;
  static constexpr int kBias = (1 << (kSignBit - kMantissa - 1)) - 1, kRebias = (127 - kBias) << 23;
  static constexpr int kNan = (1 << kSignBit) - 1;
  static constexpr int kOverflow = kHasInfinity ? kNan >> kMantissa << kMantissa : kNan;
  // Its last place is worth the least subnormal, so adding to it rounds as this format does.
  static constexpr int kMagic = (127 + 24 - kBias - kMantissa) << 23;

  static JAXPOOL_INLINE Floats widen(Words bits) {
    const Ints size = Ints(bits & kNan), normal = (size << kShift) + kRebias;
    const Ints subnormal = Ints(Floats(size + kMagic) - Floats(splat<Ints>(kMagic)));
    const Ints finite = size < 1 << kMantissa ? subnormal : normal;
    return Floats(Words(size >= kOverflow ? normal | 0x7f800000 : finite) | bits >> kSignBit << 31);
  }

  static JAXPOOL_INLINE Words narrow(Floats numbers) {
    const Ints size = Ints(numbers) & 0x7fffffff;
    const Ints normal =
        (size - (kRebias - (1 << (kShift - 1)) + 1) + (size >> kShift & 1)) >> kShift;
    const Ints subnormal = Ints(Floats(size) + Floats(splat<Ints>(kMagic))) - kMagic;
    Ints code = size < kRebias + (1 << 23) ? subnormal : normal;
    code = code > kOverflow ? splat<Ints>(kOverflow) : code;
    code = size > 0x7f800000 ? splat<Ints>(kNan) : code;
    return Words(code) | Words(numbers) >> 31 << kSignBit;
  }
};

using Float8E4M3FN = Minifloat<uint8_t, 3, false>;
using Float8E5M2 = Minifloat<uint8_t, 2, true>;

#if defined(__AVX512F__) || (defined(__F16C__) && JAXPOOL_VECTOR_BYTES == 32) || \
    defined(__aarch64__)
struct Float16 : Short<Float16, uint16_t> {
  using Halves = Vec<uint16_t, kLanesOf<Floats>>;

  static JAXPOOL_INLINE Floats widen(Words bits) { return up(resize<uint16_t>(bits)); }
  static JAXPOOL_INLINE Words narrow(Floats numbers) { return resize<uint32_t>(down(numbers)); }

  static JAXPOOL_INLINE void split_pair(Vec<uint16_t> lanes, Vec<int32_t> (&pair)[2]) {
    pair[0] = Vec<int32_t>(resize<uint32_t>(half<0>(lanes)));
    pair[1] = Vec<int32_t>(resize<uint32_t>(half<1>(lanes)));
  }
  static JAXPOOL_INLINE void widen_pair(Vec<uint16_t> bits, Floats (&pair)[2]) {
    pair[0] = up(half<0>(bits)), pair[1] = up(half<1>(bits));
  }
  static JAXPOOL_INLINE Vec<uint16_t> narrow_pair(const Floats (&pair)[2]) {
    return concatenate(down(pair[0]), down(pair[1]));
  }

  static JAXPOOL_INLINE void widen_halves(Vec<uint16_t> bits, Floats (&halves)[2]) {
    widen_pair(bits, halves);
  }
  static JAXPOOL_INLINE Vec<uint16_t> narrow_halves(const Floats (&halves)[2]) {
    return narrow_pair(halves);
  }

 private:
#if defined(__AVX512F__)
  static JAXPOOL_INLINE Floats up(Halves h) { return _mm512_maskz_cvtph_ps(0xffff, __m256i(h)); }
  static JAXPOOL_INLINE Halves down(Floats f) {
    return Halves(_mm512_maskz_cvtps_ph(0xffff, f, 0));
  }
#elif defined(__F16C__)
  static JAXPOOL_INLINE Floats up(Halves h) { return _mm256_cvtph_ps(__m128i(h)); }
  static JAXPOOL_INLINE Halves down(Floats f) { return Halves(_mm256_cvtps_ph(f, 0)); }
#else
  static JAXPOOL_INLINE Floats up(Halves h) { return Floats(vcvt_f32_f16(float16x4_t(h))); }
  static JAXPOOL_INLINE Halves down(Floats f) { return Halves(vcvt_f16_f32(float32x4_t(f))); }
#endif
};
#else
using Float16 = Minifloat<uint16_t, 10, true>;
#endif

// These call `use` with the format of a dtype.
template <class Use>
decltype(auto) with_format_up_to_float32(DType dtype, Use use) {
  if (dtype == DType::kF32) return use(Native<float>{});
  if (dtype == DType::kBF16) return use(BFloat16{});
  if (dtype == DType::kF16) return use(Float16{});
  return dtype == DType::kF8E4M3FN ? use(Float8E4M3FN{}) : use(Float8E5M2{});
}

template <class Use>
decltype(auto) with_float_format(DType dtype, Use use) {
  return dtype == DType::kF64 ? use(Native<double>{}) : with_format_up_to_float32(dtype, use);
}

template <class Use>
decltype(auto) with_byte_format(DType dtype, Use use) {
  return dtype == DType::kI8 ? use(Byte<int8_t>{}) : use(Byte<uint8_t>{});
}

}  // namespace jaxpool::cpu::JAXPOOL_ISA
