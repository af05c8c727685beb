// The passes of a schedule over one tile, and their places in scratch.
#pragma once

#include <variant>

#include "cpu/ops/passes/box_pass.h"
#include "cpu/ops/passes/division_pass.h"
#include "cpu/ops/passes/doubling_pass.h"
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

  // Runs one pass. The first reads the source of `ends`, and the last writes its result. If the
  // first takes chunks, `at` is where this one lies in the tile.
  void run(int pass, const Operands& ends, char* scratch, const Dims& at = {}) const;

  Scratch scratch;
  int64_t loaded_source, loaded_offsets, transposed_source, transposed_result, transposed_offsets;
  int pass_count;
  Dims chunk;                                       // of the sources, which a load takes at once
  bool streams;                                     // if that is less than all
  Dims given_source_pitches, given_result_pitches;  // of the call's arrays, or of their buffers
  Dims source_shape, source_pitches;                // as the first pass reads them
  Dims result_shape, result_pitches;                // as the last pass writes them
  // How often kernels call the prefetcher over the tile, in all passes and in the first.
  int64_t prefetch_steps, reading_steps;

 private:
  using AnyPass = std::variant<BoxPass, TransposedPass, DoublingPass, DivisionPass>;

  static void prepare(AnyPass& runner, const PipelineInputs& inputs, SizedPass pass);

  AnyPass passes_[kMaxAxes + 1];
  Dims first_result_pitches_;
  int partial_bytes_;
  struct Planes {
    int64_t values, offsets;
  } partials_[2];  // passes write to them in turn
  int64_t own_;    // the scratch of whichever pass is running
};

}  // namespace jaxpool::cpu
