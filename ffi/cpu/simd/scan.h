// Windows along one axis, by van Herk's and Gil and Werman's method, without their need for equal
// windows. The first window of a block is reduced backwards, which leaves the suffix at which each
// other window starts. Each of those is then that suffix, merged with a prefix of what follows. So
// no source is read more than twice, and nothing is ever subtracted.
#pragma once

#include "cpu/simd/arrays.h"
#include "cpu/tuning.h"

namespace jaxpool::cpu::JAXPOOL_ISA {

// Reductions of any length, side by side. A sum moves its recent terms to a compensated total now
// and then, so its error does not grow with its length.
template <class Reducer, int kCount>
class Running {
 public:
  using Partial = typename Reducer::Partial;

  Running(int plain_run, Partial* settled) : plain_run_(plain_run), settled_(settled) {}

  JAXPOOL_INLINE void restart() { left_ = plain_run_, has_settled_ = false; }

  // To be called after each merge into `recent`.
  JAXPOOL_INLINE void count_term() {
    if constexpr (Reducer::kRounds) {
      if (--left_ <= 0) [[unlikely]]
        settle();
    }
  }

  JAXPOOL_INLINE void settle() {
    if constexpr (Reducer::kRounds) {
      if (!has_settled_) JAXPOOL_FOR(i, kCount) settled_[i] = Reducer::nothing();
      JAXPOOL_FOR(i, kCount) recent[i] = Reducer::settle(settled_[i], recent[i]);
      left_ = plain_run_, has_settled_ = true;
    }
  }

  JAXPOOL_INLINE void totals(Partial (&into)[kCount]) const {
    JAXPOOL_FOR(i, kCount) into[i] = recent[i];
    if constexpr (Reducer::kRounds) {
      if (has_settled_) JAXPOOL_FOR(i, kCount) into[i] = Reducer::merge(settled_[i], into[i]);
    }
  }

  Partial recent[kCount];

 private:
  const int plain_run_;
  Partial* const settled_;
  int left_ = 0;
  bool has_settled_ = false;
};

// Reduces `count` vectors from `at` on, each of which holds `arguments.taps_per_vector`
// neighbouring taps, and then those taps with each other.
template <class Narrow>
__attribute__((noinline)) typename Narrow::Partial reduce_packed(const Narrow& shared_arrays,
                                                                 const KernelArguments& arguments,
                                                                 int64_t at, int64_t count) {
  using Partial = typename Narrow::Partial;
  const Narrow arrays = shared_arrays;
  const int64_t pitch = arguments.taps_per_vector * arguments.channels;
  const auto pair = [&](int64_t from) JAXPOOL_INLINE {
    return arrays.merge(arrays.read(from, 0), arrays.read(from + pitch, 0));
  };
  Partial settled, total[1];
  Running<Narrow, 1> running(arguments.plain_run / 4 + 1, &settled);  // merging the taps rounds too
  running.restart();
  running.recent[0] = count % 2 ? arrays.read(at + (count - 1) * pitch, 0) : arrays.nothing();
  for (; count >= 2; count -= 2, at += 2 * pitch) {
    running.recent[0] = arrays.merge(running.recent[0], pair(at));
    running.count_term();
  }
  running.totals(total);

  char lanes[2 * sizeof(Partial)] = {};
  const View view{lanes, nullptr};
  arrays.store_partial(view, 0, total[0]);
  for (int64_t tap = arguments.channels; tap < pitch; tap += arguments.channels) {
    total[0] = arrays.merge(total[0], arrays.load_partial(view, tap));
  }
  return total[0];
}

// Scans the axis for `kCount` vectors. They come from read(index, i, offset), and go to
// write(window, i, partial). Scratch holds `kCount` partials for each window of a block.
template <int kCount, bool kMayDivide, class Reducer, class Read, class Write>
JAXPOOL_INLINE inline void scan_axis(const Reducer& reducer, const KernelArguments& arguments,
                                     int64_t origin, double divisor, Read read, Write write) {
  using Partial = typename Reducer::Partial;
  auto* const suffixes = reinterpret_cast<Partial(*)[kCount]>(arguments.scratch);
  Running<Reducer, kCount> running(arguments.plain_run,
                                   suffixes[0]);   // the first window needs no place
  Prefetcher& prefetcher = *arguments.prefetcher;  // there are no registers to spare for it
  const Window* windows = arguments.windows;

  for (const Block& block : arguments.blocks) {
    const int64_t source = origin + block.source * arguments.axis_pitch.source;
    const int count = block.window_count;
    const auto tap = [&](int64_t t, int i) JAXPOOL_INLINE {
      int64_t index = source + t * arguments.tap_pitch;
      if constexpr (kCount > 1) asm("" : "+r"(index));  // one index serves all vectors
      return read(index, i, uint32_t(t) * arguments.digit_weight);
    };

    // Merges as many taps from `first` on as fill vectors, if that pays, and returns their number.
    const auto merge_packed = [&]([[maybe_unused]] int64_t first,
                                  [[maybe_unused]] int64_t taps) JAXPOOL_INLINE {
      if constexpr (kCount == 1 && Reducer::kIsOrderFree) {
        if (taps >= kMinPackedVectors * arguments.taps_per_vector &&
            arguments.taps_per_vector > 1) {
          const int64_t vectors = taps / arguments.taps_per_vector,
                        spare = taps % arguments.taps_per_vector;
          running.recent[0] = reducer.merge(
              running.recent[0],
              reduce_packed(reducer, arguments, source + first * arguments.tap_pitch, vectors));
          running.settle();
          return taps - spare;
        }
      }
      return int64_t{0};
    };

    Partial value[kCount];
    int64_t t = windows[0].end - 1;
    if (t < 0) {
      JAXPOOL_FOR(i, kCount) value[i] = reducer.nothing();
    } else {
      running.restart();
      JAXPOOL_FOR(i, kCount) running.recent[i] = tap(t, i);
      for (int j = count - 1;; --j) {
        const int64_t first =
            windows[j].first + merge_packed(windows[j].first, t - windows[j].first);
        if constexpr (kCount == 1) {  // a single chain of merges would wait for each of them
          for (; t - first >= 4; t -= 4) {
            const Partial early = reducer.merge(tap(t - 4, 0), tap(t - 3, 0));
            const Partial late = reducer.merge(tap(t - 2, 0), tap(t - 1, 0));
            running.recent[0] = reducer.merge(reducer.merge(early, late), running.recent[0]);
            running.count_term();
          }
        }
        while (t > first) {
          --t;
          prefetcher.step();
          JAXPOOL_FOR(i, kCount) running.recent[i] = reducer.merge(tap(t, i), running.recent[i]);
          running.count_term();
        }
        t = windows[j].first;
        running.totals(value);
        if (j == 0) break;
        JAXPOOL_FOR(i, kCount) suffixes[j][i] = value[i];
      }
    }

    running.restart();
    JAXPOOL_FOR(i, kCount) running.recent[i] = reducer.nothing();
    t = windows[0].end;
    for (int j = 0;;) {
      prefetcher.step();
      const Window window = windows[j];
      if constexpr (kMayDivide) {
        if (divisor != 1 || window.divisor != 1) {
          JAXPOOL_FOR(i, kCount) value[i] = reducer.divided(value[i], divisor * window.divisor);
        }
      }
      JAXPOOL_FOR(i, kCount) {
        write(window, i,
              reducer.shifted(value[i], -uint32_t(window.first) * arguments.digit_weight));
      }
      if (++j == count) break;
      const int64_t end = windows[j].end;
      for (t += merge_packed(t, end - t); t < end; ++t) {
        JAXPOOL_FOR(i, kCount) running.recent[i] = reducer.merge(running.recent[i], tap(t, i));
        running.count_term();
      }
      running.totals(value);
      JAXPOOL_FOR(i, kCount) value[i] = reducer.merge(suffixes[j][i], value[i]);
    }
    windows += count;
  }
}

template <class Reducer, Storage kReads, Storage kWrites>
void scan(const KernelArguments& shared_arguments, const Box& shared_box, IndexPair origin) {
  const KernelArguments arguments = shared_arguments;
  const Box box = shared_box;
  const Arrays<Reducer, kReads, kWrites> arrays(arguments);
  for_each_position(box, origin, [&](IndexPair at) JAXPOOL_INLINE {
    char* from[kUnroll];
    JAXPOOL_FOR(i, kUnroll) from[i] = arrays.source_at(at.source + box.unrolled[i].source);
    const auto read = [&](int64_t index, int i, uint32_t offset)
                          JAXPOOL_INLINE { return arrays.read(from[i], index, offset); };
    const auto write = [&](Window window, int i, auto value) JAXPOOL_INLINE {
      const int64_t index = window.result * arguments.axis_pitch.result;
      arrays.write(at.result + box.unrolled[i].result + index, value);
    };
    scan_axis<kUnroll, kWrites == kElements>(arrays, arguments, 0, box.divisor, read, write);
  });
}

// The last resort, when nothing else can fill the lanes. It takes one vector at a time.
template <class Reducer, Storage kReads>
void narrow_scan(const KernelArguments& shared_arguments, const Box& shared_box, IndexPair origin) {
  const KernelArguments arguments = shared_arguments;
  const Box box = shared_box;
  const NarrowArrays<Reducer, kReads> arrays(arguments);
  for_each_position(box, origin, [&](IndexPair at) JAXPOOL_INLINE {
    const auto read = [&](int64_t index, int, uint32_t offset)
                          JAXPOOL_INLINE { return arrays.read(index, offset); };
    const auto write = [&](Window window, int, auto value) JAXPOOL_INLINE {
      arrays.write(at.result + window.result * arguments.axis_pitch.result, value,
                   window.result < arguments.spilling_results, window.copies);
    };
    if (!arguments.has_short_windows) {
      return scan_axis<1, true>(arrays, arguments, at.source, box.divisor, read, write);
    }
    const Window* window = arguments.windows;
    for (const Block& block : arguments.blocks) {
      int64_t index = at.source + block.source * arguments.axis_pitch.source;
      auto value = window->end > 0 ? read(index, 0, 0) : arrays.nothing();
      for (int t = 1; t < window->end; ++t) {
        value =
            arrays.merge(value, read(index += arguments.tap_pitch, 0, t * arguments.digit_weight));
      }
      const double divisor = box.divisor * window->divisor;
      write(*window++, 0, divisor != 1 ? arrays.divided(value, divisor) : value);
    }
  });
}

}  // namespace jaxpool::cpu::JAXPOOL_ISA
