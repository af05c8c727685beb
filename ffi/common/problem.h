// One checked kernel call: all that a backend needs, with nothing of XLA in it.
#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>

#include "common/dtype.h"
#include "common/geometry.h"

namespace jaxpool {

// `x` has the shape of a pool's input and `y` the shape of its output.
enum class Op : uint8_t {
  kExtremum,         // x -> y
  kExtremumOffsets,  // x -> y, offsets
  kGather,           // x, offsets -> y: the element each offset names, or 0
  kScatter,          // y, offsets -> x: the transpose of kGather
  kSum,              // x -> y
  kSpread,           // y -> x: the transpose of kSum
  kLocate,           // offsets -> int32 y: the pixel each offset names, or -1
  kUnpool,           // y, indices -> x: the last of equal indices wins
  kPick,             // x, indices -> y: the transpose of kUnpool
};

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
    return op == Op::kScatter || op == Op::kSpread || op == Op::kUnpool;
  }
  constexpr int64_t result_elements() const {
    return writes_input_shape() ? geometry.in_elements() : geometry.out_elements();
  }
};

struct Buffer {
  DType dtype;
  std::span<const int64_t> shape;
  void* data;
};

// Every target takes the same attributes and ignores those it has no use for.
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

}  // namespace jaxpool
