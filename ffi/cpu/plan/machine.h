// All that a plan knows of the processor. The number of threads is no part of it, so results do not
// depend on that.
#pragma once

#include "common/ops.h"

namespace jaxpool::cpu {

struct Machine {
  int vector_bytes;
};

// How the kernels of one op hold one dtype in vectors.
struct LaneLayout {
  int lanes;
  int partial_bytes;  // per lane, of what one pass hands to the next
  bool operator==(const LaneLayout&) const = default;
};

// Elements of one byte are widened to two. Sums of floats narrower than float32 are widened again.
constexpr LaneLayout lane_layout(Op op, DType dtype, Machine machine) {
  const int lane_bytes = std::max(size_of(dtype), 2), lanes = machine.vector_bytes / lane_bytes;
  if (op == Op::kExtremum) return {lanes, lane_bytes};
  if (op == Op::kExtremumOffsets) return {lanes, 2 * lane_bytes};
  return {lanes, std::max(lane_bytes, 4)};
}

}  // namespace jaxpool::cpu
