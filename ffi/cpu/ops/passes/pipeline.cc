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
          isa.reduction(problem.algebra(), problem.dtype, problem.offset_dtype),
          isa.conversions(problem.dtype),
          {elements, {partial, partial * (schedule.layout.planes - 1)}}};
}

}  // namespace

PipelineInputs::PipelineInputs(const Schedule& schedule, const InstructionSet& isa)
    : schedule(schedule),
      kernels(kernels_for(schedule, isa)),
      maps(axis_maps(schedule.problem.geometry, schedule.problem.writes_input_shape())),
      windows(axis_maps(schedule.problem.geometry, false)),
      source_pitches(pitches_of(source_shape(schedule.problem))),
      result_pitches(pitches_of(result_shape(schedule.problem))) {}

void Pipeline::prepare(AnyPass& runner, const PipelineInputs& inputs, SizedPass pass) {
  const Kernels& kernels = inputs.kernels;
  if (volume(pass.shape) == 0) return as<BoxPass>(runner).plan(kernels, pass);
  if (pass.method == Method::kDivide) return as<DivisionPass>(runner).plan(kernels, pass);
  if (pass.transposes_rows) return as<TransposedPass>(runner).plan(kernels, pass);
  if (pass.method == Method::kDoubling && DoublingPass::suits(kernels, pass)) {
    return as<DoublingPass>(runner).plan(kernels, pass, inputs.schedule.problem.algebra().adds());
  }
  if (inputs.schedule.vectorization == Vectorization::kRows && !pass.pools(kLastAxis)) {
    pass.shape[kChannel] *= std::exchange(pass.shape[3], 1);  // a row is as good as channels
  }
  as<BoxPass>(runner).plan(kernels, pass);
}

void Pipeline::plan(const PipelineInputs& inputs, const Tile& tile) {
  const Schedule& schedule = inputs.schedule;
  const Problem& problem = schedule.problem;
  const int lanes = schedule.layout.lanes;
  const auto [bytes, offset_bytes] = inputs.kernels.widths[kElements];
  const bool reads_offsets = problem.algebra().follows_offsets();
  scratch = {}, prefetch_steps = 0, pass_count = int(schedule.passes.size());
  partial_bytes_ = schedule.layout.partial_bytes;

  Dims shape = tile.source_shape();
  result_shape = tile.result_shape();
  chunk = problem.load ? schedule.chunk_of(shape) : shape, streams = chunk != shape;
  Dims pitches = given_source_pitches = problem.load ? pitches_of(chunk) : inputs.source_pitches;
  result_pitches = given_result_pitches =
      buffers_results(problem) ? pitches_of(result_shape) : inputs.result_pitches;
  if (problem.load) {
    loaded_source = scratch.claim(greater(1, volume(chunk)) * bytes);
    loaded_offsets = scratch.claim(reads_offsets * volume(chunk) * offset_bytes);
  }
  if (schedule.vectorization == Vectorization::kPieces) {
    for (Dims* transposed : {&shape, &result_shape}) {
      (*transposed)[0] = ceil_div(tile.pieces.count, lanes), (*transposed)[kChannel] *= lanes;
    }
    pitches = pitches_of(shape), result_pitches = pitches_of(result_shape);
    prefetch_steps = (volume(shape) + volume(result_shape)) * bytes / (kTransposedBytes * lanes);
    transposed_source = scratch.claim(volume(shape) * bytes);
    transposed_result = scratch.claim(volume(result_shape) * bytes);
    transposed_offsets = scratch.claim(volume(reads_offsets ? shape : result_shape) * offset_bytes);
  }

  source_shape = shape, source_pitches = pitches;

  int64_t partial_bytes[2] = {}, own_bytes = 0;
  for (int i = 0; i < pass_count; ++i) {
    const bool is_last = i + 1 == pass_count;
    SizedPass pass{};
    static_cast<Pass&>(pass) = schedule.passes[i];
    // A pass that only divides has the windows for its results, even where the op has them for
    // sources.
    const bool divides_sources = pass.last_axis < 0 && problem.writes_input_shape();
    pass.plain_run = schedule.plain_run;
    pass.reads = i == 0 ? kElements : kPartials, pass.writes = is_last ? kElements : kPartials;
    if (pass.divides) pass.divisor_rule = problem.divisor_rule, pass.divisor = problem.divisor;
    pass.source_shape = shape, pass.source_pitches = pitches;
    for (int a = 0; a < kMaxAxes; ++a) {
      const Tile::Band& band = tile.bands[a];
      const AxisMap& map = (divides_sources ? inputs.windows : inputs.maps)[a];
      const bool pools = pass.pools(a) && !map.axis.is_identity();
      if (pools) shape[a + 1] = band.results.count;
      pass.axes[a] = {&map, pools, (divides_sources ? band.sources : band.results).first,
                      band.sources.first};
    }
    pitches = is_last ? result_pitches : partial_pitches(shape, schedule.vectorization, lanes);
    pass.shape = shape, pass.result_pitches = pitches;
    if (!is_last) {
      partial_bytes[i % 2] = greater(partial_bytes[i % 2],
                                     plane_bytes(shape, schedule.vectorization, schedule.layout));
    }
    int64_t runs = 1;
    for (int dim = 0; i == 0 && streams && dim <= pass.first_axis; ++dim) {
      runs *= ceil_div(shape[dim], chunk[dim]);
      pass.source_shape[dim] = pass.shape[dim] = chunk[dim];
    }
    if (i == 0) first_result_pitches_ = pitches;

    prepare(passes_[i], inputs, pass);
    std::visit(
        [&](const auto& runner) {
          own_bytes = greater(own_bytes, runner.scratch_bytes());
          prefetch_steps += runs * runner.prefetch_steps();
        },
        passes_[i]);
    if (i == 0) reading_steps = prefetch_steps;
  }
  const int64_t loading =
      load_steps(problem, volume(tile.source_shape()), inputs.kernels.isa.machine);
  prefetch_steps += loading;
  if (loading) reading_steps = loading + (streams ? reading_steps : 0);
  for (const int i : {0, 1}) {
    partials_[i].values = scratch.claim(partial_bytes[i]);
    partials_[i].offsets = scratch.claim(partial_bytes[i] * (schedule.layout.planes - 1));
  }
  own_ = scratch.claim(own_bytes);
}

void Pipeline::run(int pass, const Operands& ends, char* scratch, const Dims& at) const {
  const auto partials = [&](int of) {
    char* first = advanced(scratch, index_of(at, first_result_pitches_), partial_bytes_);
    return View{first + partials_[of % 2].values, first + partials_[of % 2].offsets};
  };
  Operands operands = ends;
  operands.scratch = scratch + own_;
  if (pass > 0) operands.source = partials(pass - 1);
  if (pass + 1 < pass_count) operands.result = partials(pass), operands.caching = Caching::kKeep;
  std::visit([&](const auto& runner) { runner.run(operands); }, passes_[pass]);
}

}  // namespace jaxpool::cpu
