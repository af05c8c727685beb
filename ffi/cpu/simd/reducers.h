// What is computed over a window, apart from how a kernel walks it. A reducer provides
//   Bits, Lanes                an element as stored, and a vector of them as loaded
//   lift(lanes), lower(partial)    from elements to a Partial and back
//   load_partial(view, at), store_partial(view, at, partial, lanes)
//   nothing()                  the Partial of an empty window
//   merge(earlier, later)
//   shifted(partial, by)       the same Partial with its offsets moved
//   divided(partial, divisor)  for a divisor that `is_moderate`
// `lift` and `lower` may permute lanes, unless they are asked to keep them in order.
#pragma once

#include <limits>

#include "cpu/kernels.h"
#include "cpu/simd/division.h"
#include "cpu/simd/formats.h"

namespace jaxpool::cpu::JAXPOOL_ISA {

// An *order* turns elements into keys, of which the greatest wins. For a minimum it reverses them.

template <class T>
struct FloatOrder {
  using Bits = Unsigned<sizeof(T)>;
  using Lanes = Vec<Bits>;
  using Keys = Vec<T>;
  static constexpr bool kTiesAreEqual = false;  // 0 ties with -0

  explicit FloatOrder(const Operands& operands)
      : flip_(splat<Lanes>(Bits(operands.minimum) << kSignBit)) {}

  template <bool>
  JAXPOOL_INLINE Keys encode(Lanes bits) const {
    return Keys(bits ^ flip_);
  }
  JAXPOOL_INLINE Lanes decode(Keys keys) const { return Lanes(keys) ^ flip_; }
  JAXPOOL_INLINE Keys lowest() const { return splat<Keys>(-std::numeric_limits<T>::infinity()); }

  // NaN beats every number, and nothing beats NaN.
  JAXPOOL_INLINE auto beats(Keys later, Keys earlier) const {
    return ~(later <= earlier) & (earlier == earlier);
  }
  JAXPOOL_INLINE Keys greatest(Keys earlier, Keys later) const {
    return Keys(Lanes(later > earlier ? later : earlier) | Lanes(later != later));
  }

 private:
  static constexpr int kSignBit = 8 * sizeof(T) - 1;
  Lanes flip_;
};

template <class Stored, class Key>
struct IntegerOrder {
  using Bits = Stored;
  using Lanes = Vec<std::make_unsigned_t<Key>>;
  using Keys = Vec<Key>;
  static constexpr bool kTiesAreEqual = true;

  explicit IntegerOrder(const Operands& operands)
      : flip_(splat<Lanes>(Bits(bias(operands.dtype) ^ -int(operands.minimum)))) {}

  template <bool>
  JAXPOOL_INLINE Keys encode(Lanes bits) const {
    return Keys(bits ^ flip_);
  }
  JAXPOOL_INLINE Lanes decode(Keys keys) const { return Lanes(keys) ^ flip_; }
  JAXPOOL_INLINE Keys lowest() const {
    return splat<Keys>(sizeof(Bits) == 1 ? 0 : std::numeric_limits<Key>::min());
  }
  JAXPOOL_INLINE auto beats(Keys later, Keys earlier) const { return later > earlier; }
  JAXPOOL_INLINE Keys greatest(Keys earlier, Keys later) const {
    return later > earlier ? later : earlier;
  }

 private:
  // Bytes are compared as unsigned, and wider integers as signed.
  static int bias(DType dtype) {
    return dtype == DType::kI8 ? 0x80 : dtype == DType::kU16 ? 0x8000 : 0;
  }

  Lanes flip_;
};

// Floats of 8 and 16 bits, compared as integers in the top bits of a key. Complementing the
// magnitude of negative ones sorts them, with NaN at both ends. A bias then wraps the low end
// around to the top.
template <class Stored, class Key = int16_t>
struct ShortFloatOrder {
  using Bits = Stored;
  using Lanes = Vec<std::make_unsigned_t<Key>>;
  using Keys = Vec<Key>;
  static constexpr bool kTiesAreEqual = false;

  explicit ShortFloatOrder(const Operands& operands) {
    const int top_bits = operands.dtype == DType::kBF16       ? 0x7f80
                         : operands.dtype == DType::kF8E4M3FN ? 0x7e00
                                                              : 0x7c00;
    const int largest = top_bits << (kKeyBits - 16);
    const int bias = std::numeric_limits<Key>::max() - largest;
    flip_ = Lanes(splat<Keys>(operands.minimum ? -1 : 0));
    bias_ = Lanes(splat<Keys>(Key(bias)));
    negative_zero_ = Keys(~bias_);
    nan_ = splat<Keys>(Key(largest + (1 << kShift) - bias));
  }

  // Where it matters which NaN wins, they must all tie.
  template <bool kTiesNans>
  JAXPOOL_INLINE Keys encode(Lanes bits) const {
    const Keys keys = Keys((sorted(bits << kShift) ^ flip_) - bias_), nan = nan_;
    return kTiesNans ? (keys < nan ? keys : nan) : keys;
  }
  JAXPOOL_INLINE Lanes decode(Keys keys) const {
    return (sorted((Lanes(keys) + bias_) ^ flip_) | Lanes(keys == nan_)) >> kShift;
  }
  JAXPOOL_INLINE Keys lowest() const { return splat<Keys>(std::numeric_limits<Key>::min()); }

  // -0 lies just below 0, but must tie with it.
  JAXPOOL_INLINE auto beats(Keys later, Keys earlier) const {
    return later > earlier - (earlier == negative_zero_);
  }
  JAXPOOL_INLINE Keys greatest(Keys earlier, Keys later) const {
    return beats(later, earlier) ? later : earlier;
  }

 private:
  static constexpr int kKeyBits = 8 * sizeof(Key), kShift = kKeyBits - 8 * sizeof(Stored);
  static JAXPOOL_INLINE Lanes sorted(Lanes bits) {
    return bits ^ Lanes(Keys(bits) >> (kKeyBits - 1)) >> 1;
  }

  Lanes flip_, bias_;
  Keys negative_zero_, nan_;
};

// The same orders, for elements that `is_odd` has cleared.

struct OrdinaryFloatOrder : FloatOrder<float> {
  using FloatOrder::FloatOrder;

  static JAXPOOL_INLINE Lanes is_odd(Lanes a, Lanes b) {
    return Lanes((Keys(a) != Keys(a)) | (Keys(b) != Keys(b)));
  }
  JAXPOOL_INLINE Keys greatest(Keys earlier, Keys later) const {
    return later > earlier ? later : earlier;
  }
};

struct OrdinaryShortFloatOrder : ShortFloatOrder<uint16_t> {
  using ShortFloatOrder::ShortFloatOrder;

  static JAXPOOL_INLINE Lanes is_odd(Lanes a, Lanes b) {
    const Keys least = Keys(a) < Keys(b) ? Keys(a) : Keys(b);
    return Lanes(least == INT16_MIN);  // the bits of -0
  }
  JAXPOOL_INLINE Keys greatest(Keys earlier, Keys later) const {
    return later > earlier ? later : earlier;
  }
};

template <class Order>
struct Extremum : Order {
  using Order::Order;
  using typename Order::Lanes;
  using Partial = typename Order::Keys;
  static constexpr bool kHasOffsets = false, kAdds = false, kRounds = false;
  static constexpr bool kIsOrderFree = Order::kTiesAreEqual;
  static constexpr int kPartialBytes = sizeof(LaneOf<Lanes>);

  static JAXPOOL_INLINE Partial of_keys(Partial keys) { return keys; }
  template <bool kInOrder = false>
  JAXPOOL_INLINE Partial lift(Lanes bits) const {
    return this->template encode<false>(bits);
  }
  template <bool kInOrder = false>
  JAXPOOL_INLINE Lanes lower(Partial partial) const {
    return this->decode(partial);
  }

  static JAXPOOL_INLINE Partial load_partial(View view, int64_t at) {
    return load<Partial>(view.values + at * kPartialBytes);
  }
  static JAXPOOL_INLINE void store_partial(View view, int64_t at, Partial partial,
                                           int lanes = kMaxLanes) {
    store_some(reinterpret_cast<LaneOf<Lanes>*>(view.values) + at, Lanes(partial), lanes);
  }

  JAXPOOL_INLINE Partial nothing() const { return this->lowest(); }
  JAXPOOL_INLINE Partial merge(Partial earlier, Partial later) const {
    return this->greatest(earlier, later);
  }
  static JAXPOOL_INLINE Partial shifted(Partial partial, uint32_t) { return partial; }
  static JAXPOOL_INLINE Partial divided(Partial partial, double) { return partial; }
};

// Offsets are never compared, so they may wrap around on the way.
template <class Order>
struct ArgExtremum : Order {
  using Order::Order;
  using typename Order::Keys, typename Order::Lanes;
  static constexpr bool kHasOffsets = true, kAdds = false, kRounds = false, kIsOrderFree = false;
  static constexpr int kPartialBytes = sizeof(LaneOf<Lanes>);

  struct Partial {
    Keys keys;
    Lanes offsets;
  };

  static JAXPOOL_INLINE Partial of_keys(Keys keys) { return {keys, Lanes{}}; }
  template <bool kInOrder = false>
  JAXPOOL_INLINE Partial lift(Lanes bits) const {
    return of_keys(this->template encode<true>(bits));
  }
  template <bool kInOrder = false>
  JAXPOOL_INLINE Lanes lower(Partial partial) const {
    return this->decode(partial.keys);
  }

  static JAXPOOL_INLINE Partial load_partial(View view, int64_t at) {
    return {load<Keys>(view.values + at * kPartialBytes),
            load<Lanes>(view.offsets + at * kPartialBytes)};
  }
  static JAXPOOL_INLINE void store_partial(View view, int64_t at, Partial partial,
                                           int lanes = kMaxLanes) {
    store_some(reinterpret_cast<LaneOf<Lanes>*>(view.values) + at, Lanes(partial.keys), lanes);
    store_some(reinterpret_cast<LaneOf<Lanes>*>(view.offsets) + at, partial.offsets, lanes);
  }

  JAXPOOL_INLINE Partial nothing() const { return {this->lowest(), ~Lanes{}}; }
  JAXPOOL_INLINE Partial merge(Partial earlier, Partial later) const {
    later.keys = computed_once(later.keys);
    const auto wins = this->beats(later.keys, earlier.keys);
    return {wins ? later.keys : earlier.keys, wins ? later.offsets : earlier.offsets};
  }
  static JAXPOOL_INLINE Partial shifted(Partial partial, uint32_t by) {
    return {partial.keys, partial.offsets + LaneOf<Lanes>(by)};
  }
  static JAXPOOL_INLINE Partial divided(Partial partial, double) { return partial; }
};

template <class Format>
struct Sum {
  using Bits = typename Format::Bits;
  using Number = typename Format::Number;
  static constexpr int kParts = sizeof(Bits) < 4 ? 2 : 1;
  using Lanes = Vec<Unsigned<sizeof(Number) / kParts>>;
  static constexpr bool kHasOffsets = false, kAdds = true,
                        kRounds = std::is_floating_point_v<Number>;
  static constexpr bool kIsOrderFree = true;
  static constexpr int kPartialBytes = sizeof(Number);

  struct Partial {
    Vec<Number> totals[kParts];
  };

  explicit Sum(const Operands&) {}

  template <bool kInOrder = false>
  static JAXPOOL_INLINE Partial lift(Lanes bits) {
    Partial partial;
    if constexpr (kParts == 1) {
      partial.totals[0] = Format::widen(bits);
    } else if constexpr (kInOrder) {
      Format::widen_halves(bits, partial.totals);
    } else {
      Format::widen_pair(bits, partial.totals);
    }
    return partial;
  }
  template <bool kInOrder = false>
  static JAXPOOL_INLINE Lanes lower(Partial partial) {
    if constexpr (kParts == 1) {
      return Format::narrow(partial.totals[0]);
    } else if constexpr (kInOrder) {
      return Format::narrow_halves(partial.totals);
    } else {
      return Format::narrow_pair(partial.totals);
    }
  }

  static JAXPOOL_INLINE Partial load_partial(View view, int64_t at) {
    Partial partial;
    JAXPOOL_FOR(i, kParts) {
      partial.totals[i] = load<Vec<Number>>(view.values + at * kPartialBytes + i * kVectorBytes);
    }
    return partial;
  }
  static JAXPOOL_INLINE void store_partial(View view, int64_t at, Partial partial,
                                           int lanes = kMaxLanes) {
    using Word = Unsigned<sizeof(Number)>;
    JAXPOOL_FOR(i, kParts) {
      const int first = i * kLanesOf<Vec<Word>>;
      store_some(reinterpret_cast<Word*>(view.values) + at + first, Vec<Word>(partial.totals[i]),
                 greater(0, lanes - first));
    }
  }

  static JAXPOOL_INLINE Partial nothing() { return {}; }
  static JAXPOOL_INLINE Partial merge(Partial earlier, Partial later) {
    JAXPOOL_FOR(i, kParts) earlier.totals[i] += later.totals[i];
    return earlier;
  }
  static JAXPOOL_INLINE Partial shifted(Partial partial, uint32_t) { return partial; }

  static JAXPOOL_INLINE Partial divided(Partial partial, double divisor) {
    if constexpr (kRounds) {
      JAXPOOL_FOR(i, kParts) partial.totals[i] = quotient(partial.totals[i], divisor);
    }
    return partial;
  }

  // A small integer for each lane, placed as `lift` places lanes when it does not keep their order.
  using Integers = Vec<std::make_signed_t<typename Format::Word>>;
  static JAXPOOL_INLINE void split(Lanes integers, Integers (&parts)[kParts]) {
    if constexpr (kParts == 1) {
      parts[0] = Integers(integers);
    } else {
      Format::split_pair(integers, parts);
    }
  }

  // `divided`, with a further factor for each lane.
  static JAXPOOL_INLINE Partial divided(Partial partial, double divisor, Lanes factors) {
    Integers parts[kParts];
    split(factors, parts);
    JAXPOOL_FOR(i, kParts) {
      partial.totals[i] /= __builtin_convertvector(parts[i], Vec<Number>) * Number(divisor);
    }
    return partial;
  }

  // Adds `recent` to `settled`, and returns what rounding left out.
  static JAXPOOL_INLINE Partial settle(Partial& settled, Partial recent) {
    JAXPOOL_FOR(i, kParts) {
      recent.totals[i] = add_with_error(settled.totals[i], recent.totals[i]);
    }
    return recent;
  }
};

}  // namespace jaxpool::cpu::JAXPOOL_ISA
