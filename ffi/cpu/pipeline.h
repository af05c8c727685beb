// The passes of a strategy over one tile, and their places in scratch.
#pragma once

#include "cpu/scratch.h"
#include "cpu/strategy.h"

namespace jaxpool::cpu {

class Pipeline {
 public:
  // The plan holds for every tile of the same signature.
  void plan(const Problem& problem, const Strategy& strategy, const Tile& tile);

  // From the source to the result of `ends`, which lie in scratch if the strategy interleaves.
  void run(Operands ends, char* scratch) const;

  const StageSpec& last() const { return stages_[stage_count_ - 1].spec(); }

  Scratch scratch;
  int64_t staged_source, staged_result, staged_offsets;
  // That kernels take over the tile, in all passes and in the first, for the pace of looking ahead.
  int64_t steps, reading_steps;

 private:
  Stage stages_[kMaxAxes + 1];
  int stage_count_;
  int64_t partials_[2], stack_;
};

}  // namespace jaxpool::cpu
