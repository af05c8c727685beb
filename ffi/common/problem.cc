#include "common/problem.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>

namespace jaxpool {
namespace {

constexpr size_t kAxisFields = 8;

void require(bool condition, const char* rule) {
  if (!condition) throw std::invalid_argument(rule);
}

void require_within(const char* name, int64_t value, int64_t low, int64_t high) {
  if (value >= low && value <= high) return;
  throw std::invalid_argument(std::string(name) + " must be from " + std::to_string(low) + " to " +
                              std::to_string(high) + ", got " + std::to_string(value));
}

int64_t checked_product(int64_t a, int64_t b) {
  int64_t product;
  require(!__builtin_mul_overflow(a, b, &product), "the shape has too many elements");
  return product;
}

Axis parse_axis(std::span<const int64_t> field) {
  constexpr int64_t kMost = kSizeLimit - 1;
  require_within("adaptive", field[7], 0, 1);
  const Axis axis{field[0], field[1], field[2], field[3],
                  field[4], field[5], field[6], field[7] == 1};
  require_within("size", axis.size, axis.adaptive ? 1 : 0, kMost);
  require_within("out", axis.out, 1, kMost);
  require_within("window", axis.window, 1, kMost);
  require_within("stride", axis.stride, 1, kMost);
  require_within("dilation", axis.dilation, 1, kMost);
  require_within("extent", axis.extent(), 1, kMost);
  require_within("pad_low", axis.pad_low, -kMost, kMost);
  require_within("pad_high", axis.pad_high, -kMost, kMost);
  if (axis.adaptive) {
    require(axis.stride == 1 && axis.dilation == 1 && !axis.pad_low && !axis.pad_high,
            "an adaptive axis takes no stride, dilation or padding");
    const int64_t latest_phase = axis.out - std::gcd(axis.size, axis.out);
    const int64_t longest = ceil_div(latest_phase + axis.size, axis.out);
    require_within("an adaptive window", axis.window, longest, longest);
  } else {
    const int64_t slack = axis.size + axis.pad_low + axis.pad_high - axis.extent();
    require_within("out", axis.out, floor_div(slack, axis.stride) + 1,
                   ceil_div(slack, axis.stride) + 1);
  }
  return axis;
}

// The batch and channel axes come from `like`; `require_shape` holds the rest against it.
Geometry parse_geometry(const Attributes& attributes, std::span<const int64_t> like) {
  require(attributes.axes.size() % kAxisFields == 0, "axes must hold eight numbers per axis");
  const int64_t rank = std::ssize(like), pooled = attributes.axes.size() / kAxisFields;
  require_within("the number of pooled axes", pooled, 1, lesser(kMaxAxes, rank));
  require_within("first_axis", attributes.first_axis, 0, rank - pooled);

  Geometry geometry;
  int64_t in_elements = 1, out_elements = 1;  // of non-empty axes: only to rule out overflow
  for (int64_t dim = 0; dim < rank; ++dim) {
    const int64_t i = dim - attributes.first_axis;
    const bool is_pooled = i >= 0 && i < pooled;
    const Axis axis = is_pooled ? parse_axis(attributes.axes.subspan(i * kAxisFields))
                                : Axis{like[dim], like[dim]};
    in_elements = checked_product(in_elements, greater(1, axis.size));
    out_elements = checked_product(out_elements, greater(1, axis.out));
    if (is_pooled) {
      geometry.axes[kMaxAxes - pooled + i] = axis;
    } else {
      (i < 0 ? geometry.outer : geometry.inner) *= like[dim];
    }
  }
  return geometry;
}

void require_shape(const Buffer& buffer, bool is_input_shaped, const Attributes& attributes,
                   std::span<const int64_t> like) {
  require(buffer.shape.size() == like.size(), "all buffers must have the same rank");
  for (int64_t dim = 0; dim < std::ssize(like); ++dim) {
    const int64_t field = (dim - attributes.first_axis) * int64_t{kAxisFields};
    const bool is_pooled = field >= 0 && field < std::ssize(attributes.axes);
    const int64_t want = is_pooled ? attributes.axes[field + !is_input_shaped] : like[dim];
    if (buffer.shape[dim] == want) continue;
    throw std::invalid_argument("axis " + std::to_string(dim) + " of a buffer must have size " +
                                std::to_string(want) + ", got " +
                                std::to_string(buffer.shape[dim]));
  }
}

void require_dtypes(const Problem& problem, bool has_offsets) {
  const Op op = problem.op;
  require(problem.dtype <= DType::kI32, "values must be a float type, int8, uint8 or int32");
  if (op == Op::kSum) {
    const bool is_plain = problem.divisor_rule == Divisor::kConstant && problem.divisor == 1;
    require(is_float(problem.dtype) || (problem.dtype == DType::kI32 && is_plain),
            "a sum takes floats, or int32 with no divisor");
  } else if (op == Op::kGather || op == Op::kScatter || op == Op::kSpread) {
    require(is_float(problem.dtype), "derivatives must be floats");
  } else if (op == Op::kLocate) {
    require(problem.dtype == DType::kI32, "indices must be int32");
  }

  if (op == Op::kUnpool || op == Op::kPick) {
    require(problem.offset_dtype == DType::kI32, "indices must be int32");
  } else if (has_offsets) {
    require(problem.offset_dtype != DType::kOther &&
                problem.offset_dtype == offset_type_for(problem.geometry.offset_count()),
            "offsets must be the narrowest of uint8, uint16 and uint32 that holds them");
    require(op != Op::kExtremumOffsets || problem.offset_dtype != DType::kU32 ||
                size_of(problem.dtype) >= 4,
            "uint32 offsets need values of at least 32 bits");
  }
}

}  // namespace

Geometry simplify(const Geometry& geometry) {
  Geometry simple;
  simple.outer = geometry.outer;
  simple.inner = geometry.inner;
  int first = 0, last = kMaxAxes - 1;
  for (; first <= last && geometry.axes[last].is_identity(); --last) {
    simple.inner *= geometry.axes[last].size;
  }
  for (; first <= last && geometry.axes[first].is_identity(); ++first) {
    simple.outer *= geometry.axes[first].size;
  }
  for (int from = last, to = kMaxAxes; from >= first; --from) {
    const Axis& axis = geometry.axes[from];
    if (to < kMaxAxes && axis.is_global() && simple.axes[to].is_global() &&
        axis.size * simple.axes[to].size < kSizeLimit) {
      const int64_t size = axis.size * simple.axes[to].size;
      simple.axes[to] = Axis{size, 1, size};
    } else {
      simple.axes[--to] = axis;
    }
  }
  return simple;
}

Problem check_call(Op op, const Attributes& attributes, std::span<const Buffer> operands,
                   std::span<const Buffer> results) {
  const bool takes_indices = op == Op::kUnpool || op == Op::kPick;
  const int64_t operand_count = 1 + (op == Op::kGather || op == Op::kScatter || takes_indices);
  const int64_t result_count = 1 + (op == Op::kExtremumOffsets);
  require_within("the number of operands", std::ssize(operands), operand_count, operand_count);
  require_within("the number of results", std::ssize(results), result_count, result_count);
  require_within("activation", attributes.activation, 0, 2);
  require_within("divisor_rule", attributes.divisor_rule, 0, 2);
  require(attributes.divisor != 0 && !std::isnan(attributes.divisor),
          "divisor must be a number other than 0");

  const Buffer& result = results[0];
  const Buffer* source = op == Op::kLocate ? nullptr : &operands[0];
  const Buffer* offsets = result_count == 2               ? &results[1]
                          : operand_count == 2 || !source ? &operands.back()
                                                          : nullptr;
  const bool activates = op == Op::kExtremum || op == Op::kExtremumOffsets || op == Op::kSum;
  Problem problem{
      .op = op,
      .geometry = parse_geometry(attributes, result.shape),
      .dtype = result.dtype,
      .offset_dtype = offsets ? offsets->dtype : DType::kU8,
      .minimum = attributes.minimum,
      .activation = activates ? Activation{attributes.activation} : Activation::kNone,
      .divisor_rule = Divisor{attributes.divisor_rule},
      .divisor = attributes.divisor,
      .source = source ? source->data : nullptr,
      .result = result.data,
      .offsets = offsets ? offsets->data : nullptr,
  };

  require_shape(result, problem.writes_input_shape(), attributes, result.shape);
  if (offsets) require_shape(*offsets, false, attributes, result.shape);
  if (source) {
    require_shape(*source, !problem.writes_input_shape(), attributes, result.shape);
    require(source->dtype == result.dtype, "the operand and the result must have the same dtype");
  }
  require_dtypes(problem, offsets != nullptr);
  for (const Buffer* other : {source, offsets}) {
    require(!other || other->data != result.data || problem.result_elements() == 0 ||
                std::ranges::count(other->shape, 0),
            "the result must not alias another buffer");
  }

  if (takes_indices || op == Op::kLocate) {
    require(problem.geometry.in_pixels() <= kSizeLimit, "indices would not fit int32");
  }
  return problem;
}

Problem describe(Op op, const Attributes& attributes, std::span<const Buffer> operands,
                 std::span<const Buffer> results) {
  Problem problem = check_call(op, attributes, operands, results);
  if (op < Op::kLocate) problem.geometry = simplify(problem.geometry);
  return problem;
}

}  // namespace jaxpool
