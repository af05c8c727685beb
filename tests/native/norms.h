// Norms and their gradients, against `std::pow` on one window at a time.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <functional>

#include "cases.h"
#include "common/norms.h"
#include "windows.h"

namespace jaxpool::test {

using NormBackend = std::function<void(const NormProblem&)>;

class NormChecker {
 public:
  NormChecker(const Case& c, double p, Random& random)
      : c_(c),
        windows_(c),
        p_(p),
        x_(c.dtype, c.outer * c.in_pixels() * c.inner, c.skew),
        dx_(c.dtype, x_.size, c.skew),
        y_(DType::kF32, c.outer * c.out_pixels() * c.inner, c.skew),
        dy_(DType::kF32, y_.size, c.skew) {
    fill(x_, random, false);
    fill(dy_, random, true);
  }

  void check(const std::vector<NormBackend>& backends) {
    std::vector<Sum> norms(y_.size), gradient(x_.size);
    for_each_tap([&](int64_t x, int64_t y) { norms[y].value += std::pow(std::abs(x_[x]), p_); });
    for (Sum& norm : norms) norm.magnitude = norm.value = std::pow(norm.value, 1 / p_);
    check(backends, {NormOp::kNorm, plain(Op::kSum, x_, y_), p_}, y_, norms);

    for_each_tap([&](int64_t x, int64_t y) {
      if (y_[y] == 0) return;
      const double slope = x_[x] == 0 ? 0 : std::pow(std::abs(x_[x]), p_ - 1);
      const double weight = std::isfinite(y_[y]) ? dy_[y] / std::pow(y_[y], p_ - 1) : NAN;
      const double term = std::copysign(slope, x_[x]) * weight;
      gradient[x].value += term, gradient[x].magnitude += std::abs(term);
    });
    const auto* y = static_cast<const float*>(y_.data());
    check(backends, {NormOp::kGradient, plain(Op::kSpread, dy_, dx_), p_, x_.data(), y}, dx_,
          gradient);
  }

 private:
  struct Sum {
    double value = 0, magnitude = 0;
  };

  Problem plain(Op op, const Array& source, const Array& result) const {
    return c_.problem(op, c_.dtype, source.data(), result.data(), DType::kU8, nullptr);
  }

  void check(const std::vector<NormBackend>& backends, const NormProblem& problem, Array& result,
             const std::vector<Sum>& wanted) const {
    for (const NormBackend& backend : backends) {
      result.poison(0x5a);
      backend(problem);
      for (int64_t i = 0; i < result.size; ++i) {
        // Terms are added in float64, so they may be off by far less than those of a plain sum.
        auto [value, magnitude] = wanted[i];
        if (std::isinf(value) && !layout_of(result.dtype).has_infinity) value = NAN;
        if (is_rounded_sum(result[i], value, magnitude / 50, result.dtype)) continue;
        std::fprintf(stderr, "%s for p = %g at %lld: got %.17g, want %.17g\n%s\n",
                     operation(problem.op).target, p_, static_cast<long long>(i), result[i], value,
                     c_.text().c_str());
        std::exit(1);
      }
    }
  }

  // Calls visit(x, y) with the index of each element of each window, and that of the window.
  void for_each_tap(auto visit) const {
    windows_.for_each_output([&](int64_t y, const Window& window, auto at) {
      for (const int64_t pixel : window.pixels) visit(at(pixel), y);
    });
  }

  const Case& c_;
  const Windows windows_;
  const double p_;
  Array x_, dx_, y_, dy_;
};

inline void check_norms(int count, uint64_t seed, const std::vector<NormBackend>& backends) {
  Random random(seed);
  while (count > 0) {
    Case c = random_case(random, 10'000);
    if (!kNormDTypes.contains(c.dtype) || std::ranges::any_of(c.axes, &Axis::adaptive)) continue;
    c.activation = Activation::kNone, c.rule = Divisor::kConstant, c.divisor = 1;
    NormChecker(c, one_of(random, {0.5, 1.0, 1.5, 2.0, 2.0, 3.0, 5.3, 6.0}), random)
        .check(backends);
    --count;
  }
}

}  // namespace jaxpool::test
