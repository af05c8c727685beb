#include "common/norms.h"

#include <algorithm>

namespace jaxpool {

NormProblem NormFamily::describe(NormOp op, const Attributes& attributes,
                                 std::span<const Buffer> operands,
                                 std::span<const Buffer> results) {
  check_buffers(operation(op), operands, results);
  require(attributes.p > 0 && attributes.p <= kMaxNormExponent, "p must be above 0 and at most 6");
  const bool is_backward = op == NormOp::kGradient;
  Buffer source = operands[0], result = results[0];
  const Buffer &x = is_backward ? operands[1] : source, &y = is_backward ? operands[2] : result;
  Buffer& norms = is_backward ? source : result;
  require(y.dtype == DType::kF32 && norms.dtype == DType::kF32,
          "norms and their cotangents must be float32");
  require(std::ranges::equal(y.shape, norms.shape) &&
              (!is_backward || std::ranges::equal(x.shape, result.shape)),
          "a cotangent must have the shape of its value");

  norms.dtype = x.dtype;
  const jaxpool::Attributes sum{attributes.first_axis, attributes.axes, false, 0, 0, 1};
  NormProblem problem{
      op, jaxpool::describe(is_backward ? Op::kSpread : Op::kSum, sum, {&source, 1}, {&result, 1}),
      attributes.p};
  require(std::ranges::none_of(problem.plain.geometry.axes, &Axis::adaptive),
          "norms take no adaptive axes");
  if (is_backward) problem.x = x.data, problem.y = static_cast<const float*>(y.data);
  return problem;
}

}  // namespace jaxpool
