// The passes of a plan over one tile, and their places in scratch.
#pragma once

#include "cpu/plan/pooling_plan.h"
#include "cpu/runtime/scratch.h"

namespace jaxpool::cpu {

class Pipeline {
 public:
  // The plan holds for every tile of the same signature.
  void plan(const Problem& problem, const PoolingPlan& plan, const Reduction& kernels,
            const Tile& tile);

  // From the source to the result of `ends`, which lie in scratch if the plan transposes.
  void run(Operands ends, char* scratch) const;

  const PassSpec& last() const { return passes_[pass_count_ - 1].spec(); }

  Scratch scratch;
  int64_t staged_source, staged_result, staged_offsets;
  // That kernels take over the tile, in all passes and in the first, for the pace of looking ahead.
  int64_t steps, reading_steps;

 private:
  PassPlan passes_[kMaxAxes + 1];
  int pass_count_;
  int64_t partials_[2], stack_;
};

}  // namespace jaxpool::cpu
