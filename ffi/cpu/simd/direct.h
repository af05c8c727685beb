// Kernels that visit every tap. Every lane is a channel, so each is the scalar algorithm in
// vectors.
#pragma once

#include "cpu/simd/arrays.h"
#include "cpu/tuning.h"

namespace jaxpool::cpu::JAXPOOL_ISA {

// Four windows of at least four taps, each one tap further on, with what they share merged once.
template <class Reader>
JAXPOOL_INLINE inline void reduce_sliding(const Reader& arrays, char* from, Tap step, int count,
                                          typename Reader::Partial (&windows)[4]) {
  const auto tap = [&](int t)
                       JAXPOOL_INLINE { return arrays.read(from, t * step.at, t * step.offset); };
  const auto third = tap(2), next = tap(count);
  auto middle = tap(3);
  for (int t = 4; t < count; ++t) middle = arrays.merge(middle, tap(t));
  const auto early = arrays.merge(arrays.merge(tap(1), third), middle);
  const auto late = arrays.merge(middle, arrays.merge(next, tap(count + 1)));
  windows[0] = arrays.merge(tap(0), early);
  windows[1] = arrays.merge(early, next);
  windows[2] = arrays.merge(third, late);
  windows[3] = arrays.merge(late, tap(count + 2));
  JAXPOOL_FOR(i, 4) windows[i] = arrays.shifted(windows[i], -i * step.offset);
}

template <class Reducer, Storage kReads, Storage kWrites>
void direct(const KernelArguments& arguments, const Box& shared_box, IndexPair origin) {
  const Arrays<Reducer, kReads, kWrites> arrays(arguments);
  const Box box = shared_box;
  const Tap* const taps = arguments.taps + box.first_tap;
  const Window* window = arguments.windows;
  const Block* block = arguments.blocks.data();
  Prefetcher prefetcher = *arguments.prefetcher;
  // A long burst of fetches would hold up the loads, so it is spread among the taps.
  const bool fetches_by_tap = prefetcher.pace > kMaxFetchBurst && box.tap_count > 1 && !box.slides;
  const int64_t share = fetches_by_tap ? prefetcher.pace / box.tap_count + 1 : prefetcher.pace;
  for (int64_t line = box.outer.count; line > 0; --line, origin = origin + box.outer.step) {
    IndexPair at = origin;
    const Tap* end = taps + box.tap_count;
    double divisor = box.divisor;
    if (window) {
      at.source += block->source * arguments.axis_pitch.source;
      at.result += window->result * arguments.axis_pitch.result;
      end = taps + window->end, divisor *= window->divisor;
      ++block, ++window;
    }
    for (int64_t j = box.inner.count; j > 0; --j, at = at + box.inner.step) {
      prefetcher.fetch(share);
      typename Reducer::Partial best[kUnroll];
      if (end == taps) [[unlikely]] {
        JAXPOOL_FOR(i, kUnroll) best[i] = arrays.nothing();
      } else if (box.slides) {
        reduce_sliding(arrays, arrays.source_at(at.source), taps[1], box.tap_count, best);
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
      }
      if (divisor != 1 && end != taps)
        JAXPOOL_FOR(i, kUnroll) best[i] = arrays.divided(best[i], divisor);
      JAXPOOL_FOR(i, kUnroll) arrays.write(at.result + box.unrolled[i].result, best[i]);
    }
  }
  *arguments.prefetcher = prefetcher;
}

}  // namespace jaxpool::cpu::JAXPOOL_ISA
