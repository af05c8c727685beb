// The elements that a thread works on at once, and how they move between memory and registers.
#pragma once

#include <bit>
#include <tuple>
#include <type_traits>

#include "cuda/kernels/formats.h"

namespace jaxpool::gpu {

// The type that moves this many bytes in one instruction.
template <size_t kBytes>
using AccessOf = std::tuple_element_t<std::countr_zero(kBytes),
                                      std::tuple<uint8_t, uint16_t, uint32_t, uint2, uint4>>;

// Narrow lanes share 32-bit words, as they do in registers. Lane numbers must be constants once
// loops are unrolled, or the pack lands in local memory.
template <class Bits, int N>
struct Pack {
  using Word = std::conditional_t<(sizeof(Bits) < 4 && sizeof(Bits) * N >= 4), uint32_t, Bits>;
  static constexpr int kPerWord = sizeof(Word) / sizeof(Bits), kWords = N / kPerWord;

  Word words[kWords];

  JAXPOOL_DEVICE Bits operator[](int lane) const {
    return Bits(words[lane / kPerWord] >> shift(lane));
  }

  // One instruction, where taking the lane out and comparing it would be two.
  JAXPOOL_DEVICE bool is_zero(int lane) const {
    return (words[lane / kPerWord] & Word(Word(Bits(-1)) << shift(lane))) == 0;
  }

  template <class LaneOf>
  static JAXPOOL_DEVICE Pack of(LaneOf lane_of) {
    Pack pack{};
    JAXPOOL_UNROLL
    for (int lane = 0; lane < N; ++lane) {
      pack.words[lane / kPerWord] |= Word(Bits(lane_of(lane))) << shift(lane);
    }
    return pack;
  }
  static JAXPOOL_DEVICE Pack filled(Bits bits) {
    return of([=](int) { return bits; });
  }

  template <class Other>
  JAXPOOL_DEVICE Pack<Other, N> as() const {
    if constexpr (std::is_same_v<Other, Bits>) {
      return *this;
    } else {
      return Pack<Other, N>::of([&](int lane) { return (*this)[lane]; });
    }
  }

  JAXPOOL_DEVICE Pack operator^(Bits mask) const {
    Pack pack = filled(mask);
    JAXPOOL_UNROLL
    for (int i = 0; i < kWords; ++i) pack.words[i] ^= words[i];
    return pack;
  }

 private:
  static JAXPOOL_DEVICE int shift(int lane) { return lane % kPerWord * 8 * sizeof(Bits); }
};

// `address` must be a multiple of the pack's size, here and in `store`.
template <int N, class Bits>
JAXPOOL_DEVICE Pack<Bits, N> load(const Bits* address) {
  using Access = AccessOf<sizeof(Bits) * N>;
  return bit_cast<Pack<Bits, N>>(read_only(reinterpret_cast<const Access*>(address)));
}

template <int N, class Bits>
JAXPOOL_DEVICE Pack<Bits, N> load_or(Bits fill, bool exists, const Bits* array, int index) {
  return exists ? load<N>(array + index) : Pack<Bits, N>::filled(fill);
}

template <class Bits, int N>
JAXPOOL_DEVICE void store(Bits* address, const Pack<Bits, N>& pack) {
  using Access = AccessOf<sizeof(Bits) * N>;
  *reinterpret_cast<Access*>(address) = bit_cast<Access>(pack);
}

template <class T, int N, class LaneOf>
JAXPOOL_DEVICE Pack<typename T::Bits, N> rounded(LaneOf lane_of) {
  Pack<typename T::Bits, N> pack;
  if constexpr (Pairable<T> && N > 1) {
    JAXPOOL_UNROLL
    for (int i = 0; i < N / 2; ++i) {
      pack.words[i] = bit_cast<uint32_t>(T::narrow(lane_of(2 * i), lane_of(2 * i + 1)));
    }
  } else {
    pack = pack.of([&](int lane) { return T::narrow(lane_of(lane)); });
  }
  return pack;
}

}  // namespace jaxpool::gpu
