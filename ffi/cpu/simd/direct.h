// Kernels that visit every tap. Every lane is a channel, so each is the scalar algorithm in
// vectors.
#pragma once

#include "cpu/simd/arrays.h"
#include "cpu/tuning.h"

namespace jaxpool::cpu::JAXPOOL_ISA {

template <class Reducer, Storage kReads, Storage kWrites>
void direct(const Pass& pass, const Box& shared_box, IndexPair origin) {
  const Arrays<Reducer, kReads, kWrites> arrays(pass);
  const Box box = shared_box;
  const Tap* const taps = pass.taps + box.first_tap;
  const Window* window = pass.windows;
  const Block* block = pass.blocks.data();
  Prefetcher prefetcher = *pass.prefetcher;
  // A long burst of fetches would hold up the loads, so it is spread among the taps.
  const bool fetches_by_tap = prefetcher.pace > kMaxFetchBurst && box.tap_count > 1;
  const int64_t share = fetches_by_tap ? prefetcher.pace / box.tap_count + 1 : prefetcher.pace;
  for (int64_t line = box.outer.count; line > 0; --line, origin = origin + box.outer.step) {
    IndexPair at = origin;
    const Tap* end = taps + box.tap_count;
    double divisor = box.divisor;
    if (window) {
      at.source += block->source * pass.axis_pitch.source;
      at.result += window->result * pass.axis_pitch.result;
      end = taps + window->end, divisor *= window->divisor;
      ++block, ++window;
    }
    for (int64_t j = box.inner.count; j > 0; --j, at = at + box.inner.step) {
      prefetcher.fetch(share);
      typename Reducer::Partial best[kUnroll];
      if (end == taps) [[unlikely]] {
        JAXPOOL_FOR(i, kUnroll) best[i] = arrays.nothing();
      } else {
        char* from[kUnroll];
        JAXPOOL_FOR(i, kUnroll) from[i] = arrays.source_at(at.source + box.unrolled[i].source);
        JAXPOOL_FOR(i, kUnroll) best[i] = arrays.read(from[i], 0, 0);
        for (const Tap* tap = taps + 1; tap < end; ++tap) {
          if (fetches_by_tap) [[unlikely]]
            prefetcher.fetch(share);
          JAXPOOL_FOR(i, kUnroll)
          best[i] = arrays.merge(best[i], arrays.read(from[i], tap->at, tap->offset));
        }
        if (divisor != 1) JAXPOOL_FOR(i, kUnroll) best[i] = arrays.divided(best[i], divisor);
      }
      JAXPOOL_FOR(i, kUnroll) arrays.write(at.result + box.unrolled[i].result, best[i]);
    }
  }
  *pass.prefetcher = prefetcher;
}

// The gradient of an extremum. Each element adds up, in order, the windows that it won.
template <class Reducer>
void gather_gradient(const Pass& shared_pass, const Box& shared_box, IndexPair origin) {
  using Bits = typename Reducer::Bits;
  using Lanes = typename Reducer::Lanes;
  const Pass pass = shared_pass;
  const Box box = shared_box;

  const Tap* const holders = pass.taps + box.first_tap;
  const int count = box.tap_count;

  for_each_position(box, origin, [&](IndexPair at) JAXPOOL_INLINE {
    const auto share = [&](const Tap& holder, int i) JAXPOOL_INLINE {
      const int64_t index = at.source + holder.at + box.unrolled[i].source;
      const auto winners =
          load_as<Lanes>(reinterpret_cast<const uint8_t*>(pass.source.offsets) + index);
      const auto bits = load_as<Lanes>(reinterpret_cast<const Bits*>(pass.source.values) + index);
      return winners == LaneOf<Lanes>(holder.offset) ? bits : Lanes{};
    };
    pass.prefetcher->step();
    auto* result = reinterpret_cast<Bits*>(pass.result.values) + at.result;
    if (count <= 1) {
      JAXPOOL_FOR(i, kUnroll) {
        store_as(result + box.unrolled[i].result, count ? share(holders[0], i) : Lanes{});
      }
      return;
    }
    typename Reducer::Partial totals[kUnroll];
    JAXPOOL_FOR(i, kUnroll) totals[i] = Reducer::lift(share(holders[0], i));
    for (int t = 1; t < count; ++t) {
      JAXPOOL_FOR(i, kUnroll)
      totals[i] = Reducer::merge(totals[i], Reducer::lift(share(holders[t], i)));
    }
    JAXPOOL_FOR(i, kUnroll) store_as(result + box.unrolled[i].result, Reducer::lower(totals[i]));
  });
}

}  // namespace jaxpool::cpu::JAXPOOL_ISA
