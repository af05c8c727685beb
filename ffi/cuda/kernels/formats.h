// Element types. Each is stored as `Bits` and computed on as `Wide`, which holds it exactly.
//
// `kLowest` loses to every other value. An exclusive or with `kFlip` reverses the order and undoes
// itself, so that one kernel finds both maxima and minima. Types with a `Pair` compare two at once.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <limits>
#include <type_traits>

#include "cuda/kernels/portable.h"
#include "cuda/plan/shapes.h"

namespace jaxpool::gpu {

// NaN beats every number, and nothing beats NaN.
template <class Wide>
JAXPOOL_DEVICE bool beats(Wide a, Wide b) {
  return !(a <= b) & (b == b);
}

// The same for two 16-bit values at once: all ones in each half of `a` that beats its half of `b`.
template <class Pair>
JAXPOOL_DEVICE uint32_t beats_mask(Pair a, Pair b) {
  return __hgtu2_mask(a, b) & __heq2_mask(b, b);
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
// Older cards cannot compare bfloat16, and CUDA 12.0 does not emulate it.
JAXPOOL_DEVICE uint32_t beats_mask(__nv_bfloat162 a, __nv_bfloat162 b) {
  const uint32_t x = bit_cast<uint32_t>(a), y = bit_cast<uint32_t>(b), high = 0xffff0000;
  return (beats(bit_cast<float>(x << 16), bit_cast<float>(y << 16)) ? ~high : 0) |
         (beats(bit_cast<float>(x & high), bit_cast<float>(y & high)) ? high : 0);
}
#elif defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 900
// These cards cannot compare bfloat16 either, but they have its maximum. `a` wins if it changes the
// bits of that. Adding 0 first leaves `b` with the one zero and the one NaN that a maximum returns.
JAXPOOL_DEVICE uint32_t beats_mask(__nv_bfloat162 a, __nv_bfloat162 b) {
  const auto plain = __hfma2(b, bit_cast<__nv_bfloat162>(0x3f803f80), bit_cast<__nv_bfloat162>(0));
  const uint32_t changed = bit_cast<uint32_t>(__hmax2_nan(a, plain)) ^ bit_cast<uint32_t>(plain);
  // As float16, a half that has only its sign set equals 0. The shift gives it another bit.
  return __hneu2_mask(bit_cast<__half2>(changed | changed >> 1), bit_cast<__half2>(0));
}
#endif

struct F64 {
  static constexpr DType kDType = DType::kF64;
  using Bits = uint64_t;
  using Wide = double;
  static constexpr Bits kLowest = Bits{0xfff} << 52, kFlip = Bits{1} << 63;
  static JAXPOOL_DEVICE Wide widen(Bits bits) { return bit_cast<Wide>(bits); }
  static JAXPOOL_DEVICE Bits narrow(Wide value) { return bit_cast<Bits>(value); }
};

struct F32 {
  static constexpr DType kDType = DType::kF32;
  using Bits = uint32_t;
  using Wide = float;
  static constexpr Bits kLowest = 0xff800000, kFlip = 0x80000000;
  static JAXPOOL_DEVICE Wide widen(Bits bits) { return bit_cast<Wide>(bits); }
  static JAXPOOL_DEVICE Bits narrow(Wide value) { return bit_cast<Bits>(value); }
};

struct BF16 {
  static constexpr DType kDType = DType::kBF16;
  using Bits = uint16_t;
  using Wide = float;
  using Pair = __nv_bfloat162;
  static constexpr Bits kLowest = 0xff80, kFlip = 0x8000;
  static JAXPOOL_DEVICE Wide widen(Bits bits) { return bit_cast<Wide>(uint32_t{bits} << 16); }
  static JAXPOOL_DEVICE Bits narrow(Wide value) { return bit_cast<Bits>(__float2bfloat16(value)); }
  static JAXPOOL_DEVICE Pair narrow(Wide a, Wide b) { return __floats2bfloat162_rn(a, b); }
};

struct F16 {
  static constexpr DType kDType = DType::kF16;
  using Bits = uint16_t;
  using Wide = float;
  using Pair = __half2;
  static constexpr Bits kLowest = 0xfc00, kFlip = 0x8000;
  static JAXPOOL_DEVICE Wide widen(Bits bits) { return __half2float(bit_cast<__half>(bits)); }
  static JAXPOOL_DEVICE Bits narrow(Wide value) { return bit_cast<Bits>(__float2half(value)); }
  static JAXPOOL_DEVICE Pair narrow(Wide a, Wide b) { return __floats2half2_rn(a, b); }
};

template <__nv_fp8_interpretation_t kKind>
struct F8 {
  static constexpr DType kDType = kKind == __NV_E4M3 ? DType::kF8E4M3FN : DType::kF8E5M2;
  using Bits = uint8_t;
  using Wide = float;
  static constexpr Bits kLowest = kKind == __NV_E4M3 ? 0xfe : 0xfc, kFlip = 0x80;
  static JAXPOOL_DEVICE Wide widen(Bits bits) {
    return F16::widen(__nv_cvt_fp8_to_halfraw(bits, kKind).x);
  }
  static JAXPOOL_DEVICE Bits narrow(Wide value) {
    return __nv_cvt_float_to_fp8(value, __NV_NOSAT, kKind);
  }
};
struct F8E4M3FN : F8<__NV_E4M3> {};
struct F8E5M2 : F8<__NV_E5M2> {};

template <class T, DType dtype>
struct Integer {
  static constexpr DType kDType = dtype;
  using Bits = std::make_unsigned_t<T>;
  using Wide = int32_t;
  static constexpr Bits kLowest = Bits(std::numeric_limits<T>::min()), kFlip = Bits(-1);
  static JAXPOOL_DEVICE Wide widen(Bits bits) { return T(bits); }
  static JAXPOOL_DEVICE Bits narrow(Wide value) { return Bits(value); }
};
struct I8 : Integer<int8_t, DType::kI8> {};
struct U8 : Integer<uint8_t, DType::kU8> {};
struct I32 : Integer<int32_t, DType::kI32> {};

template <class T>
concept Floating = std::is_floating_point_v<typename T::Wide>;

template <class T>
concept Pairable = requires { typename T::Pair; };

template <class T>
concept Tuned = kTunedDTypes.contains(T::kDType);

template <class T>
inline constexpr int kFullLanes = full_lanes(T::kDType);

}  // namespace jaxpool::gpu
