// One checked call of the window family: all that a backend needs, with nothing of XLA in it.
#pragma once

#include <cstdint>
#include <span>
#include <tuple>

#include "common/call.h"
#include "common/geometry.h"

namespace jaxpool {

// Applied to the rounded result. Where its slope is 0, or the result NaN, there is no winner.
enum class Activation : int32_t { kNone = 0, kRelu = 1, kRelu6 = 2 };

struct Problem {
  Op op = Op::kExtremum;
  Geometry geometry;
  DType dtype = DType::kF32;
  DType offset_dtype = DType::kU8;  // kI32 for indices
  bool minimum = false;
  Activation activation = Activation::kNone;
  Divisor divisor_rule = Divisor::kConstant;
  double divisor = 1;  // multiplies the rule's tap count

  const void* source = nullptr;  // null for kLocate
  void* result = nullptr;
  void* offsets = nullptr;  // or indices; written by kExtremumOffsets only

  bool operator==(const Problem&) const = default;

  constexpr bool writes_input_shape() const {
    return operation(op).direction == Direction::kBackward;
  }
  constexpr Algebra algebra() const { return operation(op).algebra; }
  constexpr bool has_offsets() const { return algebra().has_offsets(); }
  constexpr int64_t result_elements() const {
    return writes_input_shape() ? geometry.in_elements() : geometry.out_elements();
  }
};

// Every target of the family takes the same attributes and ignores those it has no use for.
struct Attributes {
  int64_t first_axis;             // how many axes come before the pooled ones
  std::span<const int64_t> axes;  // the eight fields of each Axis, in their order
  bool minimum;
  int32_t activation;
  int32_t divisor_rule;
  double divisor;
};

// Checks a call from end to end, and throws std::invalid_argument with the cause if it is unsound.
// Offsets and indices are data, so kernels must bound them themselves.
Problem check_call(Op op, const Attributes& attributes, std::span<const Buffer> operands,
                   std::span<const Buffer> results);

// The same, and simplified wherever pixels need not keep their numbers.
Problem describe(Op op, const Attributes& attributes, std::span<const Buffer> operands,
                 std::span<const Buffer> results);

// The same windows and offsets with fewer axes: untouched axes join `outer` or `inner`, and
// neighbouring global axes merge.
Geometry simplify(const Geometry& geometry);

struct WindowFamily {
  static constexpr auto& kOperations = kWindowOps;
  using Attributes = jaxpool::Attributes;
  static constexpr std::tuple kAttributes = {Attribute{"first_axis", &Attributes::first_axis},
                                             Attribute{"axes", &Attributes::axes},
                                             Attribute{"minimum", &Attributes::minimum},
                                             Attribute{"activation", &Attributes::activation},
                                             Attribute{"divisor_rule", &Attributes::divisor_rule},
                                             Attribute{"divisor", &Attributes::divisor}};
  static constexpr auto& describe = jaxpool::describe;
};

}  // namespace jaxpool
