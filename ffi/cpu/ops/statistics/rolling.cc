// Means, variances and their gradients along one axis. The canvas is taken as one long series. If
// its taps are less than a vector apart, it is cut into a piece for each lane, and transposed.
#include <optional>

#include "cpu/ops/statistics/canvas.h"
#include "cpu/runtime/scratch.h"

namespace jaxpool::cpu {
namespace {

class RollingJob : public StatisticJob {
 public:
  RollingJob(const StatisticPlan& plan, const StatisticProblem& problem, const InstructionSet& isa)
      : StatisticJob(plan, problem, isa),
        folds_(isa.statistics.folds(plan.dtype)),
        bytes_(size_of(plan.dtype)),
        lanes_(isa.machine.vector_bytes / bytes_),
        sources_(problem.is_backward() ? 4 : 1) {}

  std::unique_ptr<Worker> worker() const override { return worker_for(*this); }

  void run(int64_t task, std::monostate) const {
    const Section tile = plan.tile(task);
    const Section positions =
        problem.is_backward() ? with_margins(problem, tile) : span_of(problem.geometry, tile);
    const Section box = problem.is_backward() ? with_reach(problem.geometry, positions) : positions;
    const Canvas canvas(*this, box, sources_ + problem.result_count,
                        {.spare_elements = 3 * lanes_ * lanes_});
    canvas.load_marked(problem.operands[problem.is_backward()], canvas.plane(0), positions);
    if (problem.is_backward()) {
      const Section windows = windows_starting_in(problem.geometry, box);
      canvas.spread_windows(problem.operands[0], 1, windows);
      for (const int i : {2, 3}) canvas.spread_windows(problem.operands[i], i, windows);
      const int result = *roll(canvas, positions);
      return canvas.fold_and_store(canvas.plane(result), problem.results[0], tile);
    }
    const std::optional<int> first = roll(canvas, tile);
    for (int i = 0; first && i < problem.result_count; ++i) {
      canvas.store_windows(canvas.plane(*first + i), problem.results[i], tile);
    }
  }

 private:
  // Reads the first planes. Returns the first of those that hold the results, unless they went
  // straight to their arrays.
  std::optional<int> roll(const Canvas& canvas, const Section& results) const {
    const Axis& axis = problem.geometry.axes[plan.sliding_axis];
    const RollKernel kernel = problem.is_backward()              ? folds_.roll_deviations
                              : problem.op == StatisticOp::kMean ? folds_.roll_means
                                                                 : folds_.roll_moments;
    Dims last = results.shape;
    for (int64_t& position : last) --position;
    Roll roll{.sources = canvas.plane(0),
              .results = canvas.plane(sources_),
              .plane_pitch = canvas.plane_pitch,
              .length = index_of(last, canvas.pitches) + 1,
              .window = axis.window,
              .step = axis.dilation * canvas.pitches[plan.sliding_axis + 1],
              .result_count = problem.result_count,
              .ddof = double(problem.ddof),
              .min_count = double(problem.min_count),
              .takes_root = problem.takes_root,
              .suffixes = nullptr};
    TaskScratch scratch;
    scratch.claim(axis.window * kMomentPlanes * lanes_ * bytes_);
    if (roll.step >= lanes_) {
      roll.suffixes = scratch.data();
      kernel(roll);
      return sources_;
    }

    // An odd number of vectors keeps the pieces out of each other's cache sets.
    const int64_t piece = (ceil_div(roll.length, lanes_ * lanes_) | 1) * lanes_;
    const int64_t with_halo = piece + (axis.window - 1) * roll.step;
    // A part of one series is laid out as in the result. There, the last pieces must overlap.
    const Dims pitches = pitches_of(plan.shape);
    const bool is_straight = !problem.is_backward() && roll.length == volume(results.shape) &&
                             roll.length >= piece && run_count(results.shape, pitches) == 1;
    int64_t starts[kMaxLanes];
    for (int lane = 0; lane < lanes_; ++lane) {
      starts[lane] = is_straight ? lesser(lane * piece, roll.length - piece) : lane * piece;
    }
    roll.plane_pitch = with_halo * lanes_, roll.length = piece * lanes_, roll.step *= lanes_;
    const int64_t first =
        scratch.claim(greater(sources_, problem.result_count) * roll.plane_pitch * bytes_);
    roll.suffixes = scratch.data();
    const auto plane = [&](int i) {
      return advanced(scratch.data() + first, i * roll.plane_pitch, bytes_);
    };
    roll.sources = roll.results = plane(0);

    const Transposes transposes = isa.transposes(bytes_, lanes_);
    Prefetcher none;
    for (int i = 0; i < sources_; ++i) {
      transposes.transpose_in(canvas.plane(i), starts, 0, plane(i), with_halo, none);
    }
    kernel(roll);
    for (int i = 0; i < problem.result_count; ++i) {
      char* const to = is_straight
                           ? advanced(problem.results[i], index_of(results.first, pitches), bytes_)
                           : canvas.plane(i);
      transposes.transpose_out(to, starts, 0, plane(i), piece, none, Caching::kKeep);
    }
    return is_straight ? std::nullopt : std::optional(0);
  }

  const FoldKernels& folds_;
  const int bytes_, lanes_, sources_;
};

}  // namespace

std::unique_ptr<Job> make_rolling_job(const StatisticPlan& plan, const StatisticProblem& problem,
                                      const InstructionSet& isa) {
  return std::make_unique<RollingJob>(plan, problem, isa);
}

}  // namespace jaxpool::cpu
