#include "cpu/ops/passes/pipeline.h"

namespace jaxpool::cpu {
namespace {

// Keeps the pass if it is of that kind already, for the sake of its allocations.
template <class Kind, class Variant>
Kind& as(Variant& pass) {
  return std::holds_alternative<Kind>(pass) ? std::get<Kind>(pass) : pass.template emplace<Kind>();
}

Kernels kernels_for(const Schedule& schedule, const InstructionSet& isa) {
  const Problem& problem = schedule.problem;
  const Widths elements{size_of(problem.dtype),
                        problem.has_offsets() ? size_of(problem.offset_dtype) : 0};
  const int partial = schedule.layout.partial_bytes;
  return {isa,
          isa.reduction(problem),
          isa.conversions(problem.dtype),
          {elements, {partial, partial * (schedule.layout.planes - 1)}}};
}

}  // namespace

PipelineInputs::PipelineInputs(const Schedule& schedule, const InstructionSet& isa)
    : schedule(schedule),
      kernels(kernels_for(schedule, isa)),
      maps(axis_maps(schedule.problem.geometry, schedule.problem.writes_input_shape())),
      windows(axis_maps(schedule.problem.geometry, false)),
      source_pitches(pitches_of(in_shape(schedule.problem.geometry))),
      result_pitches(pitches_of(out_shape(schedule.problem.geometry))) {
  if (schedule.problem.writes_input_shape()) std::swap(source_pitches, result_pitches);
}

void Pipeline::plan_pass(AnyPass& pass, const PipelineInputs& inputs, const Step& step,
                         PassSpec spec) {
  const Kernels& kernels = inputs.kernels;
  if (volume(spec.shape) == 0) return as<PassPlan>(pass).plan(kernels, spec);
  if (step.method == Method::kDivide) return as<DivisionPass>(pass).plan(kernels, spec);
  if (step.transposes_rows) return as<TransposedPass>(pass).plan(kernels, spec);
  if (step.method == Method::kDoubling && DoublingPass::suits(kernels, spec)) {
    return as<DoublingPass>(pass).plan(kernels, spec, inputs.schedule.problem.algebra().adds());
  }
  if (inputs.schedule.vectorization == Vectorization::kRows && !step.pools(kLastAxis)) {
    spec.shape[kChannel] *= std::exchange(spec.shape[3], 1);  // a row is as good as channels
  }
  as<PassPlan>(pass).plan(kernels, spec);
}

void Pipeline::plan(const PipelineInputs& inputs, const Tile& tile) {
  const Schedule& schedule = inputs.schedule;
  const Problem& problem = schedule.problem;
  const int lanes = schedule.layout.lanes;
  Dims shape = tile.source_shape(), pitches = inputs.source_pitches;
  result_shape = tile.result_shape(), result_pitches = inputs.result_pitches;
  scratch = {}, prefetch_steps = 0, pass_count_ = int(schedule.steps.size());
  if (schedule.vectorization == Vectorization::kPieces) {
    for (Dims* staged : {&shape, &result_shape}) {
      (*staged)[0] = ceil_div(tile.pieces.count, lanes), (*staged)[kChannel] *= lanes;
    }
    const auto [bytes, offset_bytes] = inputs.kernels.widths[kElements];
    pitches = pitches_of(shape), result_pitches = pitches_of(result_shape);
    prefetch_steps = (volume(shape) + volume(result_shape)) * bytes / (kTransposedBytes * lanes);
    staged_source = scratch.claim(volume(shape) * bytes);
    staged_result = scratch.claim(volume(result_shape) * bytes);
    staged_offsets = scratch.claim(
        volume(problem.algebra().follows_offsets() ? shape : result_shape) * offset_bytes);
  }

  source_shape = shape, source_pitches = pitches;

  int64_t partial_bytes[2] = {}, own_bytes = 0;
  for (int i = 0; i < pass_count_; ++i) {
    const Step& step = schedule.steps[i];
    const bool is_last = i + 1 == pass_count_;
    // A step that only divides has the windows for its results, even where the op has them for
    // sources.
    const bool divides_sources = step.last_axis < 0 && problem.writes_input_shape();
    PassSpec spec{};
    spec.method = step.method, spec.permutes_lanes = step.permutes_lanes;
    spec.slides = step.slides, spec.plain_run = schedule.plain_run;
    spec.reads = i == 0 ? kElements : kPartials, spec.writes = is_last ? kElements : kPartials;
    if (step.divides) spec.divisor_rule = problem.divisor_rule, spec.divisor = problem.divisor;
    spec.source_shape = shape, spec.source_pitches = pitches;
    for (int a = 0; a < kMaxAxes; ++a) {
      const Tile::Band& band = tile.bands[a];
      const AxisMap& map = (divides_sources ? inputs.windows : inputs.maps)[a];
      const bool pools = step.pools(a) && !map.axis.is_identity();
      if (pools) shape[a + 1] = band.results.count;
      spec.axes[a] = {&map, pools, (divides_sources ? band.sources : band.results).first,
                      band.sources.first};
    }
    pitches = is_last ? result_pitches : partial_pitches(shape, schedule.vectorization, lanes);
    spec.shape = shape, spec.result_pitches = pitches;
    if (!is_last) {
      partial_bytes[i % 2] = greater(partial_bytes[i % 2],
                                     plane_bytes(shape, schedule.vectorization, schedule.layout));
    }

    plan_pass(passes_[i], inputs, step, spec);
    std::visit(
        [&](const auto& pass) {
          own_bytes = greater(own_bytes, pass.scratch_bytes());
          prefetch_steps += pass.prefetch_steps();
        },
        passes_[i]);
    if (i == 0) reading_steps = prefetch_steps;
  }
  for (const int i : {0, 1}) {
    partials_[i].values = scratch.claim(partial_bytes[i]);
    partials_[i].offsets = scratch.claim(partial_bytes[i] * (schedule.layout.planes - 1));
  }
  own_ = scratch.claim(own_bytes);
}

void Pipeline::run(const Operands& ends, char* scratch) const {
  const auto partials = [&](int pass) {
    return View{scratch + partials_[pass % 2].values, scratch + partials_[pass % 2].offsets};
  };
  for (int i = 0; i < pass_count_; ++i) {
    Operands operands = ends;
    operands.scratch = scratch + own_;
    if (i > 0) operands.source = partials(i - 1);
    if (i + 1 < pass_count_) operands.result = partials(i);
    std::visit([&](const auto& pass) { pass.run(operands); }, passes_[i]);
  }
}

}  // namespace jaxpool::cpu
