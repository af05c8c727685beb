// The kernels of direct.h for rows of few channels, read in place. Lanes are neighbouring results,
// and a permutation brings each its tap, so that strides and edges are all in the tables.
#pragma once

#include "cpu/simd/arrays.h"
#include "cpu/tuning.h"

namespace jaxpool::cpu::JAXPOOL_ISA {

// Lane `i` is lane `index[i]` of `low` followed by `high`.
template <class V>
JAXPOOL_INLINE inline V permuted(V low, V high, V index) {
#ifdef __AVX512BW__
  const auto a = __m512i(low), b = __m512i(high), by = __m512i(index);
  if constexpr (kLanesOf<V> == 32) return V(_mm512_permutex2var_epi16(a, by, b));
  if constexpr (kLanesOf<V> == 16) return V(_mm512_permutex2var_epi32(a, by, b));
  if constexpr (kLanesOf<V> == 8) return V(_mm512_permutex2var_epi64(a, by, b));
#endif
  V result{};
  for (int lane = 0; lane < kLanesOf<V>; ++lane) {
    result[lane] = (index[lane] < kLanesOf<V> ? low : high)[index[lane] % kLanesOf<V>];
  }
  return result;
}

// The same for one vector. The instruction for two would overwrite an operand, which costs a copy.
template <class V>
JAXPOOL_INLINE inline V permuted(V v, V index) {
#ifdef __AVX512BW__
  const auto from = __m512i(v), by = __m512i(index);
  if constexpr (kLanesOf<V> == 32) return V(_mm512_maskz_permutexvar_epi16(~0u, by, from));
  if constexpr (kLanesOf<V> == 16) return V(_mm512_maskz_permutexvar_epi32(0xffff, by, from));
  if constexpr (kLanesOf<V> == 8) return V(_mm512_maskz_permutexvar_epi64(0xff, by, from));
#endif
  return permuted(v, v, index);
}

// The sources of one group in one row, from which its taps are picked.
template <class Reducer, Storage kReads, Storage kWrites>
struct Sources {
  using Reader = Arrays<Reducer, kReads, kWrites>;
  using Lanes = typename Reducer::Lanes;
  // Partial sums of short floats are picked only going backward, where these two hold them all.
  using Element = std::conditional_t<kReads == kPartials, uint32_t, typename Reducer::Bits>;
  using Vector = std::conditional_t<kReads == kPartials, Words, Lanes>;

  // An extremum makes its keys once for all taps. A sum widens later, as that takes more vectors.
  JAXPOOL_INLINE void read([[maybe_unused]] const Reader& arrays, const char* row, int64_t first,
                           int readable) {
    JAXPOOL_FOR(i, 2) {
      const int skipped = i * kLanesOf<Vector>;
      vectors[i] = load_some<Vector>(reinterpret_cast<const Element*>(row) + first + skipped,
                                     greater(0, readable - skipped));
      if constexpr (!Reducer::kAdds) {
        vectors[i] = Lanes(arrays.template encode<Reducer::kHasOffsets>(vectors[i]));
      }
    }
  }

  JAXPOOL_INLINE typename Reducer::Partial pick([[maybe_unused]] const Reader& arrays, Lanes index,
                                                [[maybe_unused]] Lanes is_real) const {
    if constexpr (kReads == kPartials) {
      const auto part = [&](auto some, auto are_real) JAXPOOL_INLINE {
        const Words sums = permuted(vectors[0], vectors[1], resize<uint32_t>(some));
        return Floats(resize<uint32_t>(are_real) != 0 ? sums : Words{});
      };
      return {{part(half<0>(index), half<0>(is_real)), part(half<1>(index), half<1>(is_real))}};
    } else if constexpr (Reducer::kAdds) {
      return arrays.lifted(permuted(vectors[0], vectors[1], index) & is_real, 0);
    } else {
      return arrays.of_keys(typename Reducer::Keys(permuted(vectors[0], vectors[1], index)));
    }
  }

  Vector vectors[2];
};

template <class Reducer, Storage kReads, Storage kWrites, int kRows>
void permute_rows(const KernelArguments& shared_arguments, const Box& shared_box,
                  IndexPair origin) {
  using Lanes = typename Reducer::Lanes;
  const KernelArguments arguments = shared_arguments;
  const Box box = shared_box;
  const Arrays<Reducer, kReads, kWrites> arrays(arguments);
  const Tap *const rows = arguments.taps + box.first_tap, *const end = rows + box.tap_count;
  Prefetcher prefetcher = *arguments.prefetcher;
  const int64_t share = ceil_div(prefetcher.pace, greater(1, box.tap_count));

  for_each_position(box, origin, [&](IndexPair at) JAXPOOL_INLINE {
    char* from[kRows];
    JAXPOOL_FOR(i, kRows) from[i] = arrays.source_at(at.source + box.unrolled[i].source);
    for (const LaneGroup group : arguments.groups) {
      typename Reducer::Partial best[kRows];
      const Pick* const picks = arguments.picks + group.first_pick;
      const auto merge_row = [&](const Tap& row, auto is_first_row) JAXPOOL_INLINE {
        prefetcher.fetch(share);
        Sources<Reducer, kReads, kWrites> sources[kRows];
        JAXPOOL_FOR(i, kRows)
        sources[i].read(arrays, from[i], row.at + group.source, group.readable);
        const auto take = [&](int tap, auto is_first) JAXPOOL_INLINE {
          const auto index = load<Lanes>(arguments.lane_tables + picks[tap].index);
          const auto is_real = load<Lanes>(arguments.lane_tables + picks[tap].label);
          JAXPOOL_FOR(i, kRows) {
            const auto later =
                arrays.shifted(sources[i].pick(arrays, index, is_real), row.offset + tap);
            best[i] = is_first ? later : arrays.merge(best[i], later);
          }
        };
        take(0, is_first_row);
        for (int tap = 1; tap < group.pick_count; ++tap) take(tap, std::false_type{});
      };
      if (rows == end || group.pick_count == 0) [[unlikely]] {
        JAXPOOL_FOR(i, kRows) best[i] = arrays.nothing();
      } else {
        merge_row(*rows, std::true_type{});
        for (const Tap* row = rows + 1; row < end; ++row) merge_row(*row, std::false_type{});
      }
      if constexpr (Reducer::kRounds && kWrites == kElements) {
        if (kReads == kElements && group.divisors >= 0) {
          const auto divisors = load<Lanes>(arguments.lane_tables + group.divisors);
          JAXPOOL_FOR(i, kRows) best[i] = arrays.divided(best[i], box.divisor, divisors);
        } else if (box.divisor != 1) {
          JAXPOOL_FOR(i, kRows) best[i] = arrays.divided(best[i], box.divisor);
        }
      }
      JAXPOOL_FOR(i, kRows)
      arrays.write(at.result + box.unrolled[i].result + group.result, best[i], group.writable);
    }
  });
  *arguments.prefetcher = prefetcher;
}

template <class Reducer, Storage kReads, Storage kWrites>
void permuted_direct(const KernelArguments& arguments, const Box& box, IndexPair origin) {
  const IndexPair last = box.unrolled[kUnroll - 1];
  if (box.unrolled[kMaxLoneRows - 1] != last) {
    return permute_rows<Reducer, kReads, kWrites, kUnroll>(arguments, box, origin);
  }
  for (const IndexPair row : box.unrolled) {
    permute_rows<Reducer, kReads, kWrites, 1>(arguments, box, origin + row);
    if (row == last) break;
  }
}

template <class Reducer>
void permuted_gather_gradient(const KernelArguments& shared_arguments, const Box& shared_box,
                              IndexPair origin) {
  using Bits = typename Reducer::Bits;
  using Lanes = typename Reducer::Lanes;
  const KernelArguments arguments = shared_arguments;
  const Box box = shared_box;
  const auto* const offsets = reinterpret_cast<const uint8_t*>(arguments.source.offsets);
  const auto* const values = reinterpret_cast<const Bits*>(arguments.source.values);
  const Tap *const rows = arguments.taps + box.first_tap, *const end = rows + box.tap_count;
  Prefetcher prefetcher = *arguments.prefetcher;

  for_each_position(box, origin, [&](IndexPair at) JAXPOOL_INLINE {
    for (const LaneGroup group : arguments.groups) {
      prefetcher.step();
      const Pick* const picks = arguments.picks + group.first_pick;
      Lanes winners[kUnroll], terms[kUnroll], bits[kUnroll] = {};
      const auto read = [&](const Tap& row) JAXPOOL_INLINE {
        JAXPOOL_FOR(i, kUnroll) {
          const int64_t first = at.source + box.unrolled[i].source + row.at + group.source;
          winners[i] = load_some<Lanes>(offsets + first, group.readable);
          terms[i] = load_some<Lanes>(values + first, group.readable);
        }
      };
      const auto keep_own = [&](const Tap& row, int tap) JAXPOOL_INLINE {
        const auto index = load<Lanes>(arguments.lane_tables + picks[tap].index);
        const auto own =
            load<Lanes>(arguments.lane_tables + picks[tap].label) + LaneOf<Lanes>(row.offset);
        JAXPOOL_FOR(i, kUnroll)
        bits[i] = permuted(winners[i], index) == own ? permuted(terms[i], index) : Lanes{};
      };
      const int count = box.tap_count * group.pick_count;
      if (count > 0) read(*rows), keep_own(*rows, 0);
      if (count > 1) {
        typename Reducer::Partial totals[kUnroll];
        JAXPOOL_FOR(i, kUnroll) totals[i] = Reducer::lift(bits[i]);
        int tap = 1;
        for (const Tap* row = rows;; read(*row), tap = 0) {
          for (; tap < group.pick_count; ++tap) {
            keep_own(*row, tap);
            JAXPOOL_FOR(i, kUnroll) totals[i] = Reducer::merge(totals[i], Reducer::lift(bits[i]));
          }
          if (++row == end) break;
        }
        JAXPOOL_FOR(i, kUnroll) bits[i] = Reducer::lower(totals[i]);
      }
      auto* result = reinterpret_cast<Bits*>(arguments.result.values) + at.result + group.result;
      JAXPOOL_FOR(i, kUnroll)
      store_some(result + box.unrolled[i].result, bits[i], group.writable, arguments.caching);
    }
  });
  *arguments.prefetcher = prefetcher;
}

}  // namespace jaxpool::cpu::JAXPOOL_ISA
