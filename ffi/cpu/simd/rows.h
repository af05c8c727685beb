// Sums of whole contiguous rows, as in a channels-first global average, and their transpose. A row
// is at least a vector long.
#pragma once

#include "cpu/simd/reducers.h"

namespace jaxpool::cpu::JAXPOOL_ISA {

template <class Format>
struct WholeRows {
  using Reducer = Sum<Format>;
  using Bits = typename Format::Bits;
  using Number = typename Format::Number;
  using Lanes = typename Reducer::Lanes;
  using Words = Vec<typename Format::Word>;
  static constexpr int kLanes = kLanesOf<Lanes>, kRows = kLanesOf<Words>;

  static void sum(const void* source, void* result, int64_t rows, int64_t length, double divisor) {
    // The last vector ends with the row, and counts only the lanes that are new.
    const int64_t body = (length - 1) / kLanes * kLanes;
    Lanes is_new{};
    for (int64_t lane = body + kLanes - length; lane < kLanes; ++lane) is_new[lane] = ~is_new[lane];

    const Bits* row = static_cast<const Bits*>(source);
    for (int64_t first = 0; first < rows; first += kRows) {
      Number totals[kRows] = {};
      for (int r = 0; r < kRows && first + r < rows; ++r, row += length) {
        int64_t done = 0;
        double blocks = 0;  // however long the row, few terms meet in single precision
        for (; body - done > kBlock; done += kBlock) blocks += add_up(row + done, kBlock, {});
        const auto last = Reducer::lift(load_as<Lanes>(row + length - kLanes) & is_new);
        totals[r] = add_up(row + done, body - done, last) + Number(blocks);
      }
      const auto means = load<Vec<Number>>(totals) / Number(divisor);
      store_some(static_cast<Bits*>(result) + first, Format::narrow(means), rows - first);
    }
  }

  static void spread(const void* source, void* result, int64_t rows, int64_t length,
                     double divisor) {
    Bits* row = static_cast<Bits*>(result);
    for (int64_t first = 0; first < rows; first += kRows) {
      const auto bits = load_some<Words>(static_cast<const Bits*>(source) + first, rows - first);
      const Words shares = Format::narrow(Format::widen(bits) / Number(divisor));
      for (int r = 0; r < kRows && first + r < rows; ++r, row += length) {
        const auto share = splat<Vec<Bits, kLanes>>(Bits(shares[r]));
        for (int64_t i = 0; i < length - kLanes; i += kLanes) store(row + i, share);
        store(row + length - kLanes, share);
      }
    }
  }

 private:
  static constexpr int64_t kBlock = 128 * kLanes;
  static constexpr int kLeadBytes = 16 << 10;  // by itself, a processor stops at the page's end

  static JAXPOOL_INLINE Number add_up(const Bits* from, int64_t count,
                                      typename Reducer::Partial a) {
    auto b = Reducer::nothing();
    for (; count > 0; count -= kLanes, from += kLanes) {
      __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(from) + kLeadBytes));
      a = std::exchange(b, Reducer::merge(a, Reducer::lift(load_as<Lanes>(from))));
    }
    a = Reducer::merge(a, b);
    return across(Reducer::kParts == 1 ? a.totals[0] : a.totals[0] + a.totals[Reducer::kParts - 1]);
  }

  template <class V>
  static JAXPOOL_INLINE Number across(V v) {
    if constexpr (kLanesOf<V> == 2) {
      return v[0] + v[1];
    } else {
      return across(half<0>(v) + half<1>(v));
    }
  }
};

}  // namespace jaxpool::cpu::JAXPOOL_ISA
