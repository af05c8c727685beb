// The p-norm of each window. Powers are taken and added in float64, which holds those of any
// narrower float up to `kMaxNormExponent`, so nothing has to be scaled.
#pragma once

#include "common/problem.h"

namespace jaxpool {

inline constexpr double kMaxNormExponent = 6;  // 2^-149 to this power is a normal float64

struct NormProblem {
  NormOp op;
  Problem plain;  // the sum over the same windows, or its transpose. Its dtype is that of `x`
  double p;
  const void* x = nullptr;  // these two only going backward, where the source is `dy`
  const float* y = nullptr;
};

struct NormFamily {
  struct Attributes {
    int64_t first_axis;
    std::span<const int64_t> axes;
    double p;
  };

  static constexpr auto& kOperations = kNormOps;
  static constexpr std::tuple kAttributes = {Attribute{"first_axis", &Attributes::first_axis},
                                             Attribute{"axes", &Attributes::axes},
                                             Attribute{"p", &Attributes::p}};

  static NormProblem describe(NormOp op, const Attributes& attributes,
                              std::span<const Buffer> operands, std::span<const Buffer> results);
};

}  // namespace jaxpool
