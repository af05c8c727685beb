#include "common/statistics.h"

#include <cmath>

namespace jaxpool {
namespace {

using Buffers = std::span<const Buffer>;
using CallAttributes = StatisticFamily::Attributes;

// Holds the shapes of one input and one output against the attributes.
Geometry geometry_of(const CallAttributes& attributes, Buffer x, Buffer y) {
  x.dtype = y.dtype = DType::kF32;
  return check_layout(Op::kSum, {attributes.first_axis, attributes.axes}, {&x, 1}, {&y, 1})
      .geometry;
}

void read_axes(StatisticProblem& problem, const CallAttributes& attributes) {
  const int64_t pooled = std::ssize(attributes.axes) / Attributes::kAxisFields;
  require(std::ssize(attributes.modes) == pooled, "there must be a mode for each pooled axis");
  std::span<const double> weights = attributes.weights;
  const Geometry& geometry = problem.geometry;
  int64_t room = checked_product(greater(1, geometry.outer), greater(1, geometry.inner));
  for (int64_t i = 0, a = kMaxAxes - pooled; i < pooled; ++i, ++a) {
    const Axis& axis = geometry.axes[a];
    require(!axis.adaptive, "it takes no adaptive axis");
    require_within("a padding mode", attributes.modes[i], 0, int64_t(PaddingMode::kEdge));
    if (const PaddingMode mode{attributes.modes[i]}; mode != PaddingMode::kConstant) {
      require(axis.size > 0, "a padding mode needs elements to copy");
      problem.margins[a] = {mode, greater(axis.pad_low, 0), greater(axis.pad_high, 0)};
    }
    room = checked_product(room, axis.size + problem.margins[a].total() + 2 * axis.extent() +
                                     (axis.out - 1) * axis.stride);
    if (attributes.weights.empty()) continue;
    require(std::ssize(weights) >= axis.window, "there must be a weight for each tap of each axis");
    problem.weights[a] = weights.first(axis.window), weights = weights.subspan(axis.window);
  }
  require(weights.empty(), "there must be a weight for each tap of each axis");
  checked_product(room, 1024);  // so that no size of scratch overflows
}

BufferSpecs results_of_selection(const CallAttributes& attributes) {
  require_within("the number of roundings", std::ssize(attributes.roundings), 1, 2);
  for (const int64_t rounding : attributes.roundings) {
    require_within("a rounding", rounding, 0, int64_t(Rounding::kNearest));
  }
  require(attributes.q >= 0 && attributes.q <= 1, "q must be from 0 to 1");
  if (attributes.roundings.size() == 1) {
    return attributes.finds_taps ? BufferSpecs{kY, kTaps} : BufferSpecs{kY};
  }
  return attributes.finds_taps ? BufferSpecs{kY, kY, kTaps, kTaps} : BufferSpecs{kY, kY};
}

void check_ranks(const StatisticProblem& problem) {
  require_within("the number of taps", problem.taps(), 1, kMaxRankedTaps);
  const auto footprint = problem.footprint;
  require(footprint.empty() || (std::ssize(footprint) == problem.taps() &&
                                std::ranges::count(footprint, 0) < problem.taps()),
          "a footprint must have a byte for each tap, and not all 0");
  int64_t pixels = 1;
  for (const Axis& axis : problem.geometry.axes) {
    pixels *= (axis.out - 1) * axis.stride + axis.extent();
  }
  require(pixels < kSizeLimit, "the windows must span fewer than 2^31 pixels");
}

}  // namespace

int64_t StatisticProblem::rank(int rounding, int64_t count) const {
  const double exact = q * double(greater(0, count - 1));
  switch (Rounding{roundings[rounding]}) {
    case Rounding::kLower:
      return int64_t(std::floor(exact));
    case Rounding::kHigher:
      return int64_t(std::ceil(exact));
    case Rounding::kNearest:
      break;
  }
  return int64_t(std::nearbyint(exact));
}

StatisticProblem StatisticFamily::describe(StatisticOp op, const Attributes& attributes,
                                           Buffers operands, Buffers results) {
  const StatisticOperation& row = operation(op);
  const bool selects = op == StatisticOp::kSelect;
  BufferSpecs result_specs = selects ? results_of_selection(attributes) : row.results;
  if (op == StatisticOp::kMean && results.size() == 2) result_specs = {kY, kY};
  if (op == StatisticOp::kVariance && results.size() == 4) result_specs = {kY, kY, kY, kY};
  const bool has_mask = row.takes_mask && operands.size() == row.operands.size() + 1;
  check_buffers(row.operands, result_specs, row.dtypes, operands.first(operands.size() - has_mask),
                results);
  require_within("counted", attributes.counted, 0, int64_t(Divisor::kRealTaps));
  require(attributes.counted == 0 || (is_float(results[0].dtype) && !attributes.weights.empty()),
          "only floats with weights are divided");

  const bool is_backward = row.direction == Direction::kBackward;
  const Buffer &x = is_backward ? results[0] : operands[0],
               &y = is_backward ? operands[0] : results[0];
  StatisticProblem problem{.op = op,
                           .geometry = geometry_of(attributes, x, y),
                           .dtype = x.dtype,
                           .counted = Divisor(attributes.counted),
                           .ddof = attributes.ddof,
                           .min_count = attributes.min_count,
                           .takes_root = attributes.takes_root,
                           .q = attributes.q,
                           .roundings = attributes.roundings,
                           .footprint = selects ? attributes.footprint : std::span<const uint8_t>(),
                           .finds_taps = selects && attributes.finds_taps,
                           .result_count = int(results.size()),
                           .has_mask = has_mask};
  read_axes(problem, attributes);
  require(op != StatisticOp::kMean || problem.rolls(), "a mean takes one axis, at a stride of 1");
  if (selects || row.uses(Content::kOther)) check_ranks(problem);

  const auto checked = [&](const BufferSpec& spec, const Buffer& buffer) {
    require(std::ranges::equal(buffer.shape, (spec.side == Side::kInput ? x : y).shape),
            "each buffer must have the shape of the pool's input or of its output");
    require(spec != kTaps || buffer.dtype == problem.tap_dtype(),
            "taps must be the narrowest of uint8, uint16 and uint32 that holds them");
    return buffer.data;
  };
  for (size_t i = 0; i < row.operands.size(); ++i) {
    problem.operands[i] = checked(row.operands[i], operands[i]);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    problem.results[i] = checked(result_specs[i], results[i]);
  }
  if (has_mask) {
    require(operands.back().dtype == DType::kU8, "the mask must be uint8");
    problem.mask = static_cast<const uint8_t*>(checked(kX, operands.back()));
  }
  return problem;
}

}  // namespace jaxpool
