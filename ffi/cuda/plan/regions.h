// How threads share a call on regions. A pure function of the problem, like every plan.
#pragma once

#include <bit>
#include <string>

#include "common/regions.h"
#include "cuda/plan/shapes.h"

namespace jaxpool::gpu {

constexpr bool has_region_vectors(DType dtype) {
  return dtype == DType::kF32 || dtype == DType::kBF16 || dtype == DType::kF16;
}

// The channels of one thread, which share its work on the box's geometry. Without vectors each
// needs registers for an address too. Rare dtypes get fewer still, which keeps the build short.
constexpr int region_lanes(DType dtype, bool is_vectorized) {
  return is_vectorized               ? kRegionLanes
         : has_region_vectors(dtype) ? kRegionLanes / 2
                                     : kRegionLanes / 4;
}

// Whether the channels of every pixel and of every bin start at a whole vector.
inline bool has_aligned_pixels(const RegionProblem& problem) {
  const auto is_whole = [](const void* array) { return is_aligned(array, kVectorBytes); };
  return problem.inner * size_of(problem.dtype) % kVectorBytes == 0 && is_whole(problem.y) &&
         is_whole(problem.indices) &&
         std::ranges::all_of(std::span(problem.levels, problem.level_count), is_whole,
                             &RegionProblem::Level::data);
}

// Channels are the inner axis, or where there is none, the planes.
struct RegionPlan {
  explicit RegionPlan(const RegionProblem& problem)
      : is_planar(problem.inner == 1),
        channels(is_planar ? problem.planes : problem.inner),
        planes(is_planar ? 1 : problem.planes),
        is_vectorized(has_region_vectors(problem.dtype) && has_aligned_pixels(problem)) {
    const int64_t needed = ceil_div(channels, region_lanes(problem.dtype, is_vectorized));
    channel_threads = is_planar ? 1 : int(lesser(std::bit_ceil(uint64_t(needed)), kWarp));
    channel_tiles = ceil_div(needed, channel_threads);
    const int pixels = kBlockThreads / channel_threads;
    tile[1] = is_planar ? kWarp / 2 : 1 << (std::bit_width(unsigned(pixels)) / 2);
    tile[0] = pixels / tile[1];
  }

  bool is_planar;
  int64_t channels, planes;
  bool is_vectorized;   // whether a thread moves 16 bytes at once
  int channel_threads;  // lie side by side, and together cover one tile of channels
  int64_t channel_tiles;
  int tile[2];  // going backward, the rows and columns of one block
};

inline std::string to_string(const RegionPlan& plan, const RegionProblem& problem) {
  const std::string tile = std::to_string(plan.tile[0]) + "x" + std::to_string(plan.tile[1]);
  return (problem.is_backward() ? "regions by tiles of " + tile : "regions by bins") +
         (plan.is_vectorized ? ", vectors of channels" : "");
}

}  // namespace jaxpool::gpu
