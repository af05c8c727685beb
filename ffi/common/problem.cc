#include "common/problem.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>

namespace jaxpool {
namespace {

constexpr size_t kAxisFields = Attributes::kAxisFields;

Axis parse_axis(std::span<const int64_t> field) {
  constexpr int64_t kMax = kSizeLimit - 1;
  require_within("adaptive", field[7], 0, 1);
  const Axis axis{field[0], field[1], field[2], field[3],
                  field[4], field[5], field[6], field[7] == 1};
  require_within("size", axis.size, axis.adaptive ? 1 : 0, kMax);
  require_within("out", axis.out, 1, kMax);
  require_within("window", axis.window, 1, kMax);
  require_within("stride", axis.stride, 1, kMax);
  require_within("dilation", axis.dilation, 1, kMax);
  require_within("extent", axis.extent(), 1, kMax);
  require_within("pad_low", axis.pad_low, -kMax, kMax);
  require_within("pad_high", axis.pad_high, -kMax, kMax);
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
  const int64_t rank = std::ssize(like), pooled = attributes.pooled_axes();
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

}  // namespace

void check_dtypes(const Problem& problem) {
  if (problem.algebra().adds() && !is_float(problem.dtype)) {
    require(problem.divisor_rule == Divisor::kConstant && problem.divisor == 1,
            "a sum takes floats, or int32 with no divisor");
  }
  if (!problem.has_offsets()) return;
  require(problem.offset_dtype != DType::kOther &&
              problem.offset_dtype == offset_type_for(problem.geometry.offset_count()),
          "offsets must be the narrowest of uint8, uint16 and uint32 that holds them");
  require(!problem.algebra().finds_offsets() || problem.offset_dtype != DType::kU32 ||
              size_of(problem.dtype) >= 2,
          "uint32 offsets need values of at least 16 bits");
}

Geometry simplify(const Geometry& geometry, bool keeps_outer, bool keeps_inner) {
  Geometry simple;
  simple.outer = geometry.outer;
  simple.inner = geometry.inner;
  const auto joins = [&](int a, bool is_kept) {
    return geometry.axes[a].is_identity() && (!is_kept || geometry.axes[a].size == 1);
  };
  int first = 0, last = kMaxAxes - 1;
  for (; first <= last && joins(last, keeps_inner); --last) {
    simple.inner *= geometry.axes[last].size;
  }
  for (; first <= last && joins(first, keeps_outer); ++first) {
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

Problem check_layout(Op op, const Attributes& attributes, std::span<const Buffer> operands,
                     std::span<const Buffer> results) {
  const Operation<Op>& row = operation(op);
  check_buffers(row, operands, results);
  require_within("activation", attributes.activation, 0, 2);
  require_within("divisor_rule", attributes.divisor_rule, 0, 2);
  require(attributes.divisor != 0 && !std::isnan(attributes.divisor),
          "divisor must be a number other than 0");

  const Buffer& result = results[0];
  Problem problem{
      .op = op,
      .geometry = parse_geometry(attributes, result.shape),
      .dtype = result.dtype,
      .minimum = attributes.minimum,
      .activation = row.activates ? Activation{attributes.activation} : Activation::kNone,
      .divisor_rule = Divisor{attributes.divisor_rule},
      .divisor = attributes.divisor,
      .result = result.data,
  };
  const auto take = [&](const BufferSpec& spec, const Buffer& buffer) {
    require_shape(buffer, spec.side == Side::kInput, attributes, result.shape);
    if (&buffer == &result) return;
    if (spec.content == Content::kValues) {
      problem.source = buffer.data;
    } else {
      problem.offsets = buffer.data;
      problem.offset_dtype = buffer.dtype;
    }
  };
  for (size_t i = 0; i < results.size(); ++i) take(row.results[i], results[i]);
  for (size_t i = 0; i < operands.size(); ++i) take(row.operands[i], operands[i]);
  if (row.uses(Content::kIndices)) {
    require(problem.geometry.in_pixels() <= kSizeLimit, "indices would not fit int32");
  }
  return problem;
}

Problem check_call(Op op, const Attributes& attributes, std::span<const Buffer> operands,
                   std::span<const Buffer> results) {
  const Problem problem = check_layout(op, attributes, operands, results);
  check_dtypes(problem);
  return problem;
}

Problem describe(Op op, const Attributes& attributes, std::span<const Buffer> operands,
                 std::span<const Buffer> results) {
  Problem problem = check_call(op, attributes, operands, results);
  if (!operation(op).uses(Content::kIndices)) problem.geometry = simplify(problem.geometry);
  return problem;
}

}  // namespace jaxpool
