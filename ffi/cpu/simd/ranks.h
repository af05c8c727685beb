// Order statistics of small windows, by networks. Every lane is a window.
#pragma once

#include <limits>

#include "cpu/simd/sweeps.h"
#include "cpu/statistic_tuning.h"

namespace jaxpool::cpu::JAXPOOL_ISA {

template <class T>
class Ranks {
 public:
  // The compiler lays the whole network out in registers, and drops the halves that go unused.
  template <int kSide>
  static void medians(const Sweep& sweep) {
    static constexpr MedianNetwork<kSide> kNetwork;
    const Planes<T> planes(sweep);
    constexpr int kExchanges = kNetwork.exchanges.size();
    const int64_t column = sweep.terms[1].at, row = sweep.terms[kSide].at;
    const int64_t other_row = sweep.other_row_pitch;
    for_each_group<T, 1>(sweep, [&](int64_t at, auto) JAXPOOL_INLINE {
      V wires[kNetwork.wire_count];
      const auto wire = [&](int i) JAXPOOL_INLINE {
        const bool is_input = i < kNetwork.kRows * kSide;
        return is_input ? planes.read(0, at + i / kSide * row + i % kSide * column) : wires[i];
      };
#pragma GCC unroll 512
      for (int i = 0; i < kExchanges; ++i) {
        const Exchange each = kNetwork.exchanges[i];
        const V a = wire(each.a), b = wire(each.b);
        wires[each.low] = least(a, b), wires[each.high] = greatest(a, b);
      }
      JAXPOOL_FOR(i, kNetwork.kWindows) {
        planes.write_other(0, at + i * other_row, wires[kNetwork.medians[i]]);
      }
    });
  }

  // Any window, with any mask. What is not valid is sorted last, so each lane has a rank of its
  // own.
  static void sort(const Sweep& sweep) {
    const Planes<T> planes(sweep);
    const Sorting sorting = *sweep.sorting;
    const std::span<const Term> terms = sweep.terms;
    for_each_group<T, kSortedVectors, 1>(sweep, [&]<int N>(int64_t at, Vectors<N>) JAXPOOL_INLINE {
      V wires[kMaxSortedTaps][N], nans[N] = {};
      Counts counts[N] = {};
      for (size_t t = 0; t < terms.size(); ++t) {
        JAXPOOL_FOR(i, N) {
          const int64_t from = at + terms[t].at + i * kLanes;
          const V v = wires[t][i] = planes.masked(from, planes.read(0, from), splat<V>(kLast));
          counts[i] += planes.masked(from, splat<Counts>(1));
          nans[i] = is_nan(v) ? v : nans[i];
        }
      }
      for (const Exchange& each : sorting.exchanges) {
        V *const a = wires[each.a], *const b = wires[each.b];
        JAXPOOL_FOR(i, N) {
          const V first = a[i], second = b[i];
          a[i] = least(first, second), b[i] = greatest(first, second);
        }
      }
      for (int rounding = 0; rounding < 2 && !sorting.ranks[rounding].empty(); ++rounding) {
        const auto ranks = sorting.ranks[rounding];
        V selected[N] = {};
        for (const auto [wire, least_count] : planes.has_mask() ? ranks : ranks.last(1)) {
          JAXPOOL_FOR(i, N) {
            selected[i] = counts[i] >= least_count ? wires[wire][i] : selected[i];
          }
        }
        JAXPOOL_FOR(i, N) {
          planes.write(1 + rounding, at + i * kLanes, is_nan(nans[i]) ? nans[i] : selected[i]);
        }
      }
    });
  }

  // The first tap that holds the value in the other plane. That is NaN if any tap is.
  template <bool kIsPlain>
  static void find_taps(const Sweep& sweep) {
    const Planes<T> planes(sweep);
    const std::span<const Term> terms = sweep.terms;
    const uint8_t* const numbers = sweep.sorting->taps;
    uint8_t* const taps = sweep.taps;
    for_each_group<T, 4, 1>(sweep, [&]<int N>(int64_t at, Vectors<N>) JAXPOOL_INLINE {
      V values[N];
      Counts found[N];
      JAXPOOL_FOR(i, N) { values[i] = planes.read_other(0, at + i * kLanes), found[i] = ~Counts{}; }
      for (int t = int(terms.size()) - 1; t >= 0; --t) {
        const Counts number = splat<Counts>(numbers[t]);
        const int64_t from = at + terms[t].at;
        JAXPOOL_FOR(i, N) {
          const V v = planes.read(0, from + i * kLanes);
          const auto is_equal = v == values[i];
          const Counts own = kIsPlain ? number : planes.masked(from + i * kLanes, number, found[i]);
          found[i] = (kIsPlain ? is_equal : is_equal | is_nan(v)) ? own : found[i];
        }
      }
      JAXPOOL_FOR(i, N) store_as(taps + at + i * kLanes, found[i]);
    });
  }

  static bool has_nan(const void* elements, int64_t count) {
    const auto* bits = static_cast<const Unsigned<sizeof(T)>*>(elements);
    Counts any{};
    for (int64_t i = 0; i < count; i += kLanes) {
      const V v = V(load_some<Counts>(bits + i, count - i));
      any |= Counts(is_nan(v));
    }
    return all_merged(any, [](Counts a, Counts b) JAXPOOL_INLINE { return a | b; })[0];
  }

 private:
  using V = Vec<T>;
  using Counts = Vec<Unsigned<sizeof(T)>>;
  using Limits = std::numeric_limits<T>;
  static constexpr int kLanes = kLanesOf<V>;
  static constexpr T kLast = Limits::has_infinity ? Limits::infinity() : Limits::max();

  static JAXPOOL_INLINE auto is_nan(V v) {
    if constexpr (std::is_floating_point_v<T>) return v != v;
    return decltype(v < v){};
  }
  static JAXPOOL_INLINE V least(V a, V b) { return a < b ? a : b; }
  static JAXPOOL_INLINE V greatest(V a, V b) { return b < a ? a : b; }
};

}  // namespace jaxpool::cpu::JAXPOOL_ISA
