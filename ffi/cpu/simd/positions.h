// The vector half of going by offsets: finding positions, and joining terms that share one.
#pragma once

#include "cpu/simd/arrays.h"
#include "cpu/tuning.h"

namespace jaxpool::cpu::JAXPOOL_ISA {

inline constexpr int kWordLanes = kLanesOf<Words>;
static_assert(kUnroll * kWordLanes <= kMaxLanes, "`drop_misses` would overrun its callers' room");

JAXPOOL_INLINE inline Words lane_numbers() {
  Words numbers{};
  JAXPOOL_FOR(lane, kWordLanes) numbers[lane] = lane;
  return numbers;
}

// Divides offsets by a radix, for which no instruction set has an instruction.
template <class Offset>
class Divider {
 public:
  explicit Divider(uint32_t radix) : radix_(radix), reciprocal_(1 / float(radix)) {
    if constexpr (sizeof(Offset) == 4) scaled_reciprocal_ = UINT32_MAX / radix;
  }

  JAXPOOL_INLINE Words quotient(Words offsets) const {
    if constexpr (sizeof(Offset) == 4) {
      const auto pairs = Vec<uint64_t>(offsets);
      const auto low = (pairs & UINT32_MAX) * scaled_reciprocal_;
      const auto high = (pairs >> 32) * scaled_reciprocal_;
      const auto estimate = Words(low >> 32 | high >> 32 << 32);  // at most 1 too low
      return estimate - Words(offsets - estimate * radix_ >= radix_);
    } else {  // the half keeps a 16-bit quotient further from an integer than any error
      const Floats middle = __builtin_convertvector(Vec<int32_t>(offsets), Floats) + 0.5f;
      return Words(__builtin_convertvector(middle * reciprocal_, Vec<int32_t>));
    }
  }

 private:
  uint32_t radix_;
  float reciprocal_;
  uint64_t scaled_reciprocal_ = 0;
};

template <int kFirstAxis, class Offset>
void decode_offsets(const Decoding& decoding, const Offset* offsets, uint32_t* positions,
                    int64_t count) {
  // With its top bit flipped, a number can be compared in one instruction, as a signed one.
  constexpr uint32_t kFlip = 1u << 31;
  const auto is_below = [](Words flipped, uint32_t limit) JAXPOOL_INLINE {
    return Vec<int32_t>(flipped) < int32_t(limit ^ kFlip);
  };
  const Words misses = (lane_numbers() & decoding.miss_spread) + decoding.miss;
  const uint32_t* bases = decoding.bases;
  const uint32_t offset_count = decoding.offset_count;
  uint32_t base = decoding.base;
  Decoding::Axis axes[kMaxAxes];
  const Divider<Offset> dividers[] = {Divider<Offset>(decoding.axes[1].radix),
                                      Divider<Offset>(decoding.axes[2].radix)};
  JAXPOOL_FOR(a, kMaxAxes) {
    axes[a] = decoding.axes[a], axes[a].first ^= kFlip;
    if (a >= kFirstAxis) base -= kFlip * axes[a].pitch;
  }

  Offset last[kWordLanes] = {};
  const int64_t whole = count / kWordLanes * kWordLanes;
  for (int64_t i = whole; i < count; ++i) last[i - whole] = offsets[i];
  for (int64_t i = 0; i < count; i += kWordLanes) {
    Words rest = load_as<Words>(i < whole ? offsets + i : last);
    Words position = load<Words>(bases + i) + base;
    auto is_inside = is_below(rest ^ kFlip, offset_count);
    JAXPOOL_UNROLL
    for (int a = kMaxAxes - 1; a >= kFirstAxis; --a) {
      const Decoding::Axis& axis = axes[a];
      Words digit = rest;
      if (a > kFirstAxis) {
        rest = dividers[a - 1].quotient(rest);
        digit -= rest * axis.radix;
      }
      const Words coordinate = load<Words>(axis.firsts + i) + axis.first + digit * axis.dilation;
      is_inside &= is_below(coordinate, axis.extent);
      position += coordinate * axis.pitch;
    }
    store(positions + i, is_inside ? position : misses);
  }
}

inline void decode_any_offsets(const Decoding& decoding, const void* offsets, uint32_t* positions,
                               int64_t count) {
  visit_offsets(offsets, decoding.offset_bytes, [&](const auto* typed) {
    if (decoding.first_axis == 0) return decode_offsets<0>(decoding, typed, positions, count);
    if (decoding.first_axis == 1) return decode_offsets<1>(decoding, typed, positions, count);
    decode_offsets<2>(decoding, typed, positions, count);
  });
}

// Closes the gaps that misses leave, and returns how many terms are left. A load may have to wait
// until the addresses of earlier stores are known, so several vectors are loaded first.
JAXPOOL_INLINE inline int64_t drop_misses(Terms terms, int64_t count, Words misses) {
  JAXPOOL_FOR(i, kUnroll) store(terms.positions + count + i * kWordLanes, misses);
  int64_t kept = 0;
  for (int64_t first = 0; first < count; first += kUnroll * kWordLanes) {
    Words positions[kUnroll], values[kUnroll];
    int counts[kUnroll];
    JAXPOOL_FOR(i, kUnroll) {
      const Words at = load<Words>(terms.positions + first + i * kWordLanes);
      const Compressor hits(at != misses);
      positions[i] = hits.of(at), counts[i] = hits.count();
      values[i] = hits.of(load<Words>(terms.values + first + i * kWordLanes));
    }
    JAXPOOL_FOR(i, kUnroll) {
      store(terms.positions + kept, positions[i]), store(terms.values + kept, values[i]);
      kept += counts[i];
    }
  }
  return kept;
}

inline int64_t join_terms(WaitingTerms& shared_waiting, const uint32_t* positions,
                          const float* values, int64_t count, Terms ready,
                          Prefetcher& shared_prefetcher) {
  WaitingTerms waiting = shared_waiting;
  Prefetcher prefetcher = shared_prefetcher;
  const Words misses = splat<Words>(waiting.miss);
  for (int64_t i = 0; i < count;) {
    const int64_t run = lesser(count - i, waiting.lag - waiting.next_slot), end = i + run;
    const Words may_join = splat<Words>(waiting.rounds > 0 ? ~0u : 0);
    const int64_t to_slot = waiting.next_slot - i;
    // A term trades places with the one in its slot, or joins it and leaves a miss.
    const auto join = [&](Words value, auto is_real) JAXPOOL_INLINE {
      const Terms slot{waiting.slots.positions + (to_slot + i),
                       waiting.slots.values + (to_slot + i)};
      const Words at = load<Words>(positions + i);
      const Words held_at = load<Words>(slot.positions), held = load<Words>(slot.values);
      const auto joins = Vec<int32_t>(Words(at == held_at) & may_join);
      const auto sum = Words(Floats(value) + Floats(held & Words(joins)));
      store(slot.positions, is_real ? at : held_at), store(slot.values, is_real ? sum : held);
      store(ready.positions + i, joins < 0 ? misses : held_at), store(ready.values + i, held);
    };
    for (; i + kWordLanes <= end; i += kWordLanes) {
      prefetcher.step();
      join(load<Words>(values + i), true);
    }
    if (i < end) {
      join(load_some<Words>(reinterpret_cast<const uint32_t*>(values) + i, count - i),
           lane_numbers() < uint32_t(end - i));
    }
    i = end, waiting.next_slot += run;
    if (waiting.next_slot < waiting.lag) continue;
    waiting.next_slot = 0, waiting.rounds = (waiting.rounds + 1) % kMaxJoinedTerms;
  }
  shared_waiting = waiting, shared_prefetcher = prefetcher;
  return drop_misses(ready, count, misses);
}

}  // namespace jaxpool::cpu::JAXPOOL_ISA
