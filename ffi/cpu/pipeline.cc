#include "cpu/pipeline.h"

namespace jaxpool::cpu {
namespace {

// Whole vectors, and an odd number if many, which keeps taps out of each other's cache sets.
Dims padded(Dims shape, int lanes) {
  const int64_t vectors = ceil_div(shape[kChannel], lanes);
  shape[kChannel] = (vectors >= 4 * kAbreast ? vectors | 1 : vectors) * lanes;
  return shape;
}

}  // namespace

void Pipeline::plan(const Problem& problem, const Strategy& strategy, const Tile& tile) {
  const Reduction& kernels = strategy.kernels;
  const int bytes = size_of(problem.dtype), lanes = kernels.lanes;
  Dims shape = tile.source_shape(), result_shape = tile.result_shape();
  Dims pitches = strategy.source_pitches, result_pitches = strategy.result_pitches;
  scratch = {}, steps = 0, stage_count_ = 0;
  if (strategy.interleaves) {
    for (Dims* staged : {&shape, &result_shape}) {
      (*staged)[0] = ceil_div(tile.pieces.count, lanes), (*staged)[kChannel] *= lanes;
    }
    pitches = pitches_of(shape), result_pitches = pitches_of(result_shape);
    steps = (volume(shape) + volume(result_shape)) * bytes / (16 * lanes);
    staged_source = scratch.claim(volume(shape) * bytes);
    staged_result = scratch.claim(volume(result_shape) * bytes);
    const int64_t offsets = volume(problem.op == Op::kScatter ? shape : result_shape);
    staged_offsets = scratch.claim(problem.offsets ? offsets * size_of(problem.offset_dtype) : 0);
  }

  int64_t partial_bytes[2] = {}, stack_bytes = 0;
  const auto add = [&](Strategy::Step step, const Reaches& reaches, Run Tile::Band::* side,
                       bool divides, bool is_last) {
    StageSpec spec{};
    spec.method = step.method;
    spec.reads = stage_count_ == 0 ? kElements : kPartials;
    spec.writes = is_last ? kElements : kPartials;
    if (divides && (problem.op == Op::kSum || problem.op == Op::kSpread)) {
      spec.divisor_rule = problem.divisor_rule, spec.divisor = problem.divisor;
    }
    for (int a = 0; a < kMaxAxes; ++a) {
      const Tile::Band& band = tile.bands[a];
      const bool pools =
          a >= step.first_axis && a <= step.last_axis && !reaches[a].axis.is_identity();
      if (pools) shape[a + 1] = band.results.count;
      spec.axes[a] = {&reaches[a], pools, divides, (band.*side).first, band.sources.first};
    }
    spec.shape = shape;
    spec.source_pitches = pitches;
    spec.result_pitches = pitches = is_last ? result_pitches : pitches_of(padded(shape, lanes));
    int64_t& room = partial_bytes[stage_count_ % 2];
    if (!is_last) room = greater(room, volume(padded(shape, lanes)) * kernels.partial_bytes);
    Stage& stage = stages_[stage_count_++];
    stage.plan(kernels, spec);
    stack_bytes = greater(stack_bytes, stage.stack_bytes());
    steps += volume(shape) / (lanes * kAbreast);
    if (stage_count_ == 1) reading_steps = steps;
  };

  // A sum is divided at the end, so its transpose begins with a pass that only divides.
  if (problem.op == Op::kSpread) {
    add({StageSpec::kDirect, 0, -1}, strategy.windows, &Tile::Band::sources, true, false);
  }
  for (int i = 0; i < strategy.step_count; ++i) {
    const bool is_last = i + 1 == strategy.step_count;
    add(strategy.steps[i], strategy.reaches, &Tile::Band::results,
        is_last && !problem.writes_input_shape(), is_last);
  }
  for (int i : {0, 1}) partials_[i] = scratch.claim(partial_bytes[i]);
  stack_ = scratch.claim(stack_bytes);
}

void Pipeline::run(Operands ends, char* scratch) const {
  ends.stack = scratch + stack_;
  for (int i = 0; i < stage_count_; ++i) {
    Operands operands = ends;
    if (i > 0) operands.source = scratch + partials_[(i - 1) % 2];
    if (i + 1 < stage_count_) operands.result = scratch + partials_[i % 2];
    stages_[i].run(operands);
  }
}

}  // namespace jaxpool::cpu
