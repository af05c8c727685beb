#include "cpu/plan/pipeline.h"

namespace jaxpool::cpu {
namespace {

// Whole vectors, and an odd number if many, which keeps taps out of each other's cache sets.
Dims padded(Dims shape, int lanes) {
  const int64_t vectors = ceil_div(shape[kChannel], lanes);
  shape[kChannel] = (vectors >= 4 * kUnroll ? vectors | 1 : vectors) * lanes;
  return shape;
}

}  // namespace

void Pipeline::plan(const Problem& problem, const PoolingPlan& plan, const Reduction& kernels,
                    const Tile& tile) {
  const int bytes = size_of(problem.dtype), lanes = plan.layout.lanes;
  Dims shape = tile.source_shape(), result_shape = tile.result_shape();
  Dims pitches = plan.source_pitches, result_pitches = plan.result_pitches;
  scratch = {}, steps = 0, pass_count_ = 0;
  if (plan.transposes) {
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
  const auto add = [&](PoolingPlan::Step step, const AxisMaps& maps, Run Tile::Band::* side,
                       bool divides, bool is_last) {
    PassSpec spec{};
    spec.method = step.method;
    spec.reads = pass_count_ == 0 ? kElements : kPartials;
    spec.writes = is_last ? kElements : kPartials;
    if (divides && (problem.op == Op::kSum || problem.op == Op::kSpread)) {
      spec.divisor_rule = problem.divisor_rule, spec.divisor = problem.divisor;
    }
    for (int a = 0; a < kMaxAxes; ++a) {
      const Tile::Band& band = tile.bands[a];
      const bool pools = a >= step.first_axis && a <= step.last_axis && !maps[a].axis.is_identity();
      if (pools) shape[a + 1] = band.results.count;
      spec.axes[a] = {&maps[a], pools, divides, (band.*side).first, band.sources.first};
    }
    spec.shape = shape;
    spec.source_pitches = pitches;
    spec.result_pitches = pitches = is_last ? result_pitches : pitches_of(padded(shape, lanes));
    int64_t& room = partial_bytes[pass_count_ % 2];
    if (!is_last) room = greater(room, volume(padded(shape, lanes)) * plan.layout.partial_bytes);
    PassPlan& pass = passes_[pass_count_++];
    pass.plan(kernels, spec);
    stack_bytes = greater(stack_bytes, pass.stack_bytes());
    steps += volume(shape) / (lanes * kUnroll);
    if (pass_count_ == 1) reading_steps = steps;
  };

  // A sum is divided at the end, so its transpose begins with a pass that only divides.
  if (problem.op == Op::kSpread) {
    add({PassSpec::kDirect, 0, -1}, plan.windows, &Tile::Band::sources, true, false);
  }
  for (int i = 0; i < plan.step_count; ++i) {
    const bool is_last = i + 1 == plan.step_count;
    add(plan.steps[i], plan.maps, &Tile::Band::results, is_last && !problem.writes_input_shape(),
        is_last);
  }
  for (int i : {0, 1}) partials_[i] = scratch.claim(partial_bytes[i]);
  stack_ = scratch.claim(stack_bytes);
}

void Pipeline::run(Operands ends, char* scratch) const {
  ends.stack = scratch + stack_;
  for (int i = 0; i < pass_count_; ++i) {
    Operands operands = ends;
    if (i > 0) operands.source = scratch + partials_[(i - 1) % 2];
    if (i + 1 < pass_count_) operands.result = scratch + partials_[i % 2];
    passes_[i].run(operands);
  }
}

}  // namespace jaxpool::cpu
