// Whole contiguous rows, as in channels-first global pooling. A row is at least a vector long.
#pragma once

#include "cpu/simd/reducers.h"
#include "cpu/tuning.h"

namespace jaxpool::cpu::JAXPOOL_ISA {

// By itself, a processor stops fetching at the page's end. What lies beyond a buffer is of no use,
// so a load brings a prefetcher.
JAXPOOL_INLINE inline void fetch_beyond(const void* address, int bytes, Prefetcher& prefetcher) {
  if (prefetcher.pace > 0) [[unlikely]]
    return prefetcher.step();
  JAXPOOL_UNROLL
  for (int line = 0; line < bytes; line += kCacheLine) {
    __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(address) + kRowLeadBytes + line));
  }
}

// Merges `a`, `b` and the vectors that start before `end`, in no particular order. It takes a step
// of the prefetcher for every two vectors.
template <int kLanes, class Bits, class Partial, class Read, class Merge>
JAXPOOL_INLINE inline Partial reduce_run(const Bits* from, const Bits* end, Partial a, Partial b,
                                         Read read, Merge merge, Prefetcher& prefetcher) {
  for (; end - from > kLanes; from += 2 * kLanes) {
    fetch_beyond(from, 2 * kLanes * sizeof(Bits), prefetcher);
    a = merge(a, read(from)), b = merge(b, read(from + kLanes));
  }
  fetch_beyond(from, 2 * kLanes * sizeof(Bits), prefetcher);
  if (from < end) b = merge(b, read(from));
  return merge(a, b);
}

// Finds the first block that holds a row's best key, and then looks for the key in that one alone.
template <class Order>
void row_extrema(const Operands& operands, int64_t rows, int64_t length, double) {
  using Bits = typename Order::Bits;
  using Lanes = typename Order::Lanes;
  using Keys = typename Order::Keys;
  constexpr int kLanes = kLanesOf<Lanes>, kBlock = 32 * kLanes;
  const Order order(operands);
  Prefetcher prefetcher = *operands.prefetcher;
  const auto greatest = [&](Keys a, Keys b) JAXPOOL_INLINE {
    // The search settles ties, so -0 needs no care here.
    return std::is_integral_v<LaneOf<Keys>> ? (a > b ? a : b) : order.greatest(a, b);
  };
  const auto least = [](Lanes a, Lanes b) JAXPOOL_INLINE { return a < b ? a : b; };
  Lanes ramp{};
  for (int lane = 0; lane < kLanes; ++lane) ramp[lane] = LaneOf<Lanes>(lane);

  const Bits* row = reinterpret_cast<const Bits*>(operands.source.values);
  const auto keys = [&](const Bits* from) JAXPOOL_INLINE {
    return order.template encode<true>(load_as<Lanes>(from));
  };
  const auto untied_keys = [&](const Bits* from) JAXPOOL_INLINE {
    return order.template encode<false>(load_as<Lanes>(from));
  };
  // A block's last vector ends with it, and may overlap the one before.
  const auto last_of = [=](int64_t block) { return lesser(block + kBlock, length) - kLanes; };
  for (int64_t r = 0; r < rows; ++r, row += length) {
    if (!operands.result.offsets) {
      // Lanes meet out of order, which matters only if zeros of both signs tie.
      const Bits* last = row + length - kLanes;
      const Keys all = reduce_run<kLanes>(row, last, untied_keys(last), order.lowest(), untied_keys,
                                          greatest, prefetcher);
      const Bits top = Bits(order.decode(all_merged(all, greatest))[0]);
      Bits& result = reinterpret_cast<Bits*>(operands.result.values)[r] = top;
      if (!is_float(operands.dtype) || Bits(top << 1) != 0) continue;
      if (Bits(row[0] << 1) == 0) {  // as in a channel that ReLU has silenced
        result = row[0];
        continue;
      }
    }
    Keys best = order.lowest();
    int64_t winner = 0;
    for (int64_t block = 0; block < length; block += kBlock) {
      const int64_t last = last_of(block);
      const Keys all = reduce_run<kLanes>(row + block, row + last, keys(row + last), order.lowest(),
                                          keys, greatest, prefetcher);
      const Keys top = all_merged(all, greatest);
      winner = order.beats(top, best)[0] ? lesser(block, last) : winner;
      best = greatest(best, top);
    }
    Lanes first = ~Lanes{};
    for (int64_t back = last_of(winner) - winner; back > -kLanes; back -= kLanes) {
      const int64_t at = greater(back, 0);
      first = order.beats(best, keys(row + winner + at)) ? first : ramp + LaneOf<Lanes>(at);
    }
    winner += all_merged(first, least)[0];
    reinterpret_cast<Bits*>(operands.result.values)[r] = row[winner];
    if (!operands.result.offsets) continue;
    visit_offsets(operands.result.offsets, operands.offset_bytes,
                  [&]<class Offset>(Offset* offsets) { offsets[r] = Offset(winner); });
  }
  *operands.prefetcher = prefetcher;
}

template <class Format>
struct RowSums {
  using Reducer = Sum<Format>;
  using Bits = typename Format::Bits;
  using Number = typename Format::Number;
  using Lanes = typename Reducer::Lanes;
  using Words = Vec<typename Format::Word>;
  static constexpr int kLanes = kLanesOf<Lanes>, kRows = kLanesOf<Words>;

  static void sum(const Operands& operands, int64_t rows, int64_t length, double divisor) {
    // The last vector ends with the row, and counts only the lanes that are new.
    const int64_t body = (length - 1) / kLanes * kLanes;
    Lanes is_new{};
    for (int64_t lane = body + kLanes - length; lane < kLanes; ++lane) is_new[lane] = ~is_new[lane];

    const Bits* row = reinterpret_cast<const Bits*>(operands.source.values);
    Prefetcher prefetcher = *operands.prefetcher;
    for (int64_t first = 0; first < rows; first += kRows) {
      Number totals[kRows] = {};
      for (int r = 0; r < kRows && first + r < rows; ++r, row += length) {
        int64_t done = 0;
        double blocks = 0;  // however long the row, few terms meet in single precision
        for (; body - done > kBlock; done += kBlock)
          blocks += add_up(row + done, kBlock, {}, prefetcher);
        const auto last = Reducer::lift(load_as<Lanes>(row + length - kLanes) & is_new);
        totals[r] = add_up(row + done, body - done, last, prefetcher) + Number(blocks);
      }
      const auto means = load<Vec<Number>>(totals) / Number(divisor);
      store_some(reinterpret_cast<Bits*>(operands.result.values) + first, Format::narrow(means),
                 rows - first);
    }
    *operands.prefetcher = prefetcher;
  }

  static void spread(const Operands& operands, int64_t rows, int64_t length, double divisor) {
    Bits* row = reinterpret_cast<Bits*>(operands.result.values);
    for (int64_t first = 0; first < rows; first += kRows) {
      const auto bits = load_some<Words>(
          reinterpret_cast<const Bits*>(operands.source.values) + first, rows - first);
      const Words shares = Format::narrow(Format::widen(bits) / Number(divisor));
      for (int r = 0; r < kRows && first + r < rows; ++r, row += length) {
        const auto share = splat<Vec<Bits, kLanes>>(Bits(shares[r]));
        for (int64_t i = 0; i < length - kLanes; i += kLanes) store(row + i, share);
        store(row + length - kLanes, share);
      }
    }
  }

 private:
  static constexpr int64_t kBlock = (sizeof(Bits) < 4 ? 128 : 48) * kLanes;

  static JAXPOOL_INLINE Number add_up(const Bits* from, int64_t count, typename Reducer::Partial a,
                                      Prefetcher& prefetcher) {
    const auto read = [](const Bits* at)
                          JAXPOOL_INLINE { return Reducer::lift(load_as<Lanes>(at)); };
    const auto merge = [](auto x, auto y) JAXPOOL_INLINE { return Reducer::merge(x, y); };
    a = reduce_run<kLanes>(from, from + count, a, Reducer::nothing(), read, merge, prefetcher);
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
