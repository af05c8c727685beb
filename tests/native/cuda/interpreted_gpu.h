// Runs a problem through the module's own launch code and the interpreter. A fault ends the
// program.
#pragma once

#include "common/regions.h"
#include "cuda/plan/plan.h"

namespace jaxpool::test {

struct InterpretedGpu {
  gpu::Card card = gpu::nominal_card(90);
  bool goes_backwards = false;  // a result that depends on the order of threads is a race
  bool only_admits = false;     // for arrays too large to make

  void run(const Problem& problem, const gpu::Plan& plan) const;
  void run(const RegionProblem& problem) const;
};

}  // namespace jaxpool::test
