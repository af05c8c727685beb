// What can be decided about a call on regions before its boxes are read.
#pragma once

#include <string>

#include "common/regions.h"
#include "cpu/plan/machine.h"
#include "cpu/region_kernels.h"
#include "cpu/tuning.h"

namespace jaxpool::cpu {

struct RegionPlan {
  RegionPlan(const RegionProblem& problem, Machine machine)
      : sum_bytes(std::max(size_of(problem.dtype), 4)),
        lanes(machine.vector_bytes / sum_bytes),
        transposes(problem.inner == 1 && problem.planes >= kMinTransposedPlanes) {
    const int64_t all = transposes ? problem.planes : problem.inner;
    const int64_t limit = transposes              ? kRegionVectors * lanes
                          : problem.is_backward() ? kMaxRegionTileChannels
                                                  : all;
    channels = lesser(all, limit);
    channel_blocks = ceil_div(all, channels);
    vectors = ceil_div(channels, lanes);

    const int64_t pixel_bytes = vectors * machine.vector_bytes;
    const auto [height, width] = problem.levels[0].size;
    const int64_t parts = ceil_div(width, greater(1, kRegionTileRowBytes / pixel_bytes));
    tile[1] = int(ceil_div(width, parts));
    tile[0] = int(std::clamp<int64_t>(kRegionTileBytes / (tile[1] * pixel_bytes), 1, height));

    int64_t transposed_pixels = transposes ? problem.bins() * (problem.is_sampled() ? 1 : 2) : 0;
    if (problem.is_backward()) {
      transposed_pixels += int64_t{tile[0]} * tile[1];
    } else if (transposes) {
      transposed_pixels +=
          std::ranges::max(problem.levels, {}, &RegionProblem::Level::pixels).pixels();
    }
    scratch_bytes = transposed_pixels * pixel_bytes;
    max_threads = greater(1, greater(problem.y_elements(), problem.result_elements()) /
                                 (kBytesPerThread / kTapsPerBin / sum_bytes));
  }

  int sum_bytes, lanes;
  bool transposes;            // whether planes become channels, in scratch
  int64_t channels, vectors;  // of one task
  int64_t channel_blocks;
  int tile[2];            // going backward, the rows and columns of one task
  int64_t scratch_bytes;  // at most, for one thread
  int64_t max_threads;
};

inline std::string to_string(const RegionPlan& plan, const RegionProblem& problem) {
  const std::string tile = std::to_string(plan.tile[0]) + "x" + std::to_string(plan.tile[1]);
  return (problem.is_backward() ? "regions by tiles of " + tile : "regions by boxes") +
         (plan.transposes ? ", transposed" : "");
}

}  // namespace jaxpool::cpu
