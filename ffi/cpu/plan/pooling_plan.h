// Chooses how to pool, from properties of the geometry alone.
#pragma once

#include <string>

#include "common/problem.h"
#include "cpu/plan/pass_plan.h"
#include "cpu/plan/tiling.h"

namespace jaxpool::cpu {

struct PoolingPlan {
  PoolingPlan(const Problem& problem, Machine machine);

  // Pools the axes from `first_axis` to `last_axis`.
  struct Step {
    PassSpec::Method method;
    int first_axis, last_axis;
  };

  LaneLayout layout;
  Geometry geometry;
  AxisMaps maps, windows;  // the latter forward, whichever way the op goes
  Dims source_pitches, result_pitches;
  // With too few channels to fill a vector, lanes hold different pieces of the array instead, which
  // are transposed into scratch and back.
  bool transposes;
  Step steps[kMaxAxes];
  int step_count = 0;
  Tiling tiling;

 private:
  void choose_steps(const Problem& problem);
  Tiling choose_tiling(const Problem& problem);
};

std::string to_string(const PoolingPlan& plan);

}  // namespace jaxpool::cpu
