// A reducer joined to the arrays of one pass, and the loops that all passes share.
#pragma once

#include "cpu/simd/reducers.h"

namespace jaxpool::cpu::JAXPOOL_ISA {

// It copies what it needs of the pass, since stores may alias anything.
template <class Reducer, Storage kReads, Storage kWrites>
class Arrays : public Reducer {
 public:
  using typename Reducer::Bits, typename Reducer::Lanes, typename Reducer::Partial;

  explicit Arrays(const KernelArguments& arguments)
      : Reducer(arguments),
        source_(arguments.source),
        result_(arguments.result),
        offset_bytes_(arguments.offset_bytes),
        caching_(arguments.caching) {}

  // The source from `at` on. Hidden from the compiler, it stays in a register, so a tap's address
  // takes no arithmetic of its own.
  JAXPOOL_INLINE char* source_at(int64_t at) const {
    char* from =
        source_.values + at * (kReads == kPartials ? Reducer::kPartialBytes : int{sizeof(Bits)});
    asm("" : "+r"(from));
    return from;
  }

  JAXPOOL_INLINE Partial read(char* from, int64_t at, uint32_t offset) const {
    if constexpr (kReads == kPartials) {
      const View view{from,
                      Reducer::kHasOffsets ? from + (source_.offsets - source_.values) : nullptr};
      return this->shifted(this->load_partial(view, at), offset);
    } else {
      return lifted(load_as<Lanes>(reinterpret_cast<const Bits*>(from) + at), offset);
    }
  }

  JAXPOOL_INLINE Partial lifted(Lanes bits, uint32_t offset) const {
    return this->shifted(this->template lift<kInOrder>(bits), offset);
  }

  JAXPOOL_INLINE void write(int64_t at, Partial value, int lanes = kLanesOf<Lanes>) const {
    if constexpr (kWrites == kPartials) {
      this->store_partial(result_, at, value, lanes);
    } else {
      store_some(reinterpret_cast<Bits*>(result_.values) + at,
                 this->template lower<kInOrder>(value), lanes, caching_);
      if constexpr (Reducer::kHasOffsets) {
        visit_offsets<sizeof(LaneOf<Lanes>)>(
            result_.offsets, offset_bytes_,
            [&](auto* to) JAXPOOL_INLINE { store_some(to + at, value.offsets, lanes); });
      }
    }
  }

 private:
  // Partial results are plain arrays, which the next pass may read at any position.
  static constexpr bool kInOrder = kReads == kPartials || kWrites == kPartials;

  View source_, result_;
  int offset_bytes_;
  Caching caching_;
};

// Makes `copies` of the pixel at `to`, itself included, in runs that double in length.
__attribute__((noinline)) inline void repeat(char* to, int64_t bytes, int64_t copies) {
  for (int64_t done = bytes, all = bytes * copies; done < all; done *= 2) {
    memcpy(to + done, to, lesser(done, all - done));
  }
}

// The same for fewer channels than lanes. The spare lanes compute on whatever follows in memory.
template <class Reducer, Storage kReads>
class NarrowArrays : public Reducer {
 public:
  using typename Reducer::Bits, typename Reducer::Lanes, typename Reducer::Partial;

  explicit NarrowArrays(const KernelArguments& arguments)
      : Reducer(arguments),
        source_(arguments.source),
        result_(arguments.result),
        source_count_(kReads == kElements
                          ? (arguments.source_end - arguments.source.values) / int64_t{sizeof(Bits)}
                          : 0),
        offset_bytes_(arguments.offset_bytes),
        channels_(arguments.channels),
        writes_partials_(arguments.writes_partials) {}

  JAXPOOL_INLINE Partial read(int64_t at, uint32_t offset) const {
    if constexpr (kReads == kPartials) {
      return this->shifted(this->load_partial(source_, at), offset);
    } else {
      const Bits* from = reinterpret_cast<const Bits*>(source_.values) + at;
      const Lanes bits =
          source_count_ - at >= kLanes ? load_as<Lanes>(from) : load_last(from, source_count_ - at);
      return this->shifted(this->template lift<true>(bits), offset);
    }
  }

  JAXPOOL_INLINE void write(int64_t at, Partial value, bool may_spill, int64_t copies) const {
    const int bytes = writes_partials_ ? Reducer::kPartialBytes : sizeof(Bits);
    const int offset_bytes = writes_partials_ ? Reducer::kPartialBytes : offset_bytes_;
    const View to{result_.values + at * bytes,
                  Reducer::kHasOffsets ? result_.offsets + at * offset_bytes : nullptr};
    store_lanes(to, value, may_spill ? kLanes : channels_);
    if (copies == 1) [[likely]] {
      return;
    }
    repeat(to.values, channels_ * bytes, copies);
    if constexpr (Reducer::kHasOffsets) repeat(to.offsets, channels_ * offset_bytes, copies);
  }

 private:
  static constexpr int kLanes = kLanesOf<Lanes>;

  __attribute__((noinline, cold)) static Lanes load_last(const Bits* from, int64_t count) {
    return load_some<Lanes>(from, count);
  }

  JAXPOOL_INLINE void store_lanes(View to, Partial value, int lanes) const {
    if (writes_partials_) return this->store_partial(to, 0, value, lanes);
    store_some(reinterpret_cast<Bits*>(to.values), this->template lower<true>(value), lanes);
    if constexpr (Reducer::kHasOffsets) {
      visit_offsets<sizeof(LaneOf<Lanes>)>(
          to.offsets, offset_bytes_,
          [&](auto* offsets) JAXPOOL_INLINE { store_some(offsets, value.offsets, lanes); });
    }
  }

  View source_, result_;
  int64_t source_count_;
  int offset_bytes_, channels_;
  bool writes_partials_;
};

template <class Visit>
JAXPOOL_INLINE inline void for_each_position(const Box& box, IndexPair line, Visit visit) {
  for (int64_t i = box.outer.count; i > 0; --i, line = line + box.outer.step) {
    IndexPair at = line;
    for (int64_t j = box.inner.count; j > 0; --j, at = at + box.inner.step) visit(at);
  }
}

}  // namespace jaxpool::cpu::JAXPOOL_ISA
