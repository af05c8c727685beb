// The passes of a schedule over one tile, and their places in scratch.
#pragma once

#include <variant>

#include "cpu/ops/passes/division_pass.h"
#include "cpu/ops/passes/doubling_pass.h"
#include "cpu/ops/passes/pass_plan.h"
#include "cpu/ops/passes/transposed_pass.h"
#include "cpu/plan/pooling_plan.h"
#include "cpu/runtime/scratch.h"

namespace jaxpool::cpu {

// What all tiles of a call share.
struct PipelineInputs {
  PipelineInputs(const Schedule& schedule, const InstructionSet& isa);

  Schedule schedule;
  Kernels kernels;
  AxisMaps maps, windows;  // the latter forward, whichever way the op goes
  Dims source_pitches, result_pitches;
};

class Pipeline {
 public:
  // The plan holds for every tile of the same signature.
  void plan(const PipelineInputs& inputs, const Tile& tile);

  // From the source to the result of `ends`, which lie in scratch if lanes hold pieces.
  void run(const Operands& ends, char* scratch) const;

  Scratch scratch;
  int64_t staged_source, staged_result, staged_offsets;
  Dims source_shape, source_pitches;  // as the first pass reads them
  Dims result_shape, result_pitches;  // as the last pass writes them
  // How often kernels call the prefetcher over the tile, in all passes and in the first.
  int64_t prefetch_steps, reading_steps;

 private:
  using AnyPass = std::variant<PassPlan, TransposedPass, DoublingPass, DivisionPass>;

  static void plan_pass(AnyPass& pass, const PipelineInputs& inputs, const Step& step,
                        PassSpec spec);

  AnyPass passes_[kMaxAxes + 1];
  int pass_count_;
  struct Planes {
    int64_t values, offsets;
  } partials_[2];  // passes write to them in turn
  int64_t own_;    // the scratch of whichever pass is running
};

}  // namespace jaxpool::cpu
