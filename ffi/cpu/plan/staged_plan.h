// Cuts a staged call into slabs that fit the cache: some whole images, or a band of one.
#pragma once

#include <string>

#include "common/staged.h"
#include "cpu/plan/machine.h"
#include "cpu/tuning.h"

namespace jaxpool::cpu {

// The part of a call that one plain call does.
struct Slab {
  Run images;
  Run elements, windows;  // along the banded axis. The elements are those of the padded axis
};

struct StagedPlan {
  StagedPlan(const StagedProblem& problem, Machine machine, int64_t slab_bytes = kSlabBytes);

  // The slab of `images` that has these windows, and at least these elements.
  Slab slab(Run images, Run windows, Run elements = {}) const;
  // The slab that has these elements, and every window that holds one of them.
  Slab slab_around(Run images, Run elements) const;
  // With null pointers.
  Problem plain_problem(const Slab& slab) const;

  Problem whole;       // padded, and in the dtype of the slabs
  bool is_global_sum;  // which needs no slabs
  bool prefetches;     // the next slab, while one is pooled
  int banded_axis = kMaxAxes - 1;
  int64_t images_per_task = 1;
  int64_t band;  // how many results a task has along the banded axis
  int64_t bands, tasks;
  int64_t scratch_bytes;  // about, and besides that of the plain calls
};

std::string to_string(const StagedPlan& plan, Machine machine);

}  // namespace jaxpool::cpu
