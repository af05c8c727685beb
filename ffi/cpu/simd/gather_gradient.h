// The gradient of an extremum. Each element adds up, in order, the windows that it won.
//
// That can go one axis at a time, from the first. Windows that differ only along it, and that win
// at the same place on it, have the same winner. So their terms add up to one partial result, and
// the other digits of their offsets go with it to the next pass.
#pragma once

#include "cpu/simd/arrays.h"

namespace jaxpool::cpu::JAXPOOL_ISA {

// What one vector of results has won.
template <class Reducer, Storage kReads, Storage kWrites>
struct Winnings {
  static constexpr int kParts = kReads == kPartials ? Reducer::kParts : 1;
  using Word = Unsigned<Reducer::kPartialBytes>;
  using Numbers = Vec<typename Reducer::Number>;
  using Lanes = std::conditional_t<kReads == kPartials, Vec<Word>, typename Reducer::Lanes>;
  using Bits = std::conditional_t<kReads == kPartials, Word, typename Reducer::Bits>;
  using Offset = std::conditional_t<kReads == kPartials, Word, uint8_t>;

  // A result has won a window whose offset is in [holder.offset, holder.offset + weight).
  template <bool kIsFirst>
  JAXPOOL_INLINE void collect(View source, int64_t at, Tap holder, uint32_t weight) {
    JAXPOOL_FOR(i, kParts) {
      const int64_t index = at + holder.at + i * kLanesOf<Lanes>;
      const auto winners = load_as<Lanes>(reinterpret_cast<const Offset*>(source.offsets) + index);
      const auto terms = load_as<Lanes>(reinterpret_cast<const Bits*>(source.values) + index);
      const Lanes rest = winners - LaneOf<Lanes>(holder.offset);
      const auto wins = kWrites == kElements ? winners == LaneOf<Lanes>(holder.offset)
                                             : rest < LaneOf<Lanes>(weight);
      // The digits of a window that was won are less than any others.
      digits[i] = kIsFirst ? rest : rest < digits[i] ? rest : digits[i];
      last_term = wins ? terms : Lanes{};
      if constexpr (std::is_same_v<Bits, Word>) {
        auto& sums = total.totals[i];
        sums = kIsFirst ? Numbers(last_term) : add_where(wins, sums, Numbers(terms));
      } else {
        total =
            kIsFirst ? Reducer::lift(last_term) : Reducer::merge(total, Reducer::lift(last_term));
      }
    }
  }

  JAXPOOL_INLINE void write(View result, int64_t at, [[maybe_unused]] Caching caching) const {
    if constexpr (kWrites == kElements) {
      store_as(reinterpret_cast<typename Reducer::Bits*>(result.values) + at, Reducer::lower(total),
               caching);
    } else {
      Reducer::store_partial(result, at, total);
      char* const offsets = result.offsets + at * sizeof(Word);
      if constexpr (kParts == Reducer::kParts) {
        JAXPOOL_FOR(i, kParts) store(offsets + i * kVectorBytes, digits[i]);
      } else {
        typename Reducer::Integers pair[2];
        Reducer::split(digits[0], pair);
        JAXPOOL_FOR(i, 2) store(offsets + i * kVectorBytes, pair[i]);
      }
    }
  }

  typename Reducer::Partial total;
  Lanes digits[kParts];
  Lanes last_term;  // as it was stored, which needs no rounding if it is the only one
};

template <class Reducer, Storage kReads, Storage kWrites>
void gather_gradient(const KernelArguments& shared_arguments, const Box& shared_box,
                     IndexPair origin) {
  const KernelArguments arguments = shared_arguments;
  const Box box = shared_box;
  const Tap* const holders = arguments.taps + box.first_tap;
  Prefetcher prefetcher = *arguments.prefetcher;

  for_each_position(box, origin, [&](IndexPair at) JAXPOOL_INLINE {
    prefetcher.step();
    Winnings<Reducer, kReads, kWrites> won[kUnroll] = {};
    const auto collect = [&](int tap, auto is_first) JAXPOOL_INLINE {
      JAXPOOL_FOR(i, kUnroll) {
        won[i].template collect<decltype(is_first)::value>(arguments.source,
                                                           at.source + box.unrolled[i].source,
                                                           holders[tap], arguments.digit_weight);
      }
    };
    if (box.tap_count > 0) collect(0, std::true_type{});
    if constexpr (kReads == kElements && kWrites == kElements) {
      if (box.tap_count <= 1) {
        auto* result =
            reinterpret_cast<typename Reducer::Bits*>(arguments.result.values) + at.result;
        JAXPOOL_FOR(i, kUnroll)
        store_as(result + box.unrolled[i].result, won[i].last_term, arguments.caching);
        return;
      }
    }
    for (int tap = 1; tap < box.tap_count; ++tap) collect(tap, std::false_type{});
    JAXPOOL_FOR(i, kUnroll)
    won[i].write(arguments.result, at.result + box.unrolled[i].result, arguments.caching);
  });
  *arguments.prefetcher = prefetcher;
}

}  // namespace jaxpool::cpu::JAXPOOL_ISA
