// Between rows and vectors that hold one element of each row.
//
// Loads and stores move 16 bytes, so they do the part that crosses the halves of a register, and
// shuffles stay within 16 bytes, where every instruction set has a cheap one.
#pragma once

#include "cpu/runtime/prefetcher.h"
#include "cpu/simd/vector.h"

namespace jaxpool::cpu::JAXPOOL_ISA {

// Vectors lie `kPitch` elements apart.
template <class T, int kLanes, int kPitch = kLanes>
class Transposer {
 public:
  static void transpose_in(const void* array, const int64_t* rows, int64_t at, void* vectors,
                           int64_t count, Prefetcher& prefetcher) {
    const T* from = static_cast<const T*>(array) + at;
    T* to = static_cast<T*>(vectors);
    if (count < kColumns) {
      return for_each_element(count,
                              [&](int r, int64_t i) { to[i * kPitch + r] = from[rows[r] + i]; });
    }
    for_each_block(0, count, prefetcher, [&](int64_t i) JAXPOOL_INLINE {
      Register block[kRegisters];
      JAXPOOL_FOR(r, kRegisters) block[r] = join<kPieces>(from + i, rows + r);
      rotate<kRegisters>(block);
      JAXPOOL_FOR(r, kRegisters) store(to + i * kPitch + r * kRegisterPitch, block[r]);
    });
  }

  static void transpose_out(void* array, const int64_t* rows, int64_t at, const void* vectors,
                            int64_t count, Prefetcher& prefetcher, Caching caching) {
    const T* from = static_cast<const T*>(vectors);
    T* to = static_cast<T*>(array) + at;
    if (count < kColumns) {
      return for_each_element(count,
                              [&](int r, int64_t i) { to[rows[r] + i] = from[i * kPitch + r]; });
    }
    const int64_t whole = kPieces > 1 ? count / kWidth * kWidth : 0;
    transpose_out_registers(to, rows, from, whole, prefetcher, caching);
    for_each_block(whole, count, prefetcher, [&](int64_t i) JAXPOOL_INLINE {
      Register block[kRegisters];
      JAXPOOL_FOR(r, kRegisters) {
        block[r] = load<Register>(from + i * kPitch + r * kRegisterPitch);
      }
      rotate<kColumns>(block);
      JAXPOOL_FOR(r, kRegisters) split<kPieces>(to + i, rows + r, block[r]);
    });
  }

 private:
  static constexpr int kColumns = 16 / sizeof(T);
  static constexpr int kRegisters = kLanes < kColumns ? kLanes : kColumns;
  static constexpr int kPieces = kLanes / kRegisters, kWidth = kColumns * kPieces;
  static constexpr int kRegisterPitch = kWidth / kLanes * kPitch;
  static_assert(kPitch == kLanes || kWidth == kLanes);
  using Register = Vec<T, kWidth>;

  // Rows a power of two apart evict each other from the cache, so it pays to write a line at once.
  // This is `transpose_in` with the vectors for rows.
  static JAXPOOL_INLINE void transpose_out_registers(T* to, const int64_t* rows, const T* from,
                                                     int64_t count, Prefetcher& shared,
                                                     Caching caching) {
    int64_t vectors[kLanes];
    JAXPOOL_FOR(i, kLanes) vectors[i] = i * kPitch;
    Prefetcher prefetcher = shared;
    for (int64_t i = 0; i < count; i += kWidth) {
      for (int first = 0; first < kLanes; first += kRegisters) {
        prefetcher.step();
        Register block[kRegisters];
        JAXPOOL_FOR(r, kRegisters) {
          block[r] = join<kPieces>(from + i * kPitch + first, vectors + r);
        }
        rotate<kRegisters>(block);
        JAXPOOL_FOR(r, kRegisters) store_as(to + rows[first + r] + i, block[r], caching);
      }
    }
    shared = prefetcher;
  }

  template <class Visit>
  static void for_each_element(int64_t count, Visit visit) {
    for (int64_t i = 0; i < count; ++i) {
      for (int r = 0; r < kLanes; ++r) visit(r, i);
    }
  }

  // The last block overlaps the one before it.
  template <class Visit>
  static JAXPOOL_INLINE void for_each_block(int64_t first, int64_t count, Prefetcher& shared,
                                            Visit visit) {
    Prefetcher prefetcher = shared;
    for (int64_t i = first; i < count; i += kColumns) {
      prefetcher.step();
      visit(i + kColumns > count ? count - kColumns : i);
    }
    shared = prefetcher;
  }

  // Piece `p` of a register belongs to the row kRegisters * p further on.
  template <int pieces>
  static JAXPOOL_INLINE Vec<T, kColumns * pieces> join(const T* column, const int64_t* rows) {
    if constexpr (pieces == 1) {
      return load<Vec<T, kColumns>>(column + *rows);
    } else {
      return concatenate(join<pieces / 2>(column, rows),
                         join<pieces / 2>(column, rows + kRegisters * pieces / 2));
    }
  }

  template <int pieces>
  static JAXPOOL_INLINE void split(T* column, const int64_t* rows, Vec<T, kColumns * pieces> v) {
    if constexpr (pieces == 1) {
      store(column + *rows, v);
    } else {
      split<pieces / 2>(column, rows, half<0>(v));
      split<pieces / 2>(column, rows + kRegisters * pieces / 2, half<1>(v));
    }
  }

  template <int kHalf>
  static JAXPOOL_INLINE Register zip(Register a, Register b) {
    return [&]<size_t... i>(std::index_sequence<i...>) JAXPOOL_INLINE {
      return __builtin_shufflevector(
          a, b,
          (i / kColumns * kColumns + kHalf * kColumns / 2 + i % kColumns / 2 + i % 2 * kWidth)...);
    }(std::make_index_sequence<kWidth>());
  }

  // A perfect shuffle moves the top bit of every element's index to the bottom. This moves the top
  // digit in base `radix`.
  template <int radix>
  static JAXPOOL_INLINE void rotate(Register (&block)[kRegisters]) {
    if constexpr (radix > 1) {
      Register next[kRegisters];
      JAXPOOL_UNROLL
      for (int r = 0; r < kRegisters / 2; ++r) {
        next[2 * r] = zip<0>(block[r], block[r + kRegisters / 2]);
        next[2 * r + 1] = zip<1>(block[r], block[r + kRegisters / 2]);
      }
      JAXPOOL_FOR(r, kRegisters) block[r] = next[r];
      rotate<radix / 2>(block);
    }
  }
};

// Twice as many rows as a vector has lanes, as the sums of short floats have.
template <class T>
struct DoubleTransposer {
  static constexpr int kHalf = kLanesOf<Vec<T>>;
  using Half = Transposer<T, kHalf, 2 * kHalf>;

  static void transpose_in(const void* array, const int64_t* rows, int64_t at, void* vectors,
                           int64_t count, Prefetcher& prefetcher) {
    for (const int first : {0, kHalf}) {
      Half::transpose_in(array, rows + first, at, static_cast<T*>(vectors) + first, count,
                         prefetcher);
    }
  }
  static void transpose_out(void* array, const int64_t* rows, int64_t at, const void* vectors,
                            int64_t count, Prefetcher& prefetcher, Caching caching) {
    for (const int first : {0, kHalf}) {
      Half::transpose_out(array, rows + first, at, static_cast<const T*>(vectors) + first, count,
                          prefetcher, caching);
    }
  }
};

}  // namespace jaxpool::cpu::JAXPOOL_ISA
