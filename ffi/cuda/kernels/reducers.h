// What is computed over a window, apart from how a kernel walks it. A reducer of N lanes provides
//   padding()                       the element that changes nothing
//   lift(values, offset_of)         elements as a Partial; offset_of(lane) says where they lie
//   merge(earlier, later)           adds the later Partial to the earlier
//   shifted(partial, by)            the same Partial with its offsets moved
//   write(partial, denominator_of, place)    finishes it and calls place(array, pack)
#pragma once

#include "common/problem.h"
#include "cuda/kernels/pack.h"

namespace jaxpool::gpu {

// Offsets in the unsigned type that the call has for them.
struct Offsets {
  void* data;
  int bytes;

  // Calls `use` with a typed pointer. Types wider than kWidest are left out of the kernel.
  template <int kWidest, class Use>
  JAXPOOL_DEVICE void visit(Use use) const {
    if (kWidest == 1 || bytes == 1) return use(static_cast<uint8_t*>(data));
    if constexpr (kWidest >= 2) {
      if (kWidest == 2 || bytes == 2) return use(static_cast<uint16_t*>(data));
    }
    if constexpr (kWidest == 4) use(static_cast<uint32_t*>(data));
  }
};

inline constexpr uint32_t kNoWinner = UINT32_MAX;

// A Problem as a kernel parameter.
template <class T>
struct Operands {
  using Format = T;
  using Bits = typename T::Bits;
  using Wide = typename T::Wide;
  using Real = std::conditional_t<Floating<T>, Wide, float>;

  explicit Operands(const Problem& problem)
      : source(static_cast<const Bits*>(problem.source)),
        result(static_cast<Bits*>(problem.result)),
        offsets{problem.offsets, size_of(problem.offset_dtype)},
        divisor(Real(problem.divisor)),
        activation(problem.activation),
        flip(problem.minimum ? T::kFlip : 0) {}

  JAXPOOL_DEVICE Wide ceiling() const {
    using Limits = std::numeric_limits<Wide>;
    return activation == Activation::kRelu6 ? 6 : Floating<T> ? Limits::infinity() : Limits::max();
  }

  JAXPOOL_DEVICE bool has_slope(Bits bits) const {
    const Wide value = T::widen(bits);
    return value > 0 && (activation != Activation::kRelu6 || value < 6);
  }

  template <int N>
  JAXPOOL_DEVICE Pack<Bits, N> activated(const Pack<Bits, N>& values) const {
    return rounded<T, N>([&](int lane) {
      const Wide value = T::widen(values[lane]);
      return value <= 0 ? Wide{0} : value > ceiling() ? ceiling() : value;  // NaN stays
    });
  }

  const Bits* source;
  Bits* result;
  Offsets offsets;
  Real divisor;
  Activation activation;
  Bits flip;
};

// The first greatest element and its offset. With kPairs, a register holds two 16-bit values and
// another their offsets.
template <class T, int N, bool kPairs = (Pairable<T> && N > 1)>
struct Extremum : Operands<T> {
  using Operands<T>::Operands;
  using Bits = typename T::Bits;
  using Values = Pack<Bits, N>;
  using Key = std::conditional_t<kPairs, uint32_t, typename T::Wide>;
  static constexpr int kLanes = N, kKeys = kPairs ? N / 2 : N;

  struct alignas(N > 2 ? 16 : 8) Partial {
    Key keys[kKeys];
    uint32_t offsets[kKeys];
  };

  JAXPOOL_DEVICE Bits padding() const { return T::kLowest ^ this->flip; }

  template <class OffsetOf>
  JAXPOOL_DEVICE Partial lift(const Values& values, OffsetOf offset_of) const {
    const Values flipped = values ^ this->flip;
    Partial partial;
    JAXPOOL_UNROLL
    for (int i = 0; i < kKeys; ++i) {
      if constexpr (kPairs) {
        partial.keys[i] = flipped.words[i];
        partial.offsets[i] = Pack<uint16_t, N>::of(offset_of).words[i];
      } else {
        partial.keys[i] = T::widen(flipped[i]);
        partial.offsets[i] = offset_of(i);
      }
    }
    return partial;
  }

  // NaN beats every number, and nothing beats NaN.
  static JAXPOOL_DEVICE bool beats(Key a, Key b) { return !(a <= b) & (b == b); }

  static JAXPOOL_DEVICE void merge(Partial& earlier, const Partial& later) {
    JAXPOOL_UNROLL
    for (int i = 0; i < kKeys; ++i) {
      if constexpr (kPairs) {
        using Pair = typename T::Pair;
        const Pair a = bit_cast<Pair>(later.keys[i]), b = bit_cast<Pair>(earlier.keys[i]);
        const uint32_t wins = __hgtu2_mask(a, b) & __heq2_mask(b, b);
        earlier.keys[i] = (later.keys[i] & wins) | (earlier.keys[i] & ~wins);
        earlier.offsets[i] = (later.offsets[i] & wins) | (earlier.offsets[i] & ~wins);
      } else {
        take_if(beats(later.keys[i], earlier.keys[i]), earlier, later, i);
      }
    }
  }

  // For partials whose elements interleave: offsets settle the ties.
  static JAXPOOL_DEVICE void merge_unordered(Partial& a, const Partial& b) {
    static_assert(!kPairs);
    JAXPOOL_UNROLL
    for (int i = 0; i < N; ++i) {
      const bool is_first = b.offsets[i] < a.offsets[i];
      take_if(is_first ? !beats(a.keys[i], b.keys[i]) : beats(b.keys[i], a.keys[i]), a, b, i);
    }
  }

  static JAXPOOL_DEVICE Partial shifted(Partial partial, int by) {
    JAXPOOL_UNROLL
    for (int i = 0; i < kKeys; ++i) partial.offsets[i] += uint32_t(by) * (kPairs ? 0x10001 : 1);
    return partial;
  }

  // One lane of a Partial of a wider reducer, whose lanes were neighbours in the same window.
  template <class Wider>
  static JAXPOOL_DEVICE Partial from_lane(const Wider& wider, int lane, int lanes) {
    return {{wider.keys[lane]}, {wider.offsets[lane] * lanes + lane}};
  }

  template <int kWidestOffset, class DenominatorOf, class Place>
  JAXPOOL_DEVICE void write(const Partial& partial, DenominatorOf, Place place) const {
    Values values;
    Pack<std::conditional_t<(N > 1), uint16_t, uint32_t>, N> winners;
    if constexpr (kPairs) {
      values = bit_cast<Values>(partial.keys);
      winners = bit_cast<decltype(winners)>(partial.offsets);
    } else {
      values = rounded<T, N>([&](int lane) { return partial.keys[lane]; });
      winners = winners.of([&](int lane) { return partial.offsets[lane]; });
    }
    values = values ^ this->flip;
    if (this->activation != Activation::kNone) {
      winners = winners.of(
          [&](int lane) { return this->has_slope(values[lane]) ? winners[lane] : kNoWinner; });
      values = this->activated(values);
    }
    place(this->result, values);
    if (!this->offsets.data) return;
    this->offsets.template visit<kWidestOffset>([&]<class Offset>(Offset* offsets) {
      place(offsets, Pack<Offset, N>::of([&](int lane) { return winners[lane]; }));
    });
  }

 private:
  static JAXPOOL_DEVICE void take_if(bool wins, Partial& into, const Partial& from, int i) {
    into.keys[i] = wins ? from.keys[i] : into.keys[i];
    into.offsets[i] = wins ? from.offsets[i] : into.offsets[i];
  }
};

template <class T, int N>
struct Sum : Operands<T> {
  using Operands<T>::Operands;
  using Bits = typename T::Bits;
  using Values = Pack<Bits, N>;
  using Total = std::conditional_t<Floating<T>, typename T::Wide, uint32_t>;  // integers wrap
  static constexpr int kLanes = N;

  struct alignas(N > 1 ? 16 : sizeof(Total)) Partial {
    Total totals[N];
  };

  JAXPOOL_DEVICE Bits padding() const { return 0; }

  template <class OffsetOf>
  JAXPOOL_DEVICE Partial lift(const Values& values, OffsetOf) const {
    Partial partial;
    JAXPOOL_UNROLL
    for (int i = 0; i < N; ++i) partial.totals[i] = T::widen(values[i]);
    return partial;
  }

  static JAXPOOL_DEVICE void merge(Partial& earlier, const Partial& later) {
    JAXPOOL_UNROLL
    for (int i = 0; i < N; ++i) earlier.totals[i] += later.totals[i];
  }
  static JAXPOOL_DEVICE void merge_unordered(Partial& a, const Partial& b) { merge(a, b); }

  static JAXPOOL_DEVICE Partial shifted(const Partial& partial, int) { return partial; }

  static JAXPOOL_DEVICE Partial scaled(Partial partial, Total by) {
    JAXPOOL_UNROLL
    for (int i = 0; i < N; ++i) partial.totals[i] *= by;
    return partial;
  }

  template <class Wider>
  static JAXPOOL_DEVICE Partial from_lane(const Wider& wider, int lane, int) {
    return {{wider.totals[lane]}};
  }

  template <int kWidestOffset, class DenominatorOf, class Place>
  JAXPOOL_DEVICE void write(const Partial& partial, DenominatorOf denominator_of,
                            Place place) const {
    Values values = rounded<T, N>([&](int lane) {
      if constexpr (Floating<T>) {
        return denominator_of(lane).divide(partial.totals[lane]);
      } else {
        return partial.totals[lane];
      }
    });
    if (this->activation != Activation::kNone) values = this->activated(values);
    place(this->result, values);
  }
};

// The same answer for every lane.
template <class T>
struct Uniform {
  T value;
  JAXPOOL_DEVICE T operator()(int) const { return value; }
};
template <class T>
JAXPOOL_DEVICE Uniform<T> uniform(T value) {
  return {value};
}

// The Partial of no element. It ties with the lowest value, so `offset` is what a window of nothing
// but lowest values reports.
template <class Reducer>
JAXPOOL_DEVICE typename Reducer::Partial nothing(const Reducer& reducer, uint32_t offset) {
  return reducer.lift(Reducer::Values::filled(reducer.padding()), uniform(offset));
}

// The reducer of a forward op. Values alone take the same kernels as values with offsets.
template <Op op, class T, int N, bool kPairs = (Pairable<T> && N > 1)>
using ReducerOf = std::conditional_t<op == Op::kSum, Sum<T, N>, Extremum<T, N, kPairs>>;

constexpr bool is_backward(Op op) { return op == Op::kScatter || op == Op::kSpread; }

// Vector kernels keep offsets in 16 bits.
constexpr int widest_offset(int lanes) { return lanes > 1 ? 2 : 4; }

inline bool is_aligned(const void* address, int64_t bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

// Whether every buffer can be accessed `lanes` elements at a time from its start.
inline bool is_aligned(const Problem& problem, int lanes) {
  const int bytes = lanes * size_of(problem.dtype), offset_bytes = size_of(problem.offset_dtype);
  return is_aligned(problem.source, bytes) && is_aligned(problem.result, bytes) &&
         is_aligned(problem.offsets, lanes * offset_bytes) && offset_bytes <= widest_offset(lanes);
}

inline bool has_channel_vectors(const Problem& problem, int lanes) {
  return problem.geometry.inner % lanes == 0 && is_aligned(problem, lanes);
}

}  // namespace jaxpool::gpu
