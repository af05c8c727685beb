// Holds a backend against the definitions of docs/api.md, computed one window at a time in doubles.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <functional>

#include "cases.h"
#include "windows.h"

namespace jaxpool::test {

using Backend = std::function<void(const Problem&)>;

class Checker {
 public:
  // Every backend must pass. Those of one group must also agree bit for bit.
  Checker(const Case& c, Random& random, std::vector<std::vector<Backend>> groups)
      : c_(c),
        random_(random),
        groups_(std::move(groups)),
        x_size_(c.outer * c.in_pixels() * c.inner),
        y_size_(c.outer * c.out_pixels() * c.inner),
        offset_dtype_(offset_type_for(c.offset_count())),
        windows_(c) {}

  void check_every_op() {
    check_extrema();
    if (is_float(c_.dtype) || c_.dtype == DType::kI32) check_sums();
    check_unpooling();
  }

  void check_sums() {
    const Array x = filled(x_size_, true), dy = filled(y_size_, true);
    const auto xs = numbers(x);
    std::vector<Expected> y(y_size_), dx(x_size_);
    windows_.for_each_output([&](int64_t i, const Window& window, auto at) {
      const double divisor = window.divisor(c_), share = dy[i] / divisor;
      for (const int64_t pixel : window.pixels) y[i].add(xs[at(pixel)]), dx[at(pixel)].add(share);
      if (!is_float(c_.dtype)) y[i].value = int32_t(int64_t(y[i].value));
      y[i] = {activated(y[i].value / divisor), y[i].terms / std::abs(divisor),
              c_.dtype == DType::kF8E4M3FN && std::abs(y[i].value / divisor) > 448};
    });
    check(Op::kSum, &x, nullptr, &y);
    if (is_float(c_.dtype)) check(Op::kSpread, &dy, nullptr, &dx);
  }

 private:
  // A number, and the sum of the sizes of its terms, to which rounding errors are proportional.
  struct Expected {
    double value = 0, terms = 0;
    bool may_be_nan = false;  // float8_e4m3fn overflows to NaN, which no activation then clamps
    void add(double term) { value += term, terms += std::abs(term); }
  };

  Array filled(int64_t size, bool is_summed) {
    Array array(c_.dtype, size, c_.skew);
    fill(array, random_, is_summed);
    return array;
  }

  static std::vector<double> numbers(const Array& array) {
    std::vector<double> numbers(array.size);
    for (int64_t i = 0; i < array.size; ++i) numbers[i] = array[i];
    return numbers;
  }

  double activated(double value) const {
    if (c_.activation == Activation::kNone || std::isnan(value)) return value;
    return value <= 0 ? 0 : c_.activation == Activation::kRelu6 ? std::min(value, 6.0) : value;
  }

  [[noreturn]] void fail(Op op, const char* what, int64_t i, double got, double want) const {
    std::fprintf(stderr, "op %d, group %zu: %s at %lld: got %.17g, want %.17g\n%s\n", int(op),
                 group_, what, static_cast<long long>(i), got, want, c_.text().c_str());
    std::exit(1);
  }

  bool is_close(DType dtype, double got, Expected want) const {
    if (std::isnan(want.value)) return std::isnan(got);
    if (std::isnan(got) && want.may_be_nan) return true;
    if (want.terms < 0) return got == want.value && std::signbit(got) == std::signbit(want.value);
    if (got == want.value || !is_float(dtype)) return got == want.value;
    const FloatLayout layout = layout_of(dtype);
    const double slack = want.terms * (dtype == DType::kF64 ? 0x1p-47 : 0x1p-18);
    const double largest = std::ldexp(2 - std::ldexp(layout.has_infinity ? 1 : 2, -layout.mantissa),
                                      layout.bias() + !layout.has_infinity);
    if (!std::isfinite(got))
      return std::isfinite(want.value) && std::abs(want.value) + slack > largest;
    const int binade = std::max(1 - layout.bias(), got ? std::ilogb(got) : INT32_MIN);
    const double underflow = dtype == DType::kF64 ? 0x1p-1066 : 0x1p-141;
    return std::isfinite(want.value) &&
           std::abs(got - want.value) <=
               std::ldexp(0.5, binade - layout.mantissa) + slack + underflow;
  }
  static Expected exactly(double value) { return {value, -1}; }

  // With no `want`, any result will do, as long as it is all written and always the same.
  void check(Op op, const Array* source, Array* offsets, const std::vector<Expected>* want,
             const std::vector<uint64_t>* want_offsets = nullptr) {
    const bool is_backward = Problem{.op = op, .geometry = {}}.writes_input_shape();
    Array result(source ? c_.dtype : DType::kI32, is_backward ? x_size_ : y_size_, c_.skew);
    const Problem problem =
        c_.problem(op, result.dtype, source ? source->data() : nullptr, result.data(),
                   offsets ? offsets->dtype : DType::kU8, offsets ? offsets->data() : nullptr);
    for (group_ = 0; group_ < groups_.size(); ++group_) {
      std::vector<char> first;
      for (size_t b = 0; b < groups_[group_].size(); ++b) {
        result.poison(0x5b + int(b));
        if (want_offsets) offsets->poison(0xfe);
        groups_[group_][b](problem);
        if (b == 0) first = result.copy();
        if (first != result.copy()) fail(op, "a second run differs", 0, 0, 0);
      }
      for (int64_t i = 0; want && i < result.size; ++i) {
        if (!is_close(result.dtype, result[i], (*want)[i]))
          fail(op, "value", i, result[i], (*want)[i].value);
        if (want_offsets && offsets->bits(i) != (*want_offsets)[i]) {
          fail(op, "offset", i, (*offsets)[i], double((*want_offsets)[i]));
        }
      }
    }
  }

  void check_extrema() {
    const Array x = filled(x_size_, false), dy = filled(y_size_, true);
    const auto xs = numbers(x);
    Array offsets(offset_dtype_, y_size_, c_.skew);
    std::vector<Expected> y(y_size_), pixels(y_size_, exactly(-1)), gathered(y_size_), dx(x_size_);
    std::vector<uint64_t> winners(y_size_, (uint64_t{1} << 8 * size_of(offset_dtype_)) - 1);
    windows_.for_each_output([&](int64_t i, const Window& window, auto at) {
      y[i] = exactly(activated(c_.empty_extremum()));
      if (window.pixels.empty()) return;
      size_t best = 0;
      for (size_t t = 1; t < window.pixels.size(); ++t) {
        const double a = xs[at(window.pixels[t])], b = xs[at(window.pixels[best])];
        if (!std::isnan(b) && (std::isnan(a) || (c_.minimum ? a < b : a > b))) best = t;
      }
      const int64_t winner = at(window.pixels[best]);
      y[i] = exactly(activated(xs[winner]));
      const bool is_flat =
          !(xs[winner] > 0) || (c_.activation == Activation::kRelu6 && xs[winner] >= 6);
      if (c_.activation != Activation::kNone && is_flat) return;
      winners[i] = window.offsets[best];
      pixels[i] = exactly(double(window.pixels[best]));
      gathered[i] = exactly(xs[winner]);
      dx[winner].add(dy[i]);
    });
    check(Op::kExtremum, &x, nullptr, &y);
    if (offset_dtype_ != DType::kU32 || size_of(c_.dtype) >= 2) {
      check(Op::kExtremumOffsets, &x, &offsets, &y, &winners);
    }
    for (const bool is_hostile : {false, true}) {
      for (int64_t i = 0; i < y_size_; ++i) {
        offsets.set_bits(
            i, is_hostile ? random_() % (i % 2 ? UINT32_MAX : c_.offset_count()) : winners[i]);
      }
      check(Op::kLocate, nullptr, &offsets, is_hostile ? nullptr : &pixels);
      if (!is_float(c_.dtype)) continue;
      check(Op::kGather, &x, &offsets, is_hostile ? nullptr : &gathered);
      check(Op::kScatter, &dy, &offsets, is_hostile ? nullptr : &dx);
    }
  }

  void check_unpooling() {
    const Array x = filled(x_size_, false), y = filled(y_size_, false);
    Array indices(DType::kI32, y_size_, c_.skew);
    std::vector<int64_t> writers(x_size_, -1);
    const int64_t pixels = c_.in_pixels();
    windows_.for_each_output([&](int64_t i, const Window&, auto at) {
      indices.set_bits(i, random_() % 16 ? between(random_, -1, pixels) : random_());
      if (indices[i] >= 0 && indices[i] < double(pixels)) writers[at(int64_t(indices[i]))] = i;
    });
    std::vector<Expected> unpooled(x_size_), picked(y_size_);
    for (int64_t i = 0; i < x_size_; ++i) {
      if (writers[i] >= 0) unpooled[i] = exactly(y[writers[i]]), picked[writers[i]] = exactly(x[i]);
    }
    check(Op::kUnpool, &y, &indices, &unpooled);
    check(Op::kPick, &x, &indices, &picked);
  }

  const Case& c_;
  Random& random_;
  const std::vector<std::vector<Backend>> groups_;
  size_t group_ = 0;
  const int64_t x_size_, y_size_;
  const DType offset_dtype_;
  const Windows windows_;
};

// Shapes too rare to leave to chance: wide offsets, long windows, and images cut into many tiles.
inline std::vector<Case> rare_cases() {
  const auto of = [](int64_t outer, int64_t inner, DType dtype, std::vector<Axis> axes) {
    const Divisor rule = is_float(dtype) ? Divisor::kRealTaps : Divisor::kConstant;
    return Case{outer, inner, axes, dtype, false, Activation::kNone, rule, 1, 0};
  };
  return {
      of(2, 1, DType::kF32, {sliding(70001, 70001)}),
      of(5, 1, DType::kF16, {sliding(1029, 1029)}),
      of(1, 3, DType::kF64, {sliding(300, 300), sliding(256, 256)}),
      of(2, 1, DType::kBF16, {sliding(70001, 70001)}),
      of(1, 17, DType::kF16, {sliding(256, 256), sliding(256, 256)}),
      of(1, 3, DType::kBF16, {sliding(270, 260, 5), sliding(262, 255, 6)}),
      of(1, 1, DType::kF16, {sliding(22000, 22000), sliding(18, 3, 2, 1, 1)}),
      of(1, 33, DType::kBF16, {sliding(4099, 4099)}),
      of(1, 1, DType::kI32, {bins(1100, 1), bins(2101, 2)}),
      of(3, 2, DType::kF16, {sliding(20, 100000, 25000, 100000, 100000)}),
      of(1, 1, DType::kF32, {sliding(700, 2, 1, 0, 0, 600), sliding(700, 2, 1, 0, 0, 600)}),
      of(1, 3, DType::kBF16, {sliding(301, 3, 2, 1, 1), sliding(290, 3, 2, 1, 1)}),
      of(1, 1, DType::kF32, {sliding(150, 17, 1, 8, 8), sliding(140, 17, 1, 8, 8)}),
      of(2, 1, DType::kU8, {sliding(90000, 9, 2, 4, 4)}),
      of(1, 3, DType::kU8, {sliding(120, 3, 1, 1, 1), sliding(333, 9, 1, 4, 4, 2)}),
      of(1, 1, DType::kBF16, {sliding(9000, 211, 1, 300, 5, 3)}),
      of(1, 3, DType::kF16, {bins(211, 97), bins(303, 140)}),
      of(1, 1, DType::kF32, {sliding(70000, 30, 1, 0, 0, 1200)}),
      of(1, 2, DType::kF32, {bins(20011, 13007)}),
      of(1, 3, DType::kF16, {bins(20011, 37)}),
      of(2, 3, DType::kF16, {bins(20011, 3931)}),
      of(2, 1, DType::kBF16, {bins(29004, 10514)}),
      of(1, 1, DType::kF32, {bins(30000, 21000)}),
      of(3, 3, DType::kF32, {sliding(0, 1, 1, 1, 1), sliding(80, 40, 40)}),
      of(5, 1, DType::kF32, {sliding(67, 3, 2, 1, 1), sliding(131, 3, 2, 1, 0, 1, true)}),
      of(2, 1, DType::kF32, {sliding(20011, 3001, 211, 500, 700)}),
      of(1, 3, DType::kU8, {sliding(20011, 3001, 499, 500, 700)}),
      of(1, 1, DType::kF32, {sliding(290, 280, 5), sliding(262, 250, 6)}),
      of(1, 1, DType::kBF16, {sliding(40, 13, 1, 6, 6), sliding(1101, 9, 1, 4, 4)}),
      of(1, 75, DType::kBF16, {sliding(14, 7, 1, 3, 3), sliding(17, 9, 1, 4, 4)}),
      of(1, 40, DType::kF16,
         {sliding(8, 5, 1, 2, 2), sliding(9, 4, 1, 3), sliding(11, 5, 1, 2, 2)}),
      of(1, 1, DType::kF64, {sliding(30, 5, 1, 2, 2), sliding(33, 4, 2), sliding(70, 9, 1, 0, 8)}),
  };
}

// `main` for a backend: `count` random cases from `seed` on, then the rare ones.
inline void check_cases(int argc, char** argv, const std::vector<std::vector<Backend>>& groups) {
  const int count = argc > 1 ? std::atoi(argv[1]) : 300, seed = argc > 2 ? std::atoi(argv[2]) : 0;
  for (int i = seed; i < seed + count; ++i) {
    Random random(i);
    const Case c = random_case(random, i % 16 == 0 ? 1'000'000 : 40'000);
    Checker(c, random, groups).check_every_op();
  }
  Random random(seed);
  for (const Case& c : rare_cases()) Checker(c, random, groups).check_every_op();
  std::printf("%d random and %zu rare cases passed\n", count, rare_cases().size());
}

}  // namespace jaxpool::test
