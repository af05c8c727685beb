// The ways to walk windows. Every lane is a channel, so each is the scalar algorithm in vectors.
#pragma once

#include "cpu/simd/reducers.h"

#define JAXPOOL_EACH_UNROLLED(i) JAXPOOL_UNROLL for (int i = 0; i < kUnroll; ++i)

namespace jaxpool::cpu::JAXPOOL_ISA {

// A reducer with the arrays of one pass. It copies what it needs, since stores may alias anything.
template <class Reducer, Storage kReads, Storage kWrites>
class Arrays : public Reducer {
 public:
  using typename Reducer::Bits, typename Reducer::Lanes, typename Reducer::Partial;
  static constexpr int kLanes = kLanesOf<Lanes>;

  explicit Arrays(const Pass& pass)
      : Reducer(pass),
        source_(pass.source),
        result_(pass.result),
        offsets_(pass.offsets),
        offset_bytes_(pass.offset_bytes) {}

  JAXPOOL_INLINE Partial read(int64_t at, uint32_t offset) const {
    if constexpr (kReads == kPartials) {
      return this->shifted(*partial(source_, at), offset);
    } else {
      const auto bits = load_as<Lanes>(static_cast<const Bits*>(source_) + at);
      return this->shifted(this->lift(bits), offset);
    }
  }

  JAXPOOL_INLINE void write(int64_t at, Partial value) const {
    if constexpr (kWrites == kPartials) {
      *partial(result_, at) = value;
    } else {
      store_as(static_cast<Bits*>(result_) + at, this->lower(value));
      if constexpr (Reducer::kHasOffsets) {
        visit_offsets<sizeof(LaneOf<Lanes>)>(offsets_, offset_bytes_, [&](auto* to) JAXPOOL_INLINE {
          store_as(to + at, value.offsets);
        });
      }
    }
  }

 private:
  static JAXPOOL_INLINE Partial* partial(const void* array, int64_t at) {
    auto* bytes = static_cast<char*>(const_cast<void*>(array));
    return reinterpret_cast<Partial*>(bytes + at * int64_t{sizeof(Partial) / kLanes});
  }

  const void* source_;
  void *result_, *offsets_;
  int offset_bytes_;
};

template <class Visit>
JAXPOOL_INLINE inline void for_each_position(const Box& box, IndexPair line, Visit visit) {
  for (int64_t i = box.outer.count; i > 0; --i, line = line + box.outer.step) {
    IndexPair at = line;
    for (int64_t j = box.inner.count; j > 0; --j, at = at + box.inner.step) visit(at);
  }
}

inline bool is_empty(const Box& box) {
  return box.counts[0] == 0 || box.counts[1] == 0 || box.counts[2] == 0;
}

template <class Visit>
JAXPOOL_INLINE inline void for_each_tap(const Pass& pass, const Box& box, Visit visit) {
  for (int d = 0; d < box.counts[0]; ++d) {
    for (int h = 0; h < box.counts[1]; ++h) {
      const int64_t row = d * pass.tap_pitch[0] + h * pass.tap_pitch[1];
      const uint32_t offset = d * pass.digit_weight[0] + h * pass.digit_weight[1];
      for (int w = 0; w < box.counts[2]; ++w) {
        visit(row + w * pass.tap_pitch[2], offset + w * pass.digit_weight[2]);
      }
    }
  }
}

template <class Arrays>
JAXPOOL_INLINE inline void write_nothing(const Arrays& arrays, const Box& box, int64_t at) {
  for (const IndexPair& beside : box.unrolled) arrays.write(at + beside.result, arrays.nothing());
}

template <class Reducer, Storage kReads, Storage kWrites>
void direct(const Pass& pass, const Box& shared_box, IndexPair origin) {
  const Arrays<Reducer, kReads, kWrites> arrays(pass);
  const Box box = shared_box;
  if (is_empty(box)) {
    return for_each_position(box, origin,
                             [&](IndexPair at) { write_nothing(arrays, box, at.result); });
  }
  const Tap* const taps = pass.taps + box.first_tap;
  const int count = box.tap_count;
  Prefetcher prefetcher = *pass.prefetcher;
  const int64_t share = (prefetcher.pace + count - 1) / count;  // a burst would hold up the loads
  for_each_position(box, origin, [&](IndexPair at) JAXPOOL_INLINE {
    prefetcher.fetch(share);
    int64_t from[kUnroll];
    typename Reducer::Partial best[kUnroll];
    JAXPOOL_EACH_UNROLLED(i) best[i] = arrays.read(from[i] = at.source + box.unrolled[i].source, 0);
    for (int t = 1; t < count; ++t) {
      prefetcher.fetch(share);
      JAXPOOL_EACH_UNROLLED(i) {
        best[i] = arrays.merge(best[i], arrays.read(from[i] + taps[t].at, taps[t].offset));
      }
    }
    JAXPOOL_EACH_UNROLLED(i) {
      arrays.write(at.result + box.unrolled[i].result, arrays.divided(best[i], box.divisor));
    }
  });
  *pass.prefetcher = prefetcher;
}

// Windows that only move forwards, as a queue made of two stacks: van Herk's and Gil and Werman's
// method, without their need for equal windows. A window is a suffix of the last block that was
// scanned backwards, merged with the prefix of what has come since. Nothing is ever subtracted.
template <class Reducer, Storage kReads, Storage kWrites>
void scan(const Pass& shared_pass, const Box& shared_box, IndexPair origin) {
  using Partial = typename Reducer::Partial;
  const Pass pass = shared_pass;
  const Box box = shared_box;
  const Arrays<Reducer, kReads, kWrites> arrays(pass);
  const int64_t pitch = pass.tap_pitch[pass.axis];
  const uint32_t weight = pass.digit_weight[pass.axis];
  const bool is_hollow = is_empty(box);
  auto* suffixes = static_cast<Partial(*)[kUnroll]>(pass.stack);

  for_each_position(box, origin, [&](IndexPair at) JAXPOOL_INLINE {
    const auto read = [&](int32_t tap, int i) JAXPOOL_INLINE {
      return arrays.read(at.source + tap * pitch + box.unrolled[i].source, tap * weight);
    };
    Partial run[kUnroll];
    JAXPOOL_EACH_UNROLLED(i) run[i] = arrays.nothing();
    int32_t block = 0, block_end = 0, next = 0;
    for (int64_t o = 0; o < pass.window_count; ++o, at.result += pass.result_pitch) {
      pass.prefetcher->step();
      const auto [first, count, divisor] = pass.windows[o];
      if (count == 0 || is_hollow) [[unlikely]] {
        write_nothing(arrays, box, at.result);
        continue;
      }
      if (first >= block_end) {
        block = first, next = block_end = first + count;
        JAXPOOL_EACH_UNROLLED(i) suffixes[count - 1][i] = run[i] = read(block_end - 1, i);
        for (int32_t tap = block_end - 2; tap >= block; --tap) {
          JAXPOOL_EACH_UNROLLED(i)
          suffixes[tap - block][i] = run[i] = arrays.merge(read(tap, i), run[i]);
        }
        JAXPOOL_EACH_UNROLLED(i) run[i] = arrays.nothing();
      }
      for (; next < first + count; ++next) {
        JAXPOOL_EACH_UNROLLED(i) run[i] = arrays.merge(run[i], read(next, i));
      }
      JAXPOOL_EACH_UNROLLED(i) {
        const Partial whole = arrays.merge(suffixes[first - block][i], run[i]);
        arrays.write(at.result + box.unrolled[i].result,
                     arrays.divided(arrays.shifted(whole, -first * weight), box.divisor * divisor));
      }
    }
  });
}

// The last resort, for windows too long to stage or to add up in one run. It reads in place, with
// channels in the first lanes and whatever follows them in the rest, and merges in three tiers.
template <class Reducer>
void walk(const Pass& pass, const Box& box, IndexPair origin) {
  using Bits = typename Reducer::Bits;
  using Lanes = typename Reducer::Lanes;
  constexpr int kTier = 1024;
  const Reducer reducer(pass);
  const auto* source = static_cast<const Bits*>(pass.source);
  const int64_t end = static_cast<const Bits*>(pass.source_end) - source;

  for_each_position(box, origin, [&](IndexPair at) {
    // "No winner" plus 1 is the first tap, which wins if nothing beats the lowest value.
    const auto start = is_empty(box) ? reducer.nothing() : reducer.shifted(reducer.nothing(), 1);
    typename Reducer::Partial low[kUnroll], middle[kUnroll], high[kUnroll];
    JAXPOOL_EACH_UNROLLED(i) low[i] = middle[i] = high[i] = start;
    uint64_t seen = 0;
    for_each_tap(pass, box, [&](int64_t tap, uint32_t offset) JAXPOOL_INLINE {
      JAXPOOL_EACH_UNROLLED(i) {
        const int64_t index = at.source + tap + box.unrolled[i].source;
        const auto bits = load_some<Lanes>(source + index, end - index);
        low[i] = reducer.merge(low[i], reducer.shifted(reducer.lift(bits), offset));
      }
      if (++seen % kTier != 0) return;
      JAXPOOL_EACH_UNROLLED(i) middle[i] = reducer.merge(middle[i], low[i]), low[i] = start;
      if (seen % (kTier * kTier) != 0) return;
      JAXPOOL_EACH_UNROLLED(i) high[i] = reducer.merge(high[i], middle[i]), middle[i] = start;
    });
    JAXPOOL_EACH_UNROLLED(i) high[i] = reducer.merge(high[i], reducer.merge(middle[i], low[i]));
    for (int i = 0; i < kUnroll; ++i) {
      const int64_t index = at.result + box.unrolled[i].result;
      const auto bits = reducer.lower(reducer.divided(high[i], box.divisor));
      store_some(static_cast<Bits*>(pass.result) + index, bits, pass.width);
      if constexpr (Reducer::kHasOffsets) {
        visit_offsets<sizeof(LaneOf<Lanes>)>(pass.offsets, pass.offset_bytes, [&](auto* to) {
          store_some(to + index, high[i].offsets, pass.width);
        });
      }
    }
  });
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
      const auto winners = load_as<Lanes>(static_cast<const uint8_t*>(pass.offsets) + index);
      const auto bits = load_as<Lanes>(static_cast<const Bits*>(pass.source) + index);
      return winners == LaneOf<Lanes>(holder.offset) ? bits : Lanes{};
    };
    pass.prefetcher->step();
    auto* result = static_cast<Bits*>(pass.result) + at.result;
    if (count <= 1) {
      JAXPOOL_EACH_UNROLLED(i) {
        store_as(result + box.unrolled[i].result, count ? share(holders[0], i) : Lanes{});
      }
      return;
    }
    typename Reducer::Partial totals[kUnroll];
    JAXPOOL_EACH_UNROLLED(i) totals[i] = Reducer::lift(share(holders[0], i));
    for (int t = 1; t < count; ++t) {
      JAXPOOL_EACH_UNROLLED(i)
      totals[i] = Reducer::merge(totals[i], Reducer::lift(share(holders[t], i)));
    }
    JAXPOOL_EACH_UNROLLED(i) store_as(result + box.unrolled[i].result, Reducer::lower(totals[i]));
  });
}

}  // namespace jaxpool::cpu::JAXPOOL_ISA
