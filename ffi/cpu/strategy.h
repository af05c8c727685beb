// Chooses how to pool, from properties of the geometry alone.
#pragma once

#include "common/problem.h"
#include "cpu/stage.h"
#include "cpu/tiling.h"

namespace jaxpool::cpu {

struct Strategy {
  Strategy(const Problem& problem, const Reduction& kernels);

  // Pools the axes from `first_axis` to `last_axis`.
  struct Step {
    StageSpec::Method method;
    int first_axis, last_axis;
  };

  const Reduction& kernels;
  Geometry geometry;
  Reaches reaches, windows;  // the latter forward, whichever way the op goes
  Dims source_pitches, result_pitches;
  // With too few channels to fill a vector, lanes hold different pieces of the array instead, which
  // are transposed into scratch and back.
  bool interleaves;
  Step steps[kMaxAxes];
  int step_count = 0;
  Tiling tiling;

 private:
  void choose_steps(const Problem& problem);
  Tiling choose_tiling(const Problem& problem);
};

}  // namespace jaxpool::cpu
