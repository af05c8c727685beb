// Long windows along one axis, at a cost that does not depend on their length. Each is a suffix of
// one block and a prefix of the next (van Herk, Gil and Werman), so nothing is ever subtracted.
//
// A *part* sums up some neighbouring elements. `add` gives it one more, and `finish` makes a
// window's results from its two parts.
#pragma once

#include "cpu/simd/folds.h"
#include "cpu/simd/transfers.h"

namespace jaxpool::cpu::JAXPOOL_ISA {

// One position in the planes of a Roll. An element that is not valid is all ones, which is a NaN.
template <class T>
struct Cell {
  using V = Vec<T>;
  using Bits = Vec<Unsigned<sizeof(T)>>;

  JAXPOOL_INLINE V operator[](int plane) const { return load<V>(at + plane * pitch); }
  JAXPOOL_INLINE void write(int plane, V v) const { store(at + plane * pitch, v); }
  JAXPOOL_INLINE auto is_valid(int plane) const { return Bits((*this)[plane]) != ~Bits{}; }

  T* at;
  int64_t pitch;
};

template <class T>
void load_marked(const Transfer& shared) {
  using Bits = typename Cell<T>::Bits;
  const Transfer transfer = shared;
  const auto* from = static_cast<const LaneOf<Bits>*>(transfer.from);
  const auto* mask = static_cast<const uint8_t*>(transfer.entry_data);
  auto* to = static_cast<LaneOf<Bits>*>(transfer.to);
  for_each_vector<kLanesOf<Bits>>(
      transfer, [=](int64_t i, int64_t j, int64_t count) JAXPOOL_INLINE {
        fetch_ahead(from + i);
        const Bits bits = load_some<Bits>(from + i, count), other_nan = ~Bits{} - 1;
        const Bits valid = bits < other_nan ? bits : other_nan;
        store_some(to + j, mask ? (load_some<Bits>(mask + i, count) == 0 ? ~Bits{} : valid) : valid,
                   count);
      });
}

// x -> the mean, and perhaps the count
template <class T>
struct MeanPart {
  using V = Vec<T>;
  struct Kept {
    V count, sum;
  };

  JAXPOOL_INLINE void add(Cell<T> cell) {
    const auto is_valid = cell.is_valid(0);
    count = add_where(is_valid, count, splat<V>(1)), recent = add_where(is_valid, recent, cell[0]);
  }
  JAXPOOL_INLINE void compensate() { recent = add_with_error(total, recent); }
  JAXPOOL_INLINE Kept kept() const { return {count, total + recent}; }

  static JAXPOOL_INLINE void finish(const Roll& roll, Kept a, Kept b, Cell<T>, Cell<T> result) {
    const V count = a.count + b.count, mean = (a.sum + b.sum) / count;
    result.write(0,
                 count < T(roll.min_count) ? splat<V>(std::numeric_limits<T>::quiet_NaN()) : mean);
    if (roll.result_count > 1) result.write(1, count);
  }

  V count{}, total{}, recent{};
};

// x -> perhaps the first three moments; and the variance or its root. Welford's updates, and Chan's
// merge.
template <class T>
struct MomentPart {
  using V = Vec<T>;
  using Kept = MomentPart;

  JAXPOOL_INLINE void add(Cell<T> cell) {
    const auto is_valid = cell.is_valid(0);
    const V share = 1 / (count + 1);
    anchor = count == 0 ? (is_valid ? cell[0] : V{}) : anchor;
    const V distance = is_valid ? (cell[0] - anchor) - shift : V{};
    shift = multiply_add(distance, share, shift);
    squares = multiply_add(distance, multiply_add(distance, -share, distance), squares);
    count = add_where(is_valid, count, splat<V>(1));
  }
  JAXPOOL_INLINE void compensate() {}
  JAXPOOL_INLINE Kept kept() const { return *this; }

  static JAXPOOL_INLINE void finish(const Roll& roll, Kept a, Kept b, Cell<T>, Cell<T> result) {
    const V count = a.count + b.count, share = b.count / (count > 0 ? count : splat<V>(1));
    const V apart = (b.anchor - a.anchor) + (b.shift - a.shift);
    const V squares = multiply_add(a.count * share * apart, apart, a.squares + b.squares);
    const V y = variance_of(count, squares, T(roll.ddof), T(roll.min_count), roll.takes_root);
    if (roll.result_count == 1) return result.write(0, y);
    result.write(kWeight, count);
    result.write(kAnchor, a.count > 0 ? a.anchor : b.anchor);
    const V shift = a.count > 0 ? multiply_add(share, apart, a.shift) : b.shift;
    result.write(kShift, squares == squares ? shift : squares);
    result.write(kSquares, y);
  }

  V count{}, anchor{}, shift{}, squares{};
};

// x at the result's position; and the cotangent, anchor and shift of each window -> deviations
template <class T>
struct SharePart {
  using V = Vec<T>;
  using Kept = SharePart;

  JAXPOOL_INLINE void add(Cell<T> cell) {
    const V g = cell[1], size = g < 0 ? -g : g, former = anchor;
    anchor = size > most ? cell[2] : anchor;
    most = size > most ? size : most;
    const V own = g != 0 ? g * ((cell[2] - anchor) + cell[3]) : V{};
    excess += multiply_add(total, former - anchor, own);
    total += g;
  }
  JAXPOOL_INLINE void compensate() {}
  JAXPOOL_INLINE Kept kept() const { return *this; }

  static JAXPOOL_INLINE void finish(const Roll&, Kept a, Kept b, Cell<T> first, Cell<T> result) {
    const auto of = [x = first[0]](Kept part) JAXPOOL_INLINE {
      return (part.total != 0 ? part.total * (x - part.anchor) : V{}) - part.excess;
    };
    result.write(0, first.is_valid(0) ? of(a) + of(b) : V{});
  }

  V most{}, anchor{}, total{}, excess{};
};

// The suffixes of a block are found while the prefixes of the same block finish earlier windows.
// Each is a chain of steps that wait for each other, so the two take hardly longer than one.
template <template <class> class Kind, class T>
void roll(const Roll& shared) {
  using Part = Kind<T>;
  using Kept = typename Part::Kept;
  const Roll roll = shared;
  const int64_t window = roll.window, step = roll.step;
  for (int64_t column = 0; column < step && column < roll.length; column += kLanesOf<Vec<T>>) {
    const int64_t results = (roll.length - column + step - 1) / step;
    const auto cell = [&](void* planes, int64_t i) JAXPOOL_INLINE {
      return Cell<T>{static_cast<T*>(planes) + column + i * step, roll.plane_pitch};
    };
    // A new suffix takes the place of the one that was just used, so they run both ways by turns.
    Kept* slot = static_cast<Kept*>(roll.suffixes);
    int64_t onward = 1;
    const auto take_block = [&](int64_t first, int64_t count, bool finishes,
                                bool has_next) JAXPOOL_INLINE {
      Part prefix, suffix;
      const int64_t next = first + window;
      for (int64_t i = 0; i < count; prefix.compensate(), suffix.compensate()) {
        const int64_t stop = count - i > kMaxPlainRolledTerms ? i + kMaxPlainRolledTerms : count;
        for (; i < stop; ++i, slot += onward) {
          if (finishes) {
            if (i > 0) prefix.add(cell(roll.sources, next + i - 1));
            Part::finish(roll, *slot, prefix.kept(), cell(roll.sources, first + i),
                         cell(roll.results, first + i));
          }
          if (has_next)
            suffix.add(cell(roll.sources, next + window - 1 - i)), *slot = suffix.kept();
        }
      }
      onward = -onward, slot += onward;
    };
    int64_t first = 0;
    take_block(-window, window, false, true);
    for (; first + window < results; first += window) take_block(first, window, true, true);
    take_block(first, results - first, true, false);
  }
}

}  // namespace jaxpool::cpu::JAXPOOL_ISA
