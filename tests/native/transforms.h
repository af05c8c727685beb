// Random calls with any mix of masks, padding modes, casts, prologues and powers, against a
// reference that takes one tap at a time.
#pragma once

#include "common/transform_family.h"
#include "reference.h"

namespace jaxpool::test {

class TransformChecker {
 public:
  TransformChecker(const Case& c, Random& random, const std::vector<Backend>& backends)
      : c_(c),
        random_(random),
        backends_(backends),
        modes_(draw_modes()),
        padded_(with_margins()),
        windows_(padded_),
        has_mask_(random() % 4),
        images_per_mask_(random() % 3 ? 1 : c.outer / std::gcd(c.outer, int64_t{2})),
        mask_channels_(random() % 3 ? 1 : c.inner),
        mask_(DType::kU8, entry_count(c.in_pixels())) {
    const uint64_t rarity = one_of(random, {2, 10});
    for (int64_t i = 0; i < mask_.size; ++i) mask_.set_bits(i, random() % rarity != 0);
  }

  void check_every_op() {
    check_extrema(c_.dtype);
    if (c_.dtype == DType::kI32) check_extrema(one_of(random_, {DType::kI16, DType::kU16}));
    if (size_of(c_.dtype) == 2 || c_.dtype == DType::kF32 || !is_float(c_.dtype)) check_prologue();
    if (kSummableDTypes.contains(c_.dtype)) {
      check_sums(c_.dtype);
    } else {
      check_sums(one_of(random_, {DType::kF32, DType::kI32}));
    }
    if (c_.dtype != DType::kF64 && c_.dtype != DType::kI32) {
      check_norms(one_of(random_, {0.5, 1.0, 1.5, 2.0, 2.0, 3.0, 5.3, 6.0}));
    }
  }

 private:
  struct Sum {
    double value = 0, magnitude = 0;
    void add(double term) { value += term, magnitude += std::abs(term); }
  };
  struct Tap {
    int64_t x, offset;
  };
  // An array of a call. Entries have the shape of the mask, pooled or not.
  struct Argument {
    const Array& array;
    Side side;
    bool is_entries = false;
  };

  std::vector<int64_t> draw_modes() {
    const bool has_modes = random_() % 4;
    std::vector<int64_t> modes;
    for (const Axis& axis : c_.axes) modes.push_back(has_modes && axis.size ? random_() % 5 : 0);
    return modes;
  }

  Case with_margins() const {
    Case padded = c_;
    for (size_t a = 0; a < modes_.size(); ++a) {
      Axis& axis = padded.axes[a];
      for (int64_t* pad : {&axis.pad_low, &axis.pad_high}) {
        if (modes_[a] && *pad > 0) axis.size += std::exchange(*pad, 0);
      }
    }
    return padded;
  }

  // The pixel that a padded one copies.
  int64_t source(int64_t padded_pixel) const {
    int64_t pixel = 0, pitch = 1;
    for (size_t a = modes_.size(); a-- > 0; padded_pixel /= padded_.axes[a].size) {
      const int64_t size = c_.axes[a].size;
      const auto mode = PaddingMode{modes_[a]};
      const int64_t at =
          padded_pixel % padded_.axes[a].size - c_.axes[a].pad_low + padded_.axes[a].pad_low;
      pixel += copied_element(mode, size, at) * std::exchange(pitch, pitch * size);
    }
    return pixel;
  }

  int64_t entry_count(int64_t pixels) const {
    return c_.outer / images_per_mask_ * pixels * mask_channels_;
  }
  int64_t entry_of(int64_t element, int64_t pixels) const {
    const int64_t image = element / c_.inner / pixels, pixel = element / c_.inner % pixels;
    return (image / images_per_mask_ * pixels + pixel) * mask_channels_ + element % mask_channels_;
  }

  // Calls visit(y index, the valid taps, the window).
  void for_each_window(auto visit) const {
    const int64_t pixels = c_.in_pixels(), windows = c_.out_pixels();
    std::vector<Tap> taps;
    windows_.for_each_output([&](int64_t y, const Window& window, auto) {
      taps.clear();
      for (size_t t = 0; t < window.pixels.size(); ++t) {
        const int64_t x =
            (y / c_.inner / windows * pixels + source(window.pixels[t])) * c_.inner + y % c_.inner;
        if (!has_mask_ || mask_.bits(entry_of(x, pixels))) taps.push_back({x, window.offsets[t]});
      }
      visit(y, taps, window);
    });
  }

  Array filled(DType dtype, Side side, bool is_summed = true) {
    Array array(dtype,
                c_.outer * c_.inner * (side == Side::kInput ? c_.in_pixels() : c_.out_pixels()),
                c_.skew);
    fill(array, random_, is_summed);
    return array;
  }

  // Through the checks that handlers make. The mask, `entries` and `terms` follow the operands.
  Problem problem(Op op, TransformFamily::Attributes attributes, std::vector<Argument> arguments,
                  size_t result_count, const Array* entries = nullptr,
                  const Buffer* terms = nullptr) const {
    if (has_mask_) arguments.push_back({mask_, Side::kInput, true});
    if (has_mask_ && entries) arguments.push_back({*entries, Side::kOutput, true});
    std::vector<std::vector<int64_t>> shapes(arguments.size());
    std::vector<Buffer> buffers;
    for (const auto& [array, side, is_entries] : arguments) {
      auto& shape =
          shapes[buffers.size()] = {c_.outer / images_per_mask_, is_entries ? 1 : images_per_mask_};
      for (const Axis& axis : c_.axes) shape.push_back(side == Side::kInput ? axis.size : axis.out);
      shape.push_back(is_entries ? mask_channels_ : c_.inner);
      buffers.push_back({array.dtype, shape, array.data()});
    }
    if (terms) buffers.push_back(*terms);
    const std::vector<int64_t> fields = c_.axis_fields();
    attributes.first_axis = 2, attributes.axes = fields, attributes.modes = modes_;
    const std::span<const Buffer> all = buffers;
    return TransformFamily::describe(op, attributes, all.subspan(result_count),
                                     all.first(result_count));
  }

  // Offsets must come out as they are now.
  void check(const Problem& problem, Array& result, const std::vector<Sum>& wanted,
             Array* offsets = nullptr) const {
    const std::vector<char> winners = offsets ? offsets->copy() : std::vector<char>{};
    for (const Backend& backend : backends_) {
      result.poison(0x5a);
      if (offsets) offsets->poison(0x5a);
      backend(problem);
      for (int64_t i = 0; i < result.size; ++i) {
        auto [value, magnitude] = wanted[i];
        if (result.dtype == DType::kF8E4M3FN && std::isinf(value)) value = NAN;
        if (is_rounded_sum(result[i], value, magnitude, result.dtype) &&
            (!offsets || i > 0 || offsets->copy() == winners))
          continue;
        std::string modes;
        for (const int64_t mode : modes_) modes += " " + std::to_string(mode);
        std::fprintf(stderr,
                     "%s, backend %td, mask %d, p %g, modes%s: at %lld got %.17g, want %.17g, or "
                     "other offsets\n%s\n",
                     operation(problem.op).target, &backend - backends_.data(), has_mask_,
                     problem.load ? problem.load->p : 0, modes.c_str(), static_cast<long long>(i),
                     result[i], value, c_.text().c_str());
        std::exit(1);
      }
    }
  }

  void check_extrema(DType dtype) {
    Array x = filled(dtype, Side::kInput, false), y = filled(dtype, Side::kOutput);
    Array offsets(offset_type_for(padded_.offset_count()), y.size, c_.skew);
    Array firsts(offsets.dtype, entry_count(c_.out_pixels()));
    std::vector<Sum> extrema(y.size), gradient(x.size);
    const double sign = c_.minimum ? -1 : 1;
    for_each_window([&](int64_t i, const std::vector<Tap>& taps, const Window&) {
      const Tap* best = nullptr;
      for (const Tap& tap : taps) {
        if (!best || (!std::isnan(x[best->x]) && !(sign * x[tap.x] <= sign * x[best->x])))
          best = &tap;
      }
      extrema[i].value = best ? x[best->x] : empty_extremum(dtype);
      offsets.set_bits(i, best ? best->offset : -1);
      firsts.set_bits(entry_of(i, c_.out_pixels()), best ? taps[0].offset : -1);
      if (best) gradient[best->x].add(y[i]);
    });
    const TransformFamily::Attributes attributes{{.minimum = c_.minimum}};
    const Argument in{x, Side::kInput}, out{y, Side::kOutput}, winners{offsets, Side::kOutput};
    Array values = filled(dtype, Side::kOutput);
    check(problem(Op::kExtremum, attributes, {{values, Side::kOutput}, in}, 1), values, extrema);
    if (kShortIntegerDTypes.contains(dtype)) return;
    if (offsets.dtype != DType::kU32 || size_of(dtype) >= 2) {
      check(problem(Op::kExtremumOffsets, attributes, {{values, Side::kOutput}, winners, in}, 2,
                    &firsts),
            values, extrema, &offsets);
    }
    if (is_float(dtype))
      check(problem(Op::kScatter, attributes, {in, out, winners}, 1), x, gradient);
  }

  double empty_extremum(DType dtype) const {
    Case c = c_;
    c.dtype = dtype;
    return c.empty_extremum();
  }

  static float after(Step step, float x, float term) {
    switch (step) {
      case Step::kAdd:
        return x + term;
      case Step::kMultiply:
        return x * term;
      case Step::kMaximum:
        return x < term ? term : x;
      case Step::kMinimum:
        return x > term ? term : x;
      case Step::kRoundToBFloat16:
        return float(rounded(x, DType::kBF16));
      case Step::kRoundToFloat16:
        return float(rounded(x, DType::kF16));
    }
    __builtin_unreachable();
  }

  // Terms are 0 or powers of two, so a product is the same whether or not it rounds by itself.
  void check_prologue() {
    const DType dtype = one_of(random_, {DType::kF32, DType::kF32, DType::kBF16, DType::kF16});
    std::vector<int64_t> steps(between(random_, 1, 5));
    for (int64_t& step : steps) step = between(random_, 0, int64_t(Step::kRoundToFloat16));
    if (dtype == DType::kBF16) steps.push_back(int64_t(Step::kRoundToBFloat16));
    if (dtype == DType::kF16) steps.push_back(int64_t(Step::kRoundToFloat16));

    const bool by_pixel = random_() % 2, by_channel = random_() % 4;
    const int64_t images = one_of(random_, {int64_t{1}, images_per_mask_, c_.outer});
    const int64_t pixels = by_pixel ? c_.in_pixels() : 1,
                  last_batch = lesser(images, images_per_mask_);
    const int64_t channels = by_channel ? c_.inner : 1, size = images * pixels * channels;
    std::vector<int64_t> shape = {std::ssize(steps), images / greater(1, last_batch), last_batch};
    for (const Axis& axis : c_.axes) shape.push_back(by_pixel ? axis.size : 1);
    shape.push_back(channels);
    std::vector<float> terms(steps.size() * size);
    for (float& term : terms) term = one_of(random_, {0.f, 1.f, -1.f, 2.f, -2.f, 4.f});

    const Array x = filled(c_.dtype == DType::kI32 ? DType::kU8 : c_.dtype, Side::kInput);
    std::vector<float> values(x.size);
    for (int64_t i = 0; i < x.size; ++i) {
      const int64_t pixel = i / c_.inner % c_.in_pixels(), image = i / c_.inner / c_.in_pixels();
      const int64_t at = (image % images * pixels + pixel % pixels) * channels + i % channels;
      values[i] = float(x[i]);
      for (size_t s = 0; s < steps.size(); ++s) {
        const Step step{uint8_t(steps[s])};
        const bool is_bound = step == Step::kMaximum || step == Step::kMinimum;
        values[i] = after(step, values[i], terms[s * size + (is_bound ? 0 : at)]);
      }
    }

    Array y = filled(dtype, Side::kOutput);
    std::vector<Sum> extrema(y.size), sums(y.size);
    bool may_overflow = false;
    for_each_window([&](int64_t i, const std::vector<Tap>& taps, const Window&) {
      double& best = extrema[i].value = empty_extremum(dtype);
      for (const Tap& tap : taps) {
        const double value = values[tap.x];
        if (std::isnan(value) || (c_.minimum ? value < best : value > best)) best = value;
        sums[i].add(value);
        may_overflow |= std::isfinite(value) && std::abs(value) > 1e30;
      }
    });
    const Buffer stacked{DType::kF32, shape, terms.data()};
    const auto run = [&](Op op, bool minimum, const std::vector<Sum>& wanted) {
      const TransformFamily::Attributes attributes{{.minimum = minimum}, {}, steps};
      check(problem(op, attributes, {{y, Side::kOutput}, {x, Side::kInput}}, 1, nullptr, &stacked),
            y, wanted);
    };
    run(Op::kExtremum, c_.minimum, extrema);
    if (!may_overflow) run(Op::kSum, false, sums);
  }

  void check_sums(DType dtype) {
    Array x = filled(c_.dtype, Side::kInput), dy = filled(dtype, Side::kOutput),
          y = filled(dtype, Side::kOutput);
    Array divisors(dtype == DType::kF64 ? dtype : DType::kF32, entry_count(c_.out_pixels()));
    for (int64_t i = 0; i < divisors.size; ++i) {
      const double divisor = double(between(random_, 1, 9));
      divisors.set_bits(i, dtype == DType::kF64 ? std::bit_cast<uint64_t>(divisor)
                                                : std::bit_cast<uint32_t>(float(divisor)));
    }
    const Array* entries = has_mask_ && is_float(dtype) && random_() % 2 ? &divisors : nullptr;
    std::vector<Sum> sums(y.size), gradient(x.size);
    for_each_window([&](int64_t i, const std::vector<Tap>& taps, const Window& window) {
      const double divisor =
          window.divisor(c_) * (entries ? divisors[entry_of(i, c_.out_pixels())] : 1);
      for (const Tap& tap : taps) sums[i].add(x[tap.x]), gradient[tap.x].add(dy[i] / divisor);
      // A sum is divided as a whole: subnormal terms would each round to 0.
      sums[i] = {sums[i].value / divisor, sums[i].magnitude / std::abs(divisor)};
      if (dtype == DType::kI32) sums[i].value = int32_t(int64_t(sums[i].value));
    });
    const TransformFamily::Attributes attributes{
        {.divisor_rule = int32_t(c_.rule), .divisor = c_.divisor}};
    check(problem(Op::kSum, attributes, {{y, Side::kOutput}, {x, Side::kInput}}, 1, entries), y,
          sums);
    if (!is_float(c_.dtype)) return;
    check(problem(Op::kSpread, attributes, {{x, Side::kInput}, {dy, Side::kOutput}}, 1, entries), x,
          gradient);
  }

  // Terms are added in float64, so they may be off by far less than those of a plain sum.
  void check_norms(double p) {
    Array x = filled(c_.dtype, Side::kInput, false), dx = filled(c_.dtype, Side::kInput);
    Array y = filled(DType::kF32, Side::kOutput), dy = filled(DType::kF32, Side::kOutput);
    std::vector<Sum> norms(y.size), gradient(x.size);
    for_each_window([&](int64_t i, const std::vector<Tap>& taps, const Window&) {
      for (const Tap& tap : taps) norms[i].add(std::pow(std::abs(x[tap.x]), p));
      const double norm = std::pow(norms[i].value, 1 / p);
      norms[i] = {norm, norm / 50};
    });
    TransformFamily::Attributes attributes{};
    attributes.p = p;
    const Argument in{x, Side::kInput}, out{y, Side::kOutput};
    check(problem(Op::kSum, attributes, {out, in}, 1), y, norms);
    if (!is_float(c_.dtype)) return;

    for_each_window([&](int64_t i, const std::vector<Tap>& taps, const Window&) {
      if (y[i] == 0) return;
      const double weight = std::isfinite(y[i]) ? dy[i] / std::pow(y[i], p - 1) : NAN;
      for (const Tap& tap : taps) {
        const double slope = x[tap.x] == 0 ? 0 : std::pow(std::abs(x[tap.x]), p - 1);
        gradient[tap.x].add(std::copysign(slope, x[tap.x]) * weight);
      }
    });
    for (Sum& sum : gradient) sum.magnitude /= 50;
    check(problem(Op::kSpread, attributes, {{dx, Side::kInput}, {dy, Side::kOutput}, in, out}, 1),
          dx, gradient);
  }

  const Case& c_;
  Random& random_;
  const std::vector<Backend>& backends_;
  const std::vector<int64_t> modes_;
  const Case padded_;
  const Windows windows_;
  const bool has_mask_;
  const int64_t images_per_mask_, mask_channels_;
  Array mask_;
};

inline void check_transforms(int count, int seed, const std::vector<Backend>& backends) {
  for (int i = seed; i < seed + count; ++i) {
    Random random(i);
    const Case c = random_case(random, i % 16 == 0 ? 200'000 : 15'000);
    TransformChecker(c, random, backends).check_every_op();
  }
  std::printf("%d cases with loads and stores passed\n", count);
}

}  // namespace jaxpool::test
