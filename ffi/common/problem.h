// One checked call of the window family: all that a backend needs, with nothing of XLA in it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <tuple>

#include "common/call.h"
#include "common/geometry.h"
#include "common/transforms.h"

namespace jaxpool {

// The geometry and the dtype are those that the reduction sees: with margins, and after widening.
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

  // Empty where the reduction reads or writes the array as it is.
  std::optional<Transform> load = {}, store = {};

  bool operator==(const Problem&) const = default;

  // All that a plan depends on.
  constexpr Problem without_arrays() const {
    Problem problem = *this;
    problem.source = problem.result = problem.offsets = nullptr;
    if (load) problem.load->entry_data = problem.load->terms = problem.load->primal = nullptr;
    if (store) problem.store->entry_data = problem.store->primal = nullptr;
    return problem;
  }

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
  static constexpr int kAxisFields = 8;

  int64_t first_axis = 0;              // how many axes come before the pooled ones
  std::span<const int64_t> axes = {};  // the fields of each Axis, in their order
  bool minimum = false;
  int32_t activation = 0;
  int32_t divisor_rule = 0;
  double divisor = 1;

  int64_t pooled_axes() const { return std::ssize(axes) / kAxisFields; }
};

// Checks a call from end to end, and throws std::invalid_argument with the cause if it is unsound.
// Offsets and indices are data, so kernels must bound them themselves.
Problem check_call(Op op, const Attributes& attributes, std::span<const Buffer> operands,
                   std::span<const Buffer> results);

// Its two halves. The second has the rules on dtypes that depend on the attributes.
Problem check_layout(Op op, const Attributes& attributes, std::span<const Buffer> operands,
                     std::span<const Buffer> results);
void check_dtypes(const Problem& problem);

// As `check_call`, and simplified wherever pixels need not keep their numbers.
Problem describe(Op op, const Attributes& attributes, std::span<const Buffer> operands,
                 std::span<const Buffer> results);

// The same windows and offsets with fewer axes: untouched axes join `outer` or `inner`, and
// neighbouring global axes merge. A mask that images or channels share keeps axes from joining.
Geometry simplify(const Geometry& geometry, bool keeps_outer = false, bool keeps_inner = false);

struct WindowFamily {
  static constexpr auto& kOperations = kWindowOps;
  using Attributes = jaxpool::Attributes;
  static constexpr std::tuple kAttributes = {
      Attribute{"first_axis", &Attributes::first_axis},
      Attribute{"axes", &Attributes::axes},
      Attribute{"minimum", &Attributes::minimum, true},
      Attribute{"activation", &Attributes::activation, true},
      Attribute{"divisor_rule", &Attributes::divisor_rule, true},
      Attribute{"divisor", &Attributes::divisor, true}};
  static constexpr auto& describe = jaxpool::describe;
};

}  // namespace jaxpool
