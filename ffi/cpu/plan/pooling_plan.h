// Chooses the passes of extrema, sums and the gradients that suit vectors.
#pragma once

#include <string>

#include "cpu/plan/forcing.h"
#include "cpu/plan/passes.h"
#include "cpu/plan/transform_costs.h"

namespace jaxpool::cpu {

// What every tile goes through.
struct Schedule {
  // The call's own, but a long global axis may be factored, and equal divisors are a constant.
  Problem problem;
  LaneLayout layout;
  Vectorization vectorization;
  std::vector<Pass> passes;
  int plain_run;           // how many terms a pass may add before it must compensate for rounding
  bool screens_tiles;      // for elements that the faster kernels of an extremum cannot take
  int64_t loaded_at_once;  // in elements

  // How much of a tile's sources a load takes. The first pass may run on such *chunks* in turn, so
  // that a large window is never copied whole. The last chunk overlaps the one before it.
  Dims chunk_of(Dims sources) const;

  // Whether the last step fills each cache line of the tile's results with whole vectors.
  bool writes_whole_lines(const Tile& tile) const;

  Techniques techniques() const;
};

struct PoolingPlan {
  Schedule schedule;
  Tiling tiling;
  bool prefetches;
  bool bypasses_caches;  // with the results of each tile that `writes_whole_lines`

  auto rank(const Forcing& forcing) const {
    return forcing.rank(schedule.techniques(), tiling.cycles());
  }
};

// Whether `plan_pooling` takes this scatter.
bool suits_gathered_gradient(const Problem& problem);

// Tries the schedules that suit the problem, and returns the one with the least estimated time.
PoolingPlan plan_pooling(const Problem& problem, Machine machine, const Forcing& forcing);

std::string to_string(const Schedule& schedule);

}  // namespace jaxpool::cpu
