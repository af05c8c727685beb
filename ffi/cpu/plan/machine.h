// All that a plan knows of the processor. The number of threads is no part of it, so results do not
// depend on that.
#pragma once

namespace jaxpool::cpu {

struct Machine {
  int vector_bytes;
  bool operator==(const Machine&) const = default;
};

// Kernels reduce this many vectors at once, which hides the latency of each merge.
inline constexpr int kUnroll = 4;
inline constexpr int kMaxLanes = 64;

// How the kernels of one op hold one dtype in vectors.
struct LaneLayout {
  int lanes;
  int partial_bytes;  // of what one pass hands to the next, for one lane
  int planes;         // 2 if partial results have offsets beside them, of as many bytes
  bool operator==(const LaneLayout&) const = default;
};

// Whether one instruction can fill that many lanes from two vectors in any order, as AVX-512's can.
// AVX2 takes three, and transposing is then as fast.
constexpr bool permutes_lanes(int lanes, Machine machine) {
  return machine.vector_bytes == 64 && lanes <= 32;
}

// Whether such vectors of floats are divided through a reciprocal. On Intel's cores, dividing 64
// bytes takes as long as twenty multiplications. Narrower vectors divide sooner, and have no
// registers to spare.
constexpr bool avoids_dividing(int lane_bytes, Machine machine) {
  return machine.vector_bytes == 64 && lane_bytes == sizeof(float);
}

}  // namespace jaxpool::cpu
