// What is computed over a window, apart from how a kernel walks it. A reducer of N lanes provides
//   padding()                       the element that changes nothing
//   lift(values, offset_of)         elements as a Partial; offset_of(lane) says where they lie
//   merge(earlier, later)           adds the later Partial to the earlier
//   shifted(partial, by)            the same Partial with its offsets moved
//   kRounds                         whether merges round, so that long runs need an Accumulator
//   kIsIdempotent                   whether merging an element twice changes nothing
//   write(partial, denominator_of, place)    finishes it and calls place(array, pack), which
//                                            converts the pack to the array's type
#pragma once

#include "common/problem.h"
#include "cuda/kernels/pack.h"

namespace jaxpool::gpu {

// Offsets in the unsigned type that the call has for them.
struct Offsets {
  void* data;
  int bytes;

  // Calls `use` with a typed pointer. Types wider than kMaxBytes are left out of the kernel.
  template <int kMaxBytes, class Use>
  JAXPOOL_DEVICE void visit(Use use) const {
    if (kMaxBytes == 1 || bytes == 1) return use(static_cast<uint8_t*>(data));
    if constexpr (kMaxBytes >= 2) {
      if (kMaxBytes == 2 || bytes == 2) return use(static_cast<uint16_t*>(data));
    }
    if constexpr (kMaxBytes == 4) use(static_cast<uint32_t*>(data));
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

// The first greatest element, and with kOffsets where it lies. With kPairs, a register holds two
// 16-bit values and another their offsets.
template <class T, int N, bool kOffsets = true, bool kPairs = (Pairable<T> && N > 1)>
struct Extremum : Operands<T> {
  using Operands<T>::Operands;
  using Bits = typename T::Bits;
  using Values = Pack<Bits, N>;
  using Key = std::conditional_t<kPairs, uint32_t, typename T::Wide>;
  static constexpr int kLanes = N, kKeys = kPairs ? N / 2 : N;
  static constexpr bool kRounds = false, kIsIdempotent = true;

  struct Keys {
    Key keys[kKeys];
  };
  struct KeysAndOffsets {
    Key keys[kKeys];
    uint32_t offsets[kKeys];
  };
  using Partial = std::conditional_t<kOffsets, KeysAndOffsets, Keys>;

  JAXPOOL_DEVICE Bits padding() const { return T::kLowest ^ this->flip; }

  template <class OffsetOf>
  JAXPOOL_DEVICE Partial lift(const Values& values, [[maybe_unused]] OffsetOf offset_of) const {
    const Values flipped = values ^ this->flip;
    Partial partial;
    JAXPOOL_UNROLL
    for (int i = 0; i < kKeys; ++i) {
      if constexpr (kPairs) {
        partial.keys[i] = flipped.words[i];
        if constexpr (kOffsets) partial.offsets[i] = Pack<uint16_t, N>::of(offset_of).words[i];
      } else {
        partial.keys[i] = T::widen(flipped[i]);
        if constexpr (kOffsets) partial.offsets[i] = offset_of(i);
      }
    }
    return partial;
  }

  static JAXPOOL_DEVICE void merge(Partial& earlier, const Partial& later) {
    JAXPOOL_UNROLL
    for (int i = 0; i < kKeys; ++i) {
      if constexpr (kPairs) {
        using Pair = typename T::Pair;
        const uint32_t wins =
            beats_mask(bit_cast<Pair>(later.keys[i]), bit_cast<Pair>(earlier.keys[i]));
        earlier.keys[i] = select_bits(wins, later.keys[i], earlier.keys[i]);
        if constexpr (kOffsets) {
          earlier.offsets[i] = select_bits(wins, later.offsets[i], earlier.offsets[i]);
        }
      } else {
        take_if(beats(later.keys[i], earlier.keys[i]), earlier, later, i);
      }
    }
  }

  // For partials whose elements interleave. Offsets settle the ties, even for values alone: they
  // decide the sign of a zero.
  static JAXPOOL_DEVICE void merge_unordered(Partial& a, const Partial& b) {
    static_assert(!kPairs);
    JAXPOOL_UNROLL
    for (int i = 0; i < N; ++i) {
      const bool is_first = b.offsets[i] < a.offsets[i];
      take_if(is_first ? !beats(a.keys[i], b.keys[i]) : beats(b.keys[i], a.keys[i]), a, b, i);
    }
  }

  static JAXPOOL_DEVICE Partial shifted(Partial partial, [[maybe_unused]] uint32_t by) {
    if constexpr (kOffsets) {
      JAXPOOL_UNROLL
      for (int i = 0; i < kKeys; ++i) partial.offsets[i] += by * (kPairs ? 0x10001 : 1);
    }
    return partial;
  }

  // One lane of a Partial of a wider reducer, whose lanes were neighbours in the same window.
  template <class Wider>
  static JAXPOOL_DEVICE Partial from_lane(const Wider& wider, int lane, int lanes) {
    return {{wider.keys[lane]}, {wider.offsets[lane] * lanes + lane}};
  }

  template <int kMaxOffsetBytes, class DenominatorOf, class Place>
  JAXPOOL_DEVICE void write(const Partial& partial, DenominatorOf, Place place) const {
    Values values;
    if constexpr (kPairs) {
      values = bit_cast<Values>(partial.keys);
    } else {
      values = rounded<T, N>([&](int lane) { return partial.keys[lane]; });
    }
    values = values ^ this->flip;
    if constexpr (kOffsets) {
      if (this->offsets.data) write_offsets<kMaxOffsetBytes>(partial, values, place);
    }
    if (this->activation != Activation::kNone) values = this->activated(values);
    place(this->result, values);
  }

 private:
  template <int kMaxOffsetBytes, class Place>
  JAXPOOL_DEVICE void write_offsets(const Partial& partial, const Values& values,
                                    Place place) const {
    Pack<std::conditional_t<(N > 1), uint16_t, uint32_t>, N> winners;
    if constexpr (kPairs) {
      winners = bit_cast<decltype(winners)>(partial.offsets);
    } else {
      winners = winners.of([&](int lane) { return partial.offsets[lane]; });
    }
    if (this->activation != Activation::kNone) {
      winners = winners.of(
          [&](int lane) { return this->has_slope(values[lane]) ? winners[lane] : kNoWinner; });
    }
    this->offsets.template visit<kMaxOffsetBytes>([&](auto* offsets) { place(offsets, winners); });
  }

  static JAXPOOL_DEVICE uint32_t select_bits(uint32_t mask, uint32_t ones, uint32_t zeros) {
    return (ones & mask) | (zeros & ~mask);
  }

  static JAXPOOL_DEVICE void take_if(bool wins, Partial& into, const Partial& from, int i) {
    into.keys[i] = wins ? from.keys[i] : into.keys[i];
    if constexpr (kOffsets) into.offsets[i] = wins ? from.offsets[i] : into.offsets[i];
  }
};

template <class T, int N>
struct Sum : Operands<T> {
  using Operands<T>::Operands;
  using Bits = typename T::Bits;
  using Values = Pack<Bits, N>;
  using Total = std::conditional_t<Floating<T>, typename T::Wide, uint32_t>;  // integers wrap
  static constexpr int kLanes = N;
  static constexpr bool kRounds = Floating<T>, kIsIdempotent = false;

  struct Partial {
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

  static JAXPOOL_DEVICE Partial shifted(const Partial& partial, uint32_t) { return partial; }

  static JAXPOOL_DEVICE Partial scaled(Partial partial, Total by) {
    JAXPOOL_UNROLL
    for (int i = 0; i < N; ++i) partial.totals[i] *= by;
    return partial;
  }

  template <class Wider>
  static JAXPOOL_DEVICE Partial from_lane(const Wider& wider, int lane, int) {
    return {{wider.totals[lane]}};
  }

  template <int kMaxOffsetBytes, class DenominatorOf, class Place>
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

// A long run of merges, whose rounding error does not grow with its length. Merge into `recent`,
// and call `added` after every few.
template <class Reducer>
class Accumulator {
 public:
  using Partial = typename Reducer::Partial;

  JAXPOOL_DEVICE explicit Accumulator(const Partial& first) : recent(first) {}

  JAXPOOL_DEVICE void added([[maybe_unused]] int terms) {
    if constexpr (Reducer::kRounds) {
      pending_ += terms;
      if (pending_ >= kPlainTerms) settle();
    }
  }

  JAXPOOL_DEVICE Partial total() const {
    Partial all = recent;
    if constexpr (Reducer::kRounds) Reducer::merge(all, settled_);
    return all;
  }

  Partial recent;

 private:
  // Kahan's step: what the addition rounds away starts the next few terms.
  JAXPOOL_DEVICE void settle() {
    JAXPOOL_UNROLL
    for (int i = 0; i < Reducer::kLanes; ++i) {
      const auto sum = settled_.totals[i] + recent.totals[i];
      const auto lost = (settled_.totals[i] - sum) + recent.totals[i];
      recent.totals[i] = sum - sum == 0 ? lost : 0;  // an infinite sum has lost nothing
      settled_.totals[i] = sum;
    }
    pending_ = 0;
  }

  Partial settled_ = {};
  int pending_ = 0;
};

// Merges read(i) for i = first, first + step, ... below `end`.
template <class Reducer, class Index, class Read>
JAXPOOL_DEVICE void accumulate(Accumulator<Reducer>& accumulator, Index first, Index end,
                               Index step, Read read) {
  JAXPOOL_UNROLL_BY(1)
  for (Index i = first; i < end;) {
    const Index stop = Reducer::kRounds ? least(end, i + kPlainTerms * step) : end;
    int terms = 0;
    JAXPOOL_UNROLL_BY(4)
    for (; i < stop; i += step, terms += Reducer::kRounds)
      Reducer::merge(accumulator.recent, read(i));
    accumulator.added(terms);
  }
}

template <Op op>
inline constexpr bool kIsBackward = operation(op).direction == Direction::kBackward;

// The two gradients. `launch_pooling` lets no other backward op through.
template <Op op>
inline constexpr bool kScatters = kIsBackward<op> && algebra(op).scatters();
template <Op op>
inline constexpr bool kSpreads = kIsBackward<op> && algebra(op).sums();

// A kind of merge that has no reducer does not compile.
template <Merge merge, class T, int N, bool kOffsets, bool kPairs>
struct ReducerOfMerge;
template <class T, int N, bool kOffsets, bool kPairs>
struct ReducerOfMerge<Merge::kCompare, T, N, kOffsets, kPairs> {
  using Type = Extremum<T, N, kOffsets, kPairs>;
};
template <class T, int N, bool kOffsets, bool kPairs>
struct ReducerOfMerge<Merge::kAdd, T, N, kOffsets, kPairs> {
  using Type = Sum<T, N>;
};

// The reducer of an op. Where leaving offsets out gains too little to earn a kernel of its own,
// values alone take the kernel of values with offsets.
template <Op op, class T, int N>
using ReducerOf =
    typename ReducerOfMerge<algebra(op).merge, T, N, algebra(op).finds_offsets() || !Tuned<T>,
                            (Pairable<T> && N > 1)>::Type;
template <Op op, class T, int N, bool kPairs = (Pairable<T> && N > 1)>
using SharedReducerOf = typename ReducerOfMerge<algebra(op).merge, T, N, true, kPairs>::Type;

}  // namespace jaxpool::gpu
