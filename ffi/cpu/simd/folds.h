// Weighted sums, variances and their derivatives. jaxpool/_backends/xla/moments.py has the
// same states, and says why nothing in them cancels.
//
// A kernel reads all its terms before it writes, and terms only lie ahead. So it may work in place.
#pragma once

#include <limits>

#include "cpu/simd/sweeps.h"
#include "cpu/statistic_tuning.h"

namespace jaxpool::cpu::JAXPOOL_ISA {

template <class V, class T>
JAXPOOL_INLINE inline V variance_of(V weight, V squares, T ddof, T min_count, bool takes_root) {
  const V y = weight > ddof ? squares / (weight - ddof) : V{};
  return weight < min_count ? splat<V>(std::numeric_limits<T>::quiet_NaN())
         : takes_root       ? square_root(y)
                            : y;
}

template <class T>
class Folds {
 public:
  static void add(const Sweep& sweep) {
    const Planes<T> planes(sweep);
    const Term *const first = sweep.terms.data(), *const last = first + sweep.terms.size();
    const auto add_terms = [&]<int N>(int64_t at, const Term* term, const Term* stop,
                                      V(&sums)[N]) JAXPOOL_INLINE {
      for (; term < stop; ++term) {
        const V weight = weight_of(*term);
        const int64_t from = at + term->at;
        JAXPOOL_FOR(i, N) {
          sums[i] = multiply_add(weight, planes.read(0, from + i * kLanes), sums[i]);
        }
      }
    };
    if (!std::is_floating_point_v<T> || last - first <= kMaxPlainWeightedTerms) {
      return for_each_group<T, 8, 4, 2, 1>(
          sweep, [&]<int N>(int64_t at, Vectors<N>) JAXPOOL_INLINE {
            V sums[N] = {};
            add_terms(at, first, last, sums);
            JAXPOOL_FOR(i, N) planes.write_other(0, at + i * kLanes, sums[i]);
          });
    }
    for_each_group<T, 6, 1>(sweep, [&]<int N>(int64_t at, Vectors<N>) JAXPOOL_INLINE {
      V sums[N] = {}, recent[N] = {};
      for (const Term *term = first, *stop; term < last; term = stop) {
        stop = last - term > kMaxPlainWeightedTerms ? term + kMaxPlainWeightedTerms : last;
        add_terms(at, term, stop, recent);
        JAXPOOL_FOR(i, N) recent[i] = add_with_error(sums[i], recent[i]);
      }
      JAXPOOL_FOR(i, N) planes.write_other(0, at + i * kLanes, sums[i]);
    });
  }

  static void begin_moments(const Sweep& sweep) {
    each(sweep, [](const Planes<T>& planes, int64_t at) JAXPOOL_INLINE {
      const V x = planes.masked(at, planes.read(kAnchor, at));
      planes.write(kWeight, at, planes.masked(at, splat<V>(1)));
      planes.write(kAnchor, at, x);
      planes.write(kShift, at, x - x);  // NaN unless it is finite
      planes.write(kSquares, at, x - x);
    });
  }

  // Distances are taken from the mean of the heaviest term. So of the sum of their squares, at most
  // the share of the other terms cancels.
  static void merge_moments(const Sweep& sweep) {
    const std::span<const Term> terms = sweep.terms;
    each(sweep, [terms](const Planes<T>& planes, int64_t at) JAXPOOL_INLINE {
      const auto [anchor, origin] = heaviest(planes, terms, at);
      V weight{}, sum{}, squares{};
      for (const Term& term : terms) {
        const int64_t from = at + term.at;
        const V own = weight_of(term) * planes.read(kWeight, from);
        const V distance =
            (planes.read(kAnchor, from) - anchor) + (planes.read(kShift, from) - origin);
        const V moment = own * distance;
        weight += own, sum += moment;
        squares += multiply_add(moment, distance, weight_of(term) * planes.read(kSquares, from));
      }
      const V shift = weight > 0 ? sum / weight : V{};
      const V centred =
          squares < std::numeric_limits<T>::infinity() ? squares - sum * shift : squares;
      planes.write_other(kWeight, at, weight);
      planes.write_other(kAnchor, at, anchor);
      planes.write_other(kShift, at, origin + shift);
      planes.write_other(kSquares, at, centred < 0 ? V{} : centred);
    });
  }

  static void finish_variance(const Sweep& sweep) {
    const T ddof = T(sweep.ddof), min_count = T(sweep.min_count);
    const bool takes_root = sweep.takes_root;
    each(sweep, [=](const Planes<T>& planes, int64_t at) JAXPOOL_INLINE {
      const V weight = planes.read(kWeight, at), squares = planes.read(kSquares, at);
      planes.write(kSquares, at, variance_of(weight, squares, ddof, min_count, takes_root));
    });
  }

  // From factors in kTotal, and values in two parts, in kAnchor and kExcess.
  static void begin_shares(const Sweep& sweep) {
    each(sweep, [](const Planes<T>& planes, int64_t at) JAXPOOL_INLINE {
      const V g = planes.masked(at, planes.read(kTotal, at));
      planes.write(kHeft, at, g < 0 ? -g : g);
      planes.write(kAnchor, at, g != 0 ? planes.read(kAnchor, at) : V{});
      planes.write(kTotal, at, g);
      planes.write(kExcess, at, g != 0 ? g * planes.read(kExcess, at) : V{});
    });
  }

  static void merge_shares(const Sweep& sweep) {
    const std::span<const Term> terms = sweep.terms;
    each(sweep, [terms](const Planes<T>& planes, int64_t at) JAXPOOL_INLINE {
      const V anchor = heaviest(planes, terms, at).anchor;
      V heft{}, total{}, excess{};
      for (const Term& term : terms) {
        const int64_t from = at + term.at;
        const V weight = weight_of(term), own = planes.read(kTotal, from);
        const V moved =
            multiply_add(own, planes.read(kAnchor, from) - anchor, planes.read(kExcess, from));
        heft = multiply_add(weight, planes.read(kHeft, from), heft);
        total = multiply_add(weight, own, total);
        excess = multiply_add(weight, moved, excess);
      }
      planes.write_other(kHeft, at, heft);
      planes.write_other(kAnchor, at, anchor);
      planes.write_other(kTotal, at, total);
      planes.write_other(kExcess, at, excess);
    });
  }

  // The other planes hold each window's anchor and shift.
  static void finish_comoment(const Sweep& sweep) {
    each(sweep, [](const Planes<T>& planes, int64_t at) JAXPOOL_INLINE {
      const V distance =
          planes.read(kAnchor, at) - planes.read_other(kAnchor, at) - planes.read_other(kShift, at);
      const V y = multiply_add(planes.read(kTotal, at), distance, planes.read(kExcess, at));
      planes.write(kExcess, at, planes.read(kHeft, at) != 0 ? y : V{});
    });
  }

  // The other plane of anchors holds `x`.
  static void finish_deviations(const Sweep& sweep) {
    each(sweep, [](const Planes<T>& planes, int64_t at) JAXPOOL_INLINE {
      const V distance = planes.read_other(kAnchor, at) - planes.read(kAnchor, at);
      const V dx = multiply_add(planes.read(kTotal, at), distance, -planes.read(kExcess, at));
      planes.write(kExcess, at, planes.masked(at, planes.read(kHeft, at) != 0 ? dx : V{}));
    });
  }

 private:
  using V = Vec<T>;
  static constexpr int kLanes = kLanesOf<V>;

  struct Mean {
    V anchor, shift;
  };

  static JAXPOOL_INLINE V weight_of(const Term& term) { return splat<V>(load<T>(&term.weight)); }

  template <class Step>
  static JAXPOOL_INLINE void each(const Sweep& sweep, Step step) {
    const Planes<T> planes(sweep);
    for_each_group<T, 1>(sweep, [&](int64_t at, auto) JAXPOOL_INLINE { step(planes, at); });
  }

  static JAXPOOL_INLINE Mean heaviest(const Planes<T>& planes, std::span<const Term> terms,
                                      int64_t at) {
    V most{};
    Mean mean{};
    for (const Term& term : terms) {
      const V weight = weight_of(term) * planes.read(kWeight, at + term.at);
      const auto is_heavier = weight > most;
      mean.anchor = is_heavier ? planes.read(kAnchor, at + term.at) : mean.anchor;
      mean.shift = is_heavier ? planes.read(kShift, at + term.at) : mean.shift;
      most = is_heavier ? weight : most;
    }
    return mean;
  }
};

}  // namespace jaxpool::cpu::JAXPOOL_ISA
