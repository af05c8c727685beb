#include "common/staged.h"

#include <algorithm>
#include <utility>

namespace jaxpool {
namespace {

Op plain_op(StagedOp op) {
  switch (op) {
    case StagedOp::kExtremum:
      return Op::kExtremum;
    case StagedOp::kExtremumOffsets:
      return Op::kExtremumOffsets;
    case StagedOp::kScatter:
      return Op::kScatter;
    case StagedOp::kSum:
    case StagedOp::kByteSum:
      return Op::kSum;
    case StagedOp::kSpread:
      return Op::kSpread;
  }
  __builtin_unreachable();
}

void read_modes(StagedProblem& problem, const StagedFamily::Attributes& attributes) {
  const int64_t count = std::ssize(attributes.modes);
  require(8 * count == std::ssize(attributes.axes), "there must be a mode for each pooled axis");
  int64_t elements = greater(1, problem.plain.geometry.inner);
  for (int64_t i = 0; i < count; ++i) {
    const int a = int(kMaxAxes - count + i);
    require_within("a padding mode", attributes.modes[i], 0, int64_t(PaddingMode::kEdge));
    problem.modes[a] = PaddingMode{attributes.modes[i]};
    const Axis& axis = problem.plain.geometry.axes[a];
    require_within("the size of a padded axis", axis.size, 1, kSizeLimit - 1);
    require_within("the size of a padded axis", problem.padded(a).size, 1, kSizeLimit - 1);
    require(problem.padded(a).radix() == axis.radix(), "a padded axis must hold a whole window");
    elements = checked_product(elements, problem.padded(a).size);
  }
  checked_product(elements, sizeof(double));
}

// Reads how the mask broadcasts against `x`, and holds the array for each window against that.
void read_mask(StagedProblem& problem, const StagedFamily::Attributes& attributes, const Buffer& x,
               const Buffer& y, std::span<const Buffer> extras) {
  const Buffer& mask = extras[0];
  require(mask.dtype == DType::kU8 && mask.shape.size() == x.shape.size(),
          "the mask must be uint8, and of the input's rank");
  const int64_t first = attributes.first_axis, stop = first + std::ssize(attributes.modes);
  int64_t shared_from = 0;
  while (shared_from < first && mask.shape[shared_from] == x.shape[shared_from]) ++shared_from;
  problem.mask_has_channels = std::ranges::equal(mask.shape.subspan(stop), x.shape.subspan(stop));
  const auto has_shape_of = [&](const Buffer& buffer, const Buffer& full) {
    if (buffer.shape.size() != full.shape.size()) return false;
    for (int64_t dim = 0; dim < std::ssize(full.shape); ++dim) {
      const bool is_shared =
          dim < first ? dim >= shared_from : dim >= stop && !problem.mask_has_channels;
      if (buffer.shape[dim] != (is_shared ? 1 : full.shape[dim])) return false;
    }
    return true;
  };
  require(has_shape_of(mask, x), "the mask may broadcast only along the channels");
  for (int64_t dim = shared_from; dim < first; ++dim) problem.images_per_mask *= x.shape[dim];
  problem.has_mask = true;
  problem.mask = static_cast<const uint8_t*>(mask.data);
  if (extras.size() < 2) return;

  const DType dtype = problem.plain.dtype;
  const bool finds_offsets = problem.op == StagedOp::kExtremumOffsets;
  require(finds_offsets || is_float(dtype), "only floats can be divided");
  const DType wanted = finds_offsets          ? problem.plain.offset_dtype
                       : dtype == DType::kF64 ? dtype
                                              : DType::kF32;
  require(extras[1].dtype == wanted && has_shape_of(extras[1], y),
          "offsets or divisors must have the type of such, and the shape of the pooled mask");
  problem.has_per_window = true;
  problem.per_window = extras[1].data;
}

StagedProblem describe_byte_sum(const StagedFamily::Attributes& attributes,
                                std::span<const Buffer> operands, std::span<const Buffer> results) {
  check_buffers(operation(StagedOp::kByteSum), operands, results);
  Buffer widened = operands[0];
  const DType given = std::exchange(widened.dtype, results[0].dtype);
  require(given == DType::kI8 || given == DType::kU8, "the operand must be int8 or uint8");
  StagedProblem problem{StagedOp::kByteSum,
                        check_call(Op::kSum, attributes, {&widened, 1}, results), given};
  read_modes(problem, attributes);
  return problem;
}

}  // namespace

StagedProblem StagedFamily::describe(StagedOp op, const Attributes& attributes,
                                     std::span<const Buffer> operands,
                                     std::span<const Buffer> results) {
  if (op == StagedOp::kByteSum) return describe_byte_sum(attributes, operands, results);
  const size_t plain_count = std::min(operation(op).operands.size(), operands.size());
  StagedProblem problem{op,
                        check_call(plain_op(op), attributes, operands.first(plain_count), results)};
  require(
      problem.plain.activation == Activation::kNone || op != StagedOp::kSum || operands.size() < 3,
      "a sum with divisors takes no activation");
  read_modes(problem, attributes);

  const auto extras = operands.subspan(plain_count);
  if (extras.empty()) return problem;
  const int64_t least = op == StagedOp::kExtremumOffsets ? 2 : 1;
  const int64_t most = op == StagedOp::kScatter ? 0 : op == StagedOp::kExtremum ? 1 : 2;
  require_within("the number of further operands", std::ssize(extras), least, most);
  const bool is_backward = problem.plain.writes_input_shape();
  read_mask(problem, attributes, is_backward ? results[0] : operands[0],
            is_backward ? operands[0] : results[0], extras);
  return problem;
}

}  // namespace jaxpool
