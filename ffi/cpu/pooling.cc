// Runs a strategy, tile by tile: transposes in, the passes, the activation, transposes out.
#include "cpu/job.h"
#include "cpu/scratch.h"
#include "cpu/strategy.h"

namespace jaxpool::cpu {
namespace {

class Pooling : public Job {
 public:
  Pooling(const Problem& problem, const InstructionSet& isa)
      : problem(problem),
        isa(isa),
        kernels(isa.reduction(problem.op, problem.dtype)),
        strategy(problem, kernels),
        windows(reaches_of(strategy.geometry, false)),
        source_pitches(pitches_of(shape(!problem.writes_input_shape()))),
        result_pitches(pitches_of(shape(problem.writes_input_shape()))) {}

  int64_t task_count() const override { return strategy.tiling.count(); }
  void work(const Tasks& next) const override;

  Dims shape(bool of_input) const {
    return of_input ? in_shape(strategy.geometry) : out_shape(strategy.geometry);
  }

  const Problem problem;
  const InstructionSet& isa;
  const Reduction& kernels;
  const Strategy strategy;
  const Reaches windows;  // forward, whichever way the job goes
  const Dims source_pitches, result_pitches;
};

// One thread's plan and scratch, good for as long as tiles keep their signature.
class Worker {
 public:
  explicit Worker(const Pooling& job)
      : job_(job),
        problem_(job.problem),
        lanes_(job.kernels.lanes),
        bytes_(size_of(problem_.dtype)),
        offset_bytes_(size_of(problem_.offset_dtype)) {}

  void run(const Tile& tile) {
    if (tile.signature != signature_) plan(tile);
    char* scratch = scratch_.data();
    Operands ends{problem_.source, problem_.result,  problem_.offsets, offset_bytes_,
                  problem_.dtype,  problem_.minimum, scratch + stack_, nullptr};
    const bool interleaves = job_.strategy.interleaves;
    if (interleaves) {
      ends.source = scratch + staged_source_, ends.result = scratch + staged_result_;
      ends.offsets = problem_.offsets ? scratch + staged_offsets_ : nullptr;
      interleave(tile, scratch + staged_source_);
    } else {
      const Place at = tile.origin(0, job_.source_pitches, job_.result_pitches);
      ends.source_end =
          advanced(ends.source, problem_.geometry.outer * job_.source_pitches[0], bytes_);
      ends.source = advanced(ends.source, at.source, bytes_);
      ends.result = advanced(ends.result, at.result, bytes_);
      ends.offsets = advanced(ends.offsets, problem_.op == Op::kScatter ? at.source : at.result,
                              offset_bytes_);
    }
    for (int i = 0; i < stage_count_; ++i) {
      Operands operands = ends;
      if (i > 0) operands.source = scratch + partials_[(i - 1) % 2];
      if (i + 1 < stage_count_) operands.result = scratch + partials_[i % 2];
      stages_[i].run(operands);
    }
    if (problem_.activation != Activation::kNone) activate(ends);
    if (interleaves) separate(tile, ends);
  }

 private:
  void plan(const Tile& tile) {
    const Strategy& strategy = job_.strategy;
    Dims shape = tile.source_shape(), result_shape = tile.result_shape();
    Dims pitches = job_.source_pitches, result_pitches = job_.result_pitches;
    scratch_.clear();
    if (strategy.interleaves) {
      for (Dims* staged : {&shape, &result_shape}) {
        (*staged)[0] = ceil_div(tile.pieces.count, lanes_), (*staged)[kChannel] *= lanes_;
      }
      pitches = pitches_of(shape), result_pitches = pitches_of(result_shape);
      staged_source_ = scratch_.claim(volume(shape) * bytes_);
      staged_result_ = scratch_.claim(volume(result_shape) * bytes_);
      staged_offsets_ = scratch_.claim(problem_.offsets ? volume(result_shape) * offset_bytes_ : 0);
    }

    // A sum is divided at the end. Its transpose begins with a pass that only divides.
    const bool spreads = problem_.op == Op::kSpread;
    const int first_step = spreads ? -1 : 0;
    int64_t partial_bytes[2] = {}, stack_bytes = 0;
    stage_count_ = 0;
    for (int i = first_step; i < strategy.step_count; ++i) {
      const Strategy::Step step =
          i < 0 ? Strategy::Step{StageSpec::kDirect, 0, -1} : strategy.steps[i];
      const bool is_last = i + 1 == strategy.step_count;
      const bool divides = problem_.writes_input_shape() ? i < 0 : is_last;
      StageSpec spec{step.method,
                     i == first_step ? kElements : kPartials,
                     is_last ? kElements : kPartials,
                     {},
                     pitches,
                     result_pitches,
                     {}};
      if (divides && (spreads || problem_.op == Op::kSum)) {
        spec.divisor_rule = problem_.divisor_rule, spec.divisor = problem_.divisor;
      }
      for (int a = 0; a < kMaxAxes; ++a) {
        const Tile::Band& band = tile.bands[a];
        const bool pools =
            a >= step.first_axis && a <= step.last_axis && !strategy.reaches[a].axis.is_identity();
        if (pools) shape[a + 1] = band.results.count;
        spec.axes[a] = {i < 0 ? &job_.windows[a] : &strategy.reaches[a], pools, divides,
                        i < 0 ? band.sources.first : band.results.first, band.sources.first};
      }
      spec.shape = shape;
      if (!is_last) {
        Dims padded = shape;
        padded[kChannel] = ceil_div(shape[kChannel], lanes_) * lanes_;
        pitches = spec.result_pitches = pitches_of(padded);
        int64_t& room = partial_bytes[stage_count_ % 2];
        room = greater(room, volume(padded) * job_.kernels.partial_bytes);
      }
      Stage& stage = stages_[stage_count_++];
      stage.plan(job_.kernels, spec);
      stack_bytes = greater(stack_bytes, stage.stack_bytes());
    }
    for (int i : {0, 1}) partials_[i] = scratch_.claim(partial_bytes[i]);
    stack_ = scratch_.claim(stack_bytes);
    signature_ = tile.signature;
  }

  // Calls visit(rows, at, first, count) for each run of each vector of pieces, with `first` its
  // place in scratch. Lanes that are left over repeat the last piece.
  template <class Visit>
  void for_each_row(const Tile& tile, int64_t Place::* side, Visit visit) const {
    const bool of_source = side == &Place::source;
    Dims shape = of_source ? tile.source_shape() : tile.result_shape();
    shape[0] = 1;
    for (int64_t first = 0; first < tile.pieces.count; first += lanes_) {
      int64_t rows[kMostLanes];
      for (int lane = 0; lane < lanes_; ++lane) {
        const int64_t piece = lesser(first + lane, tile.pieces.count - 1);
        rows[lane] = tile.origin(piece, job_.source_pitches, job_.result_pitches).*side;
      }
      for_each_run(shape, of_source ? job_.source_pitches : job_.result_pitches,
                   [&](int64_t at, int64_t rank, int64_t count) {
                     visit(rows, at, first * volume(shape) + rank * lanes_, count);
                   });
    }
  }

  void interleave(const Tile& tile, void* staged) const {
    const Transposes values = job_.isa.transposes(bytes_, lanes_);
    for_each_row(tile, &Place::source, [&](auto* rows, int64_t at, int64_t first, int64_t count) {
      values.interleave(problem_.source, rows, at, advanced(staged, first, bytes_), count);
    });
  }

  void separate(const Tile& tile, const Operands& staged) const {
    const Transposes values = job_.isa.transposes(bytes_, lanes_);
    const Transposes offsets = job_.isa.transposes(offset_bytes_, lanes_);
    for_each_row(tile, &Place::result, [&](auto* rows, int64_t at, int64_t first, int64_t count) {
      values.separate(problem_.result, rows, at, advanced(staged.result, first, bytes_), count);
      if (!problem_.offsets) return;
      offsets.separate(problem_.offsets, rows, at, advanced(staged.offsets, first, offset_bytes_),
                       count);
    });
  }

  void activate(const Operands& ends) const {
    const StageSpec& last = stages_[stage_count_ - 1].spec();
    const auto kernel = job_.isa.conversions(problem_.dtype).activate;
    for_each_run(last.shape, last.result_pitches, [&](int64_t at, int64_t, int64_t count) {
      kernel(problem_.activation, advanced(ends.result, at, bytes_),
             advanced(ends.offsets, at, offset_bytes_), offset_bytes_, count);
    });
  }

  const Pooling& job_;
  const Problem& problem_;
  const int lanes_, bytes_, offset_bytes_;

  Tile::Signature signature_{};
  // Their tables keep their memory from call to call.
  static inline thread_local Stage stages_[kMaxAxes + 1];
  int stage_count_ = 0;
  Scratch scratch_;
  int64_t staged_source_ = 0, staged_result_ = 0, staged_offsets_ = 0, partials_[2] = {},
          stack_ = 0;
};

void Pooling::work(const Tasks& next) const {
  Worker worker(*this);
  while (const auto task = next()) {
    const Tile tile = strategy.tiling[*task];
    if (tile.pieces.count > 0) worker.run(tile);
  }
}

}  // namespace

std::unique_ptr<Job> plan_pooling(const Problem& problem, const InstructionSet& isa) {
  return std::make_unique<Pooling>(problem, isa);
}

}  // namespace jaxpool::cpu
