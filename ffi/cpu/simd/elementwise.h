// Kernels over runs of neighbouring elements, of any length.
#pragma once

#include <limits>

#include "cpu/kernels.h"
#include "cpu/simd/division.h"
#include "cpu/simd/formats.h"

namespace jaxpool::cpu::JAXPOOL_ISA {

template <class Format>
struct Converter {
  using Bits = typename Format::Bits;
  using Word = typename Format::Word;
  using Number = typename Format::Number;
  static constexpr int kLanes = kLanesOf<Vec<Word>>;

  static void widen(const void* elements, void* sums, int64_t count) {
    for (int64_t i = 0; i < count; i += kLanes) {
      const auto bits = load_some<Vec<Word>>(static_cast<const Bits*>(elements) + i, count - i);
      store_some(static_cast<Word*>(sums) + i, Vec<Word>(Format::widen(bits)), count - i);
    }
  }

  static void narrow(const void* sums, void* elements, int64_t count) {
    for (int64_t i = 0; i < count; i += kLanes) {
      const auto numbers = load_some<Vec<Word>>(static_cast<const Word*>(sums) + i, count - i);
      store_some(static_cast<Bits*>(elements) + i, Format::narrow(Vec<Number>(numbers)), count - i);
    }
  }

  template <Storage kReads>
  static void divide(const void* source, void* result, int64_t count,
                     const Divisors& shared_divisors, Prefetcher& shared_prefetcher) {
    const Divisors divisors = shared_divisors;
    const Number factor = Number(divisors.factor), reciprocal = 1 / factor;
    const auto divided = [&](Vec<Number> sums, int64_t i) JAXPOOL_INLINE {
      const auto numbers = [](auto v)
                               JAXPOOL_INLINE { return __builtin_convertvector(v, Vec<Number>); };
      const auto by = numbers(load<Vec<int32_t, kLanes>>(divisors.taps + i)) * factor;
      if (!divisors.reciprocals) return sums / by;
      return quotient(sums, by,
                      numbers(load<Vec<float, kLanes>>(divisors.reciprocals + i)) * reciprocal);
    };
    Prefetcher prefetcher = shared_prefetcher;
    // Arrays of fewer elements aside, the last vector overlaps the one before it.
    for (int64_t next = 0; next < count; next += kLanes) {
      if (next % (kUnroll * kLanes) == 0) prefetcher.step();
      const int64_t i = greater(0, lesser(next, count - kLanes));
      if constexpr (kReads == kElements) {
        const auto bits = load_some<Vec<Word>>(static_cast<const Bits*>(source) + i, count - i);
        store_some(static_cast<Word*>(result) + i, Vec<Word>(divided(Format::widen(bits), i)),
                   count - i);
      } else {
        const auto sums = load_some<Vec<Word>>(static_cast<const Word*>(source) + i, count - i);
        store_some(static_cast<Bits*>(result) + i, Format::narrow(divided(Vec<Number>(sums), i)),
                   count - i);
      }
    }
    shared_prefetcher = prefetcher;
  }

  static void activate(Activation activation, void* elements, void* offsets, int offset_bytes,
                       int64_t count) {
    const bool is_capped = activation == Activation::kRelu6;
    const Vec<Word> six = Format::narrow(splat<Vec<Number>>(6));
    for (int64_t i = 0; i < count; i += kLanes) {
      Bits* at = static_cast<Bits*>(elements) + i;
      const auto bits = load_some<Vec<Word>>(at, count - i);
      const auto numbers = Format::widen(bits);
      const auto capped = is_capped ? Vec<Word>(numbers >= 6) : Vec<Word>{};
      store_some(at, (bits & ~(Vec<Word>(numbers <= 0) | capped)) | (six & capped), count - i);
      if (!offsets) continue;
      const auto flat = ~Vec<Word>(numbers > 0) | capped;
      visit_offsets(offsets, offset_bytes, [&](auto* winners) {
        store_some(winners + i, load_some<Vec<Word>>(winners + i, count - i) | flat, count - i);
      });
    }
  }
};

template <class Order>
bool is_ordinary(const void* elements, int64_t count) {
  using Lanes = typename Order::Lanes;
  constexpr int kLanes = kLanesOf<Lanes>;
  const auto* bits = static_cast<const typename Order::Bits*>(elements);
  const Lanes last = load_some<Lanes>(bits + greater(0, count - kLanes), count);
  Lanes found = Order::is_odd(last, last);
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    found |= Order::is_odd(load<Lanes>(bits + i), load<Lanes>(bits + i + kLanes)) |
             Order::is_odd(load<Lanes>(bits + i + 2 * kLanes), load<Lanes>(bits + i + 3 * kLanes));
  }
  for (; i + kLanes < count; i += kLanes) found |= Order::is_odd(load<Lanes>(bits + i), last);
  return all_merged(Vec<uint64_t>(found), [](auto a, auto b) JAXPOOL_INLINE { return a | b; })[0] ==
         0;
}

}  // namespace jaxpool::cpu::JAXPOOL_ISA
