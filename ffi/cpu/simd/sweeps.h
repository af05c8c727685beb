// The loops of every kernel on a canvas.
#pragma once

#include "cpu/simd/vector.h"
#include "cpu/statistic_kernels.h"

namespace jaxpool::cpu::JAXPOOL_ISA {

template <int kCount>
using Vectors = std::integral_constant<int, kCount>;

// Calls step(position, Vectors<count>) for groups of vectors that cover the runs. It takes each of
// the counts for as long as that many are left, so the last must be 1.
template <class T, int... kCounts, class Step>
JAXPOOL_INLINE inline void for_each_group(const Sweep& sweep, Step step) {
  constexpr int kLanes = kLanesOf<Vec<T>>;
  const int64_t length = sweep.length, run_pitch = sweep.run_pitch;
  for (int64_t first = 0, runs = sweep.runs; runs > 0; --runs, first += run_pitch) {
    int64_t at = first;
    const auto take = [&](auto count) JAXPOOL_INLINE {
      for (; at + (count - 1) * kLanes < first + length; at += count * kLanes) step(at, count);
    };
    (take(Vectors<kCounts>()), ...);
  }
}

// A sweep's planes, with nothing that a store could be taken to change.
template <class T>
class Planes {
 public:
  using V = Vec<T>;
  static constexpr int kLanes = kLanesOf<V>;

  explicit Planes(const Sweep& sweep)
      : first_(static_cast<T*>(sweep.planes)),
        other_(static_cast<T*>(sweep.other_planes)),
        valid_(sweep.valid),
        pitch_(sweep.plane_pitch) {}

  JAXPOOL_INLINE V read(int plane, int64_t at) const {
    return load<V>(first_ + plane * pitch_ + at);
  }
  JAXPOOL_INLINE void write(int plane, int64_t at, V v) const {
    store(first_ + plane * pitch_ + at, v);
  }
  JAXPOOL_INLINE V read_other(int plane, int64_t at) const {
    return load<V>(other_ + plane * pitch_ + at);
  }
  JAXPOOL_INLINE void write_other(int plane, int64_t at, V v) const {
    store(other_ + plane * pitch_ + at, v);
  }
  JAXPOOL_INLINE bool has_mask() const { return valid_; }
  // `v` where the elements are valid, and `fill` elsewhere.
  template <class W>
  JAXPOOL_INLINE W masked(int64_t at, W v, W fill = W{}) const {
    return valid_ ? (load_as<Vec<Unsigned<sizeof(T)>>>(valid_ + at) != 0 ? v : fill) : v;
  }

 private:
  T *const first_, *const other_;
  const uint8_t* const valid_;
  const int64_t pitch_;
};

}  // namespace jaxpool::cpu::JAXPOOL_ISA
