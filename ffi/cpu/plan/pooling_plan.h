// Chooses the passes of extrema, sums and the gradients that suit vectors.
#pragma once

#include <string>

#include "cpu/plan/steps.h"
#include "cpu/plan/tiling.h"

namespace jaxpool::cpu {

// What every tile goes through.
struct Schedule {
  // The call's own, but a long global axis may be factored, and equal divisors are a constant.
  Problem problem;
  LaneLayout layout;
  Vectorization vectorization;
  std::vector<Step> steps;
  int plain_run;       // how many terms a pass may add before it must compensate for rounding
  bool screens_tiles;  // for elements that the faster kernels of an extremum cannot take
};

struct PoolingPlan {
  Schedule schedule;
  Tiling tiling;
  bool prefetches;
};

// Whether `plan_pooling` takes this scatter.
bool suits_gathered_gradient(const Problem& problem);

// Tries the schedules that suit the problem, and returns the one with the least estimated time.
PoolingPlan plan_pooling(const Problem& problem, Machine machine);

std::string to_string(const Schedule& schedule);

}  // namespace jaxpool::cpu
