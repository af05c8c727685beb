// Random window statistics, against a reference that takes one tap at a time.
#pragma once

#include "common/statistics.h"
#include "reference.h"

namespace jaxpool::test {

using StatisticBackend = std::function<void(const StatisticProblem&)>;

class StatisticChecker {
 public:
  StatisticChecker(const Case& c, Random& random, const std::vector<StatisticBackend>& backends)
      : c_(c),
        random_(random),
        backends_(backends),
        fields_(c.axis_fields()),
        has_mask_(random() % 2),
        mask_(array(DType::kU8, Side::kInput)) {
    for (int64_t i = 0; i < mask_.size; ++i) mask_.set_bits(i, random() % 5 != 0);
    for (const Axis& axis : c.axes) {
      add_axis(axis, modes_.emplace_back(axis.size && random() % 2 ? random() % 5 : 0));
    }
  }

  void check_every_op() {
    const DType wide = one_of(random_, {DType::kF32, DType::kF32, DType::kF64});
    check_sums(is_float(c_.dtype) && size_of(c_.dtype) > 1 ? c_.dtype : wide);
    check_moments(wide);
    check_ranks(one_of(random_, {wide, wide, DType::kU8, DType::kI32}));
  }

 private:
  using Attributes = StatisticFamily::Attributes;
  using Arrays = std::vector<const Array*>;
  struct Sum {
    double value = 0, magnitude = 0;
    void add(double term) { value += term, magnitude += std::abs(term); }
  };
  struct Tap {
    int64_t x, number;
    double weight;
  };

  // The element at a position, or -1 in constant padding.
  static int64_t source(const Axis& axis, PaddingMode mode, int64_t at) {
    if (at >= axis.size + axis.pad_high) return -1;
    if (mode == PaddingMode::kConstant) return at < axis.size ? at : -1;
    return copied_element(mode, axis.size, at);
  }

  void add_axis(const Axis& axis, int64_t mode) {
    for (int64_t t = 0; t < axis.window; ++t) weights_.push_back(double(random_() % 5) / 8);
    const auto weights = std::span(weights_).last(axis.window);
    std::vector<std::vector<Tap>> windows;
    for (const std::vector<Tap>& outer : windows_) {
      for (int64_t o = 0; o < axis.out; ++o) {
        std::vector<Tap>& taps = windows.emplace_back();
        for (const auto [pixel, number, weight] : outer) {
          for (int64_t t = 0; t < axis.window; ++t) {
            const int64_t at = source(axis, PaddingMode{mode}, axis.start(o) + t * axis.dilation);
            if (at < 0) continue;
            taps.push_back({pixel * axis.size + at, number * axis.window + t, weight * weights[t]});
          }
        }
      }
    }
    windows_ = std::move(windows);
  }

  // Calls visit(y index, the valid taps).
  void for_each_window(bool masks, auto visit) const {
    const int64_t pixels = c_.in_pixels(), inner = c_.inner, windows = c_.out_pixels();
    std::vector<Tap> taps;
    for (int64_t y = 0; y < c_.outer * windows * inner; ++y) {
      taps.clear();
      for (Tap tap : windows_[y / inner % windows]) {
        tap.x = (y / inner / windows * pixels + tap.x) * inner + y % inner;
        if (!masks || mask_.bits(tap.x)) taps.push_back(tap);
      }
      visit(y, taps);
    }
  }

  Array array(DType dtype, Side side) const {
    const int64_t pixels = side == Side::kInput ? c_.in_pixels() : c_.out_pixels();
    return Array(dtype, c_.outer * c_.inner * pixels, c_.skew);
  }

  // Floats are from 1 to 2 in size, and often equal.
  Array filled(DType dtype, Side side) {
    Array values = array(dtype, side);
    for (int64_t i = 0; i < values.size; ++i) {
      uint64_t bits = random_();
      if (is_float(dtype)) {
        const FloatLayout layout = layout_of(dtype);
        bits = (bits >> 63 << layout.exponent | layout.bias()) << layout.mantissa |
               bits % 64 << (layout.mantissa - 6);
      }
      values.set_bits(i, bits);
    }
    return values;
  }

  // Runs a call on each backend, through the checks that handlers make. `wanted` may leave out the
  // last results.
  void check(StatisticOp op, Attributes attributes, Arrays operands, std::vector<Array*> results,
             const std::vector<std::vector<Sum>>& wanted) const {
    std::vector<int64_t> x{c_.outer}, y{c_.outer};
    for (const Axis& axis : c_.axes) x.push_back(axis.size), y.push_back(axis.out);
    x.push_back(c_.inner), y.push_back(c_.inner);
    const StatisticOperation& row = operation(op);
    std::vector<Buffer> ins, outs;
    for (size_t i = 0; i < operands.size(); ++i) {
      const Side side = row.operands[i].side;
      ins.push_back({operands[i]->dtype, side == Side::kInput ? x : y, operands[i]->data()});
    }
    if (row.takes_mask && has_mask_) ins.push_back({DType::kU8, x, mask_.data()});
    for (const Array* result : results) {
      outs.push_back({result->dtype, row.results[0].side == Side::kInput ? x : y, result->data()});
    }
    attributes.first_axis = 1, attributes.axes = fields_, attributes.modes = modes_;

    for (const StatisticBackend& backend : backends_) {
      for (Array* result : results) result->poison(0xa5);
      backend(StatisticFamily::describe(op, attributes, ins, outs));
      for (size_t r = 0; r < wanted.size(); ++r) {
        for (int64_t i = 0; i < results[r]->size; ++i) {
          const auto [value, magnitude] = wanted[r][i];
          if (is_rounded_sum((*results[r])[i], value, magnitude, results[r]->dtype)) continue;
          std::fprintf(stderr, "%s of %s, backend %td: result %zu has %g at %.0f, not %g\n%s\n",
                       row.target, name_of(operands[0]->dtype), &backend - backends_.data(), r,
                       (*results[r])[i], double(i), value, c_.text().c_str());
          std::abort();
        }
      }
    }
  }

  void check_sums(DType dtype) {
    Array x = filled(dtype, Side::kInput), dy = filled(dtype, Side::kOutput);
    Array dx = array(dtype, Side::kInput), y = array(dtype, Side::kOutput);
    std::vector<Sum> sums(y.size), spread(x.size);
    for_each_window(false, [&](int64_t i, const std::vector<Tap>& taps) {
      for (const Tap& tap : taps) {
        sums[i].add(tap.weight * x[tap.x]), spread[tap.x].add(tap.weight * dy[i]);
      }
    });
    check(StatisticOp::kWeightedSum, {.weights = weights_}, {&x}, {&y}, {sums});
    check(StatisticOp::kWeightedSpread, {.weights = weights_}, {&dy}, {&dx}, {spread});
  }

  void check_moments(DType dtype) {
    const bool has_weights = random_() % 4 == 0;
    Attributes attributes{.min_count = 1};
    if (has_weights) attributes = {.weights = weights_};
    const Array x = filled(dtype, Side::kInput), tangent = filled(dtype, Side::kInput),
                dy = filled(dtype, Side::kOutput);
    Array y = array(dtype, Side::kOutput), weight = array(dtype, Side::kOutput),
          anchor = array(dtype, Side::kOutput), shift = array(dtype, Side::kOutput),
          dx = array(dtype, Side::kInput);
    std::vector<Sum> totals(y.size), means(y.size), variances(y.size), comoments(y.size),
        deviations(x.size);
    for_each_window(has_mask_, [&](int64_t i, std::vector<Tap> taps) {
      for (Tap& tap : taps) totals[i].add(tap.weight = has_weights ? tap.weight : 1);
      std::erase_if(taps, [](const Tap& tap) { return tap.weight == 0; });
      for (const Tap& tap : taps) means[i].add(tap.weight * x[tap.x]);
      means[i].value /= totals[i].value, means[i].magnitude /= totals[i].value;
      for (const Tap& tap : taps) {
        const double distance = x[tap.x] - means[i].value;
        variances[i].add(tap.weight * distance * distance / totals[i].value);
        comoments[i].add(tap.weight * distance * tangent[tap.x]);
        deviations[tap.x].add(tap.weight * distance * dy[i]);
        for (Sum* sum : {&comoments[i], &deviations[tap.x]}) sum->magnitude += tap.weight;
      }
      variances[i].magnitude *= 4;
      if (taps.empty() && !has_weights) means[i].value = variances[i].value = NAN;
    });
    if (!has_weights && c_.axes.size() == 1 && c_.axes[0].stride == 1 && c_.axes[0].window > 1) {
      check(StatisticOp::kMean, attributes, {&x}, {&y, &weight}, {means, totals});
    }
    check(StatisticOp::kVariance, attributes, {&x}, {&y}, {variances});
    check(StatisticOp::kVariance, attributes, {&x}, {&weight, &anchor, &shift, &y}, {totals});
    check(StatisticOp::kComoment, attributes, {&tangent, &x, &anchor, &shift}, {&y}, {comoments});
    check(StatisticOp::kDeviations, attributes, {&dy, &x, &anchor, &shift}, {&dx}, {deviations});
  }

  void check_ranks(DType dtype) {
    const int64_t count = c_.product([](const Axis& axis) { return axis.window; });
    std::vector<uint8_t> footprint(random_() % 4 ? 0 : count, 1);
    for (size_t t = 1; t < footprint.size(); ++t) footprint[t] = random_() % 3 != 0;
    const int64_t roundings[] = {int64_t(Rounding::kLower), int64_t(Rounding::kHigher)};
    const double q = one_of(random_, {0.5, 0.5, 0.5, 0.0, 0.3, 1.0});
    const Array x = filled(dtype, Side::kInput), dy = filled(dtype, Side::kOutput);
    Array low = array(dtype, Side::kOutput), high = array(dtype, Side::kOutput),
          low_taps = array(offset_type_for(count), Side::kOutput),
          high_taps = array(low_taps.dtype, Side::kOutput), dx = array(dtype, Side::kInput);

    std::vector wanted(4, std::vector<Sum>(low.size));
    std::vector<Sum> put(x.size);
    const auto value = [&](const Tap& tap) { return x[tap.x]; };
    for_each_window(has_mask_, [&](int64_t i, std::vector<Tap> taps) {
      std::erase_if(taps, [&](Tap tap) { return !footprint.empty() && !footprint[tap.number]; });
      std::ranges::stable_sort(taps, {}, value);
      for (const int side : {0, 1}) {
        wanted[2 + side][i].value = std::ldexp(1, 8 * size_of(low_taps.dtype)) - 1;
        if (taps.empty()) continue;
        const double rank = q * double(taps.size() - 1);
        const double selected = value(taps[size_t(side ? std::ceil(rank) : rank)]);
        const Tap first = *std::ranges::find(taps, selected, value);
        wanted[side][i].value = selected, wanted[2 + side][i].value = double(first.number);
        if (side == 0) put[first.x].add(dy[i]);
      }
    });
    Attributes attributes{.q = q, .roundings = roundings, .footprint = footprint};
    check(StatisticOp::kSelect, attributes, {&x}, {&low, &high}, {wanted[0], wanted[1]});
    attributes.finds_taps = true;
    check(StatisticOp::kSelect, attributes, {&x}, {&low, &high, &low_taps, &high_taps}, wanted);
    if (!is_float(dtype)) return;
    check(StatisticOp::kTake, {}, {&x, &low_taps}, {&high}, {wanted[0]});
    check(StatisticOp::kPut, {}, {&dy, &low_taps}, {&dx}, {put});
  }

  const Case& c_;
  Random& random_;
  const std::vector<StatisticBackend>& backends_;
  const std::vector<int64_t> fields_;
  const bool has_mask_;
  Array mask_;
  std::vector<int64_t> modes_;
  std::vector<double> weights_;
  std::vector<std::vector<Tap>> windows_ = {{{0, 0, 1}}};  // of one image and one channel
};

// By turns: any windows, the squares that have median networks, and windows that roll.
inline void check_statistics(int count, int seed, const std::vector<StatisticBackend>& backends) {
  for (int i = seed; i < seed + count; ++i) {
    Random random(i);
    Case c;
    do c = random_case(random, 15'000);
    while (std::ranges::count(c.axes, true, &Axis::adaptive));
    if (i % 3) {
      c.outer = between(random, 1, 2), c.inner = one_of(random, {1, 1, 3, 17});
      const int64_t window = i % 3 == 1 ? one_of(random, {3, 5}) : between(random, 2, 140);
      const auto axis = [&](int64_t longest) {
        const int64_t low = between(random, 0, window - 1);
        return sliding(between(random, 1, longest), window, 1, low, window - 1 - low);
      };
      c.axes = {axis((i % 3 == 1 ? 200 : 600) / c.inner)};
      if (i % 3 == 1) c.axes.insert(c.axes.begin(), axis(14));
    }
    StatisticChecker(c, random, backends).check_every_op();
  }
  std::printf("%d cases of window statistics passed\n", count);
}

}  // namespace jaxpool::test
