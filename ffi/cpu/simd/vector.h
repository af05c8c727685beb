// The compiler's vector types, and the few operations that it does not spell well by itself.
//
// Everything under simd/ lives in the namespace JAXPOOL_ISA, so that the linker cannot mix the
// copies that are compiled for different instruction sets. A std:: function is outside it, and
// must not be given a vector.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <tuple>
#include <type_traits>
#include <utility>

#include "cpu/runtime/caching.h"

#ifdef __SSE4_1__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define JAXPOOL_INLINE __attribute__((always_inline))
#define JAXPOOL_UNROLL _Pragma("GCC unroll 32")
#define JAXPOOL_FOR(i, count) JAXPOOL_UNROLL for (int i = 0; i < (count); ++i)

namespace jaxpool::cpu::JAXPOOL_ISA {

inline constexpr int kVectorBytes = JAXPOOL_VECTOR_BYTES;

template <class T, int N>
struct VectorOf {
  typedef T Type __attribute__((vector_size(sizeof(T) * N)));
};
template <class T, int N = kVectorBytes / sizeof(T)>
using Vec = typename VectorOf<T, N>::Type;

template <class V>
using LaneOf = std::remove_cvref_t<decltype(std::declval<V>()[0])>;
template <class V>
inline constexpr int kLanesOf = sizeof(V) / sizeof(LaneOf<V>);

template <size_t bytes>
using Unsigned = std::tuple_element_t<std::countr_zero(bytes),
                                      std::tuple<uint8_t, uint16_t, uint32_t, uint64_t>>;

// `x - 0` is `x` for every float, -0 included.
template <class V>
JAXPOOL_INLINE inline V splat(LaneOf<V> x) {
  return x - V{};
}

template <class V>
JAXPOOL_INLINE inline V load(const void* address) {
  V vector;
  memcpy(&vector, address, sizeof vector);
  return vector;
}

template <class V>
JAXPOOL_INLINE inline void store(void* address, V vector) {
  memcpy(address, &vector, sizeof vector);
}

// The same vector, held in a register. GCC would compute it again for each use under a mask.
template <class V>
JAXPOOL_INLINE inline V computed_once(V v) {
#ifdef __AVX512F__
  asm("" : "+v"(v));
#endif
  return v;
}

template <int kWhich, class V>
JAXPOOL_INLINE inline Vec<LaneOf<V>, kLanesOf<V> / 2> half(V v) {
#ifdef __AVX2__
  // GCC would cross the halves with a shuffle, even for a vector that it has just loaded.
  if constexpr (sizeof(V) == 32 && kWhich == 1) {
    return Vec<LaneOf<V>, kLanesOf<V> / 2>(_mm256_extracti128_si256(__m256i(v), 1));
  }
#endif
  return [&]<size_t... i>(std::index_sequence<i...>) JAXPOOL_INLINE {
    return __builtin_shufflevector(v, v, (kWhich * sizeof...(i) + i)...);
  }(std::make_index_sequence<kLanesOf<V> / 2>());
}

// `total + term` in the lanes that a comparison has chosen. Without masks, a blend costs more.
template <class Chosen, class V>
JAXPOOL_INLINE inline V add_where(Chosen chosen, V total, V term) {
  return sizeof(V) == 64 ? (chosen ? total + term : total) : total + (chosen ? term : V{});
}

// Adds `recent` to `total`, and returns what rounding left out (Dekker's Fast2Sum). An infinite sum
// leaves nothing out.
template <class V>
JAXPOOL_INLINE inline V add_with_error(V& total, V recent) {
  const V sum = total + recent, error = recent - (sum - total);
  total = sum;
  return error - error == 0 ? error : V{};
}

// All lanes merged, in no particular order, into every lane.
template <class V, class Merge, int kApart = kLanesOf<V> / 2>
JAXPOOL_INLINE inline V all_merged(V v, Merge merge) {
  const V merged = [&]<size_t... i>(std::index_sequence<i...>) JAXPOOL_INLINE {
    return merge(v, __builtin_shufflevector(v, v, (i ^ kApart)...));
  }(std::make_index_sequence<kLanesOf<V>>());
  if constexpr (kApart > 1) return all_merged<V, Merge, kApart / 2>(merged, merge);
  return merged;
}

template <class V>
JAXPOOL_INLINE inline Vec<LaneOf<V>, 2 * kLanesOf<V>> concatenate(V low, V high) {
  using Result = Vec<LaneOf<V>, 2 * kLanesOf<V>>;
  // GCC would load the high half into a register first, or take a permutation of three steps.
#ifdef __AVX512F__
  if constexpr (sizeof(V) == 32) {
    const __m512i wide = _mm512_castsi256_si512(__m256i(low));
    return Result(_mm512_maskz_inserti64x4(0xff, wide, __m256i(high), 1));
  }
#endif
#ifdef __AVX2__
  if constexpr (sizeof(V) == 16) return Result(_mm256_set_m128i(__m128i(high), __m128i(low)));
#endif
  return [&]<size_t... i>(std::index_sequence<i...>) JAXPOOL_INLINE {
    return Result(__builtin_shufflevector(low, high, i...));
  }(std::make_index_sequence<2 * kLanesOf<V>>());
}

// The low bytes of a value in a register of another size. Any further bytes are 0.
template <class To, class From>
JAXPOOL_INLINE inline To low_bytes(From from) {
  if constexpr (sizeof(From) < sizeof(To)) {
    return To(Vec<Unsigned<sizeof(From)>, sizeof(To) / sizeof(From)>{Unsigned<sizeof(From)>(from)});
  } else {
    return load<To>(&from);
  }
}

// Unsigned lanes in another width. Narrowing keeps their low bits.
template <class To, class V>
JAXPOOL_INLINE inline Vec<To, kLanesOf<V>> resize(V v) {
  using Result = Vec<To, kLanesOf<V>>;
  constexpr size_t from = sizeof(LaneOf<V>), to = sizeof(To);
  // GCC converts in halves, or lane by lane, where x86 has one instruction.
  [[maybe_unused]] constexpr auto is = [](size_t a, size_t b, size_t bytes) {
    return from == a && to == b && (to > from ? sizeof(Result) : sizeof(V)) == bytes;
  };
#ifdef __AVX512BW__
  if constexpr (is(1, 2, 64)) return Result(_mm512_cvtepu8_epi16(__m256i(v)));
  if constexpr (is(1, 4, 64)) return Result(_mm512_maskz_cvtepu8_epi32(0xffff, __m128i(v)));
  if constexpr (is(2, 4, 64)) return Result(_mm512_maskz_cvtepu16_epi32(0xffff, __m256i(v)));
  if constexpr (is(2, 1, 64)) return Result(_mm512_maskz_cvtepi16_epi8(~0u, __m512i(v)));
  if constexpr (is(4, 1, 64)) return Result(_mm512_maskz_cvtepi32_epi8(0xffff, __m512i(v)));
  if constexpr (is(4, 2, 64)) return Result(_mm512_maskz_cvtepi32_epi16(0xffff, __m512i(v)));
#endif
#ifdef __AVX2__
  if constexpr (is(1, 2, 32)) return Result(_mm256_cvtepu8_epi16(__m128i(v)));
  if constexpr (is(1, 4, 32)) return Result(_mm256_cvtepu8_epi32(low_bytes<__m128i>(v)));
  if constexpr (is(2, 4, 32)) return Result(_mm256_cvtepu16_epi32(__m128i(v)));
  if constexpr (is(2, 1, 32) || is(4, 1, 32) || is(4, 2, 32)) {
    const auto kept = __m256i(v & To(-1));
    const __m128i low = _mm256_castsi256_si128(kept), high = _mm256_extracti128_si256(kept, 1);
    const __m128i packed = from == 2 ? _mm_packus_epi16(low, high) : _mm_packus_epi32(low, high);
    return low_bytes<Result>(from == 2 * to ? packed : _mm_packus_epi16(packed, packed));
  }
#endif
#ifdef __SSE4_1__
  if constexpr (is(1, 2, 16)) return Result(_mm_cvtepu8_epi16(low_bytes<__m128i>(v)));
  if constexpr (is(1, 4, 16)) return Result(_mm_cvtepu8_epi32(low_bytes<__m128i>(v)));
  if constexpr (is(2, 4, 16)) return Result(_mm_cvtepu16_epi32(low_bytes<__m128i>(v)));
  if constexpr (is(4, 1, 16)) {
    return low_bytes<Result>(_mm_shuffle_epi8(__m128i(v), _mm_set1_epi32(0x0c080400)));
  }
#endif
  return __builtin_convertvector(v, Result);
}

// GCC would convert in halves.
JAXPOOL_INLINE inline Vec<double> to_doubles(Vec<float, kLanesOf<Vec<double>>> v) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtps_pd(0xff, v);
#elif defined(__AVX2__) && JAXPOOL_VECTOR_BYTES == 32
  return _mm256_cvtps_pd(v);
#else
  return __builtin_convertvector(v, Vec<double>);
#endif
}

template <class V>
JAXPOOL_INLINE inline V square_root(V v) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm512_maskz_sqrt_ps(0xffff, v);
  if constexpr (std::is_same_v<V, Vec<double>>) return _mm512_maskz_sqrt_pd(0xff, v);
#elif defined(__AVX2__) && JAXPOOL_VECTOR_BYTES == 32
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm256_sqrt_ps(v);
  if constexpr (std::is_same_v<V, Vec<double>>) return _mm256_sqrt_pd(v);
#endif
  for (int lane = 0; lane < kLanesOf<V>; ++lane) {
    v[lane] = sizeof v[lane] == 4 ? __builtin_sqrtf(v[lane]) : __builtin_sqrt(v[lane]);
  }
  return v;
}

// a * b + c, rounded once where the processor can, which is what XLA makes of it too.
template <class V>
JAXPOOL_INLINE inline V multiply_add(V a, V b, V c) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm512_fmadd_ps(a, b, c);
  if constexpr (std::is_same_v<V, Vec<double>>) return _mm512_fmadd_pd(a, b, c);
#elif defined(__FMA__) && JAXPOOL_VECTOR_BYTES == 32
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm256_fmadd_ps(a, b, c);
  if constexpr (std::is_same_v<V, Vec<double>>) return _mm256_fmadd_pd(a, b, c);
#elif defined(__aarch64__)
  if constexpr (std::is_same_v<V, Vec<float>>) return vfmaq_f32(c, a, b);
#endif
  return a * b + c;
}

// Two vectors of lanes that all fit 16 bits, as one.
template <class V>
JAXPOOL_INLINE inline Vec<uint16_t, 2 * kLanesOf<V>> pack(V low, V high) {
  using Result = Vec<uint16_t, 2 * kLanesOf<V>>;
#ifdef __AVX512BW__
  if constexpr (sizeof(V) == 64) {
    const auto mixed = Vec<uint64_t>(_mm512_packus_epi32(__m512i(low), __m512i(high)));
    return Result(__builtin_shufflevector(mixed, mixed, 0, 2, 4, 6, 1, 3, 5, 7));
  }
#endif
#ifdef __AVX2__
  if constexpr (sizeof(V) == 32) {
    return Result(_mm256_permute4x64_epi64(_mm256_packus_epi32(__m256i(low), __m256i(high)), 0xd8));
  }
#endif
#ifdef __SSE4_1__
  if constexpr (sizeof(V) == 16) return Result(_mm_packus_epi32(__m128i(low), __m128i(high)));
#endif
  return Result(concatenate(resize<uint16_t>(low), resize<uint16_t>(high)));
}

// A vector V from and to narrower unsigned elements.
template <class V, class Element>
JAXPOOL_INLINE inline V load_as(const Element* address) {
  return resize<LaneOf<V>>(load<Vec<Element, kLanesOf<V>>>(address));
}

template <class Element, class V>
JAXPOOL_INLINE inline void store_as(Element* address, V vector, Caching caching = Caching::kKeep) {
  constexpr bool kIsWhole = sizeof(V) == kVectorBytes && sizeof(LaneOf<V>) == sizeof(Element);
  if (kIsWhole && caching == Caching::kBypass && uintptr_t(address) % sizeof(V) == 0) {
#ifdef __AVX512F__
    if constexpr (sizeof(V) == 64)
      return _mm512_stream_si512(reinterpret_cast<__m512i*>(address), __m512i(vector));
#endif
#ifdef __AVX2__
    if constexpr (sizeof(V) == 32)
      return _mm256_stream_si256(reinterpret_cast<__m256i*>(address), __m256i(vector));
#endif
  }
  store(address, resize<Element>(vector));
}

// The first `bytes` of a vector, which are fewer than all. Nothing after them is touched.
template <class V>
JAXPOOL_INLINE inline V load_first(const void* address, int64_t bytes) {
#ifdef __AVX512BW__
  const uint64_t mask = (uint64_t{1} << bytes) - 1;
  if constexpr (sizeof(V) == 64) return V(_mm512_maskz_loadu_epi8(mask, address));
  if constexpr (sizeof(V) == 32) return V(_mm256_maskz_loadu_epi8(__mmask32(mask), address));
  if constexpr (sizeof(V) == 16) return V(_mm_maskz_loadu_epi8(__mmask16(mask), address));
#endif
  char padded[sizeof(V)] = {};
  memcpy(padded, address, size_t(bytes));
  return load<V>(padded);
}

template <class V>
JAXPOOL_INLINE inline void store_first(void* address, V v, int64_t bytes) {
#ifdef __AVX512BW__
  const uint64_t mask = (uint64_t{1} << bytes) - 1;
  if constexpr (sizeof(V) == 64) return _mm512_mask_storeu_epi8(address, mask, __m512i(v));
  if constexpr (sizeof(V) == 32)
    return _mm256_mask_storeu_epi8(address, __mmask32(mask), __m256i(v));
  if constexpr (sizeof(V) == 16) return _mm_mask_storeu_epi8(address, __mmask16(mask), __m128i(v));
#endif
  char whole[sizeof(V)];
  store(whole, v);
  memcpy(address, whole, size_t(bytes));
}

// `load_as` and `store_as` for the end of a run, where only `count` elements may be left.
template <class V, class Element>
JAXPOOL_INLINE inline V load_some(const Element* address, int64_t count) {
  if (count >= kLanesOf<V>) [[likely]] {
    return load_as<V>(address);
  }
  return resize<LaneOf<V>>(load_first<Vec<Element, kLanesOf<V>>>(address, count * sizeof(Element)));
}

template <class Element, class V>
JAXPOOL_INLINE inline void store_some(Element* address, V vector, int64_t count,
                                      Caching caching = Caching::kKeep) {
  if (count >= kLanesOf<V>) [[likely]] {
    return store_as(address, vector, caching);
  }
  store_first(address, resize<Element>(vector), count * sizeof(Element));
}

// Moves the 32-bit lanes that a comparison has chosen to the front. The rest is left undefined.
class Compressor {
 public:
  using Lanes = Vec<uint32_t>;

#if defined(__AVX512DQ__)
  explicit Compressor(Vec<int32_t> chosen) : mask_(_mm512_movepi32_mask(__m512i(chosen))) {}
  JAXPOOL_INLINE Lanes of(Lanes v) const {
    return Lanes(_mm512_mask_compress_epi32(__m512i(v), __mmask16(mask_), __m512i(v)));
  }
#elif defined(__AVX2__) && JAXPOOL_VECTOR_BYTES == 32
  explicit Compressor(Vec<int32_t> chosen) : mask_(_mm256_movemask_ps(__m256(chosen))) {}
  JAXPOOL_INLINE Lanes of(Lanes v) const {
    static constexpr struct Orders {
      constexpr Orders() {
        for (int mask = 0; mask < 256; ++mask) {
          for (int lane = 0, to = 0; lane < 8; ++lane) {
            if (mask >> lane & 1) lanes[mask][to++] = uint8_t(lane);
          }
        }
      }
      uint8_t lanes[256][8] = {};
    } kOrders;
    const Lanes order = load_as<Lanes>(kOrders.lanes[mask_]);
    return Lanes(_mm256_permutevar8x32_epi32(__m256i(v), __m256i(order)));
  }
#else
  explicit Compressor(Vec<int32_t> chosen) : mask_(0) {
    JAXPOOL_FOR(lane, kLanesOf<Lanes>) mask_ |= chosen[lane] & 1 << lane;
  }
  JAXPOOL_INLINE Lanes of(Lanes v) const {
    uint32_t lanes[kLanesOf<Lanes>] = {};
    JAXPOOL_UNROLL
    for (int lane = 0, to = 0; lane < kLanesOf<Lanes>; ++lane) {
      lanes[to] = v[lane], to += mask_ >> lane & 1;
    }
    return load<Lanes>(lanes);
  }
#endif

  JAXPOOL_INLINE int count() const { return __builtin_popcount(mask_); }

 private:
  unsigned mask_;
};

// Calls `use` with a pointer to offsets of `bytes` bytes. Types wider than kWidest are left out.
template <size_t kWidest = 4, class Use>
JAXPOOL_INLINE inline void visit_offsets(const void* offsets, int bytes, Use use) {
  void* data = const_cast<void*>(offsets);
  if (bytes == 1) [[likely]] {
    use(static_cast<uint8_t*>(data));
  } else if (kWidest == 2 || bytes == 2) {
    use(static_cast<uint16_t*>(data));
  } else if constexpr (kWidest > 2) {
    use(static_cast<uint32_t*>(data));
  }
}

}  // namespace jaxpool::cpu::JAXPOOL_ISA
