// What the jobs of window statistics share, and where their tiles lie.
#pragma once

#include "cpu/ops/patches.h"
#include "cpu/plan/statistic_plan.h"
#include "cpu/runtime/job.h"
#include "cpu/statistic_kernels.h"

namespace jaxpool::cpu {

class StatisticJob : public Job {
 public:
  StatisticJob(const StatisticPlan& plan, const StatisticProblem& problem,
               const InstructionSet& isa)
      : plan(plan),
        problem(problem),
        isa(isa),
        x(in_shape(problem.geometry)),
        y(out_shape(problem.geometry)) {
    for (int a = 0; a < kMaxAxes; ++a) x.margins[a + 1].mode = problem.margins[a].mode;
  }

  int64_t task_count() const override { return plan.tasks(); }

  const StatisticPlan plan;
  const StatisticProblem problem;
  const InstructionSet& isa;
  PaddedArray x, y;  // positions count from the first element, so the margins have no width
};

using StatisticJobMaker = std::unique_ptr<Job>(const StatisticPlan&, const StatisticProblem&,
                                               const InstructionSet&);
StatisticJobMaker make_fold_job, make_rolling_job, make_rank_job, make_tap_job;

inline std::unique_ptr<Job> make_job(const StatisticPlan& plan, const StatisticProblem& problem,
                                     const InstructionSet& isa) {
  const auto make = plan.method == StatisticPlan::kFolds     ? make_fold_job
                    : plan.method == StatisticPlan::kRolling ? make_rolling_job
                    : plan.method == StatisticPlan::kByTaps  ? make_tap_job
                                                             : make_rank_job;
  return make(plan, problem, isa);
}

// Going backward, the positions whose gradients a tile of `x` collects: its own, and the margins
// beside them.
inline Section with_margins(const StatisticProblem& problem, Section tile) {
  for (int dim = 1; dim < kChannel; ++dim) {
    const Margins& margins = problem.margins[dim - 1];
    if (tile.first[dim] + tile.shape[dim] == problem.geometry.axes[dim - 1].size) {
      tile.shape[dim] += margins.high;
    }
    if (tile.first[dim] == 0) tile.first[dim] -= margins.low, tile.shape[dim] += margins.low;
  }
  return tile;
}

// The same positions, and before them all where a window that holds one of them could start.
inline Section with_reach(const Geometry& geometry, Section positions) {
  for (int dim = 1; dim < kChannel; ++dim) {
    const int64_t reach = geometry.axes[dim - 1].extent() - 1;
    positions.first[dim] -= reach, positions.shape[dim] += reach;
  }
  return positions;
}

// The windows whose first tap lies among some positions. There may be none.
inline Section windows_starting_in(const Geometry& geometry, Section positions) {
  for (int dim = 1; dim < kChannel; ++dim) {
    const Axis& axis = geometry.axes[dim - 1];
    const auto first_from = [&](int64_t position) {
      return std::clamp<int64_t>(ceil_div(position + axis.pad_low, axis.stride), 0, axis.out);
    };
    const int64_t first = first_from(positions.first[dim]);
    positions.shape[dim] = first_from(positions.first[dim] + positions.shape[dim]) - first;
    positions.first[dim] = first;
  }
  return positions;
}

// Calls visit(number, distance from the first) for each tap that the footprint keeps, in order.
template <class Visit>
void for_each_tap(const StatisticProblem& problem, const Dims& pitches, Visit visit) {
  const auto& [depth, height, width] = problem.geometry.axes;
  int64_t tap = 0;
  for (int64_t d = 0; d < depth.extent(); d += depth.dilation) {
    for (int64_t h = 0; h < height.extent(); h += height.dilation) {
      for (int64_t w = 0; w < width.extent(); w += width.dilation, ++tap) {
        if (problem.footprint.empty() || problem.footprint[tap]) {
          visit(tap, index_of({0, d, h, w, 0}, pitches));
        }
      }
    }
  }
}

}  // namespace jaxpool::cpu
