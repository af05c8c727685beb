#include "cpu/plan/pooling_plan.h"

#include <algorithm>
#include <optional>

#include "cpu/plan/cost_model.h"

namespace jaxpool::cpu {
namespace {

bool has_adaptive_axis(const Problem& problem) {
  return std::ranges::any_of(problem.geometry.axes, &Axis::adaptive);
}

// How many terms each of `passes` may add in a row. Only sums that keep every digit of their
// accumulator need short runs.
int plain_run(const Problem& problem, int64_t passes) {
  const bool is_sensitive = adds(problem) && is_float(problem.dtype) && size_of(problem.dtype) >= 4;
  return is_sensitive ? kMaxPlainTerms / int(passes) : kMaxPlainShortTerms;
}

// The same problem without pointers, and with a constant divisor if all windows have the same one.
Problem normalized(Problem problem) {
  problem.source = problem.result = problem.offsets = nullptr;
  const Divisor rule = adds(problem) ? problem.divisor_rule : Divisor::kConstant;
  double divisor = adds(problem) ? problem.divisor : 1;
  for (const Axis& axis : problem.geometry.axes) {
    const int64_t first = axis.divisor(rule, 0), last = axis.divisor(rule, axis.out - 1);
    const bool are_whole = !axis.adaptive && first == axis.window && last == axis.window;
    if (rule != Divisor::kConstant && axis.out > 1 && !are_whole) return problem;
    divisor *= double(first);
  }
  problem.divisor_rule = Divisor::kConstant, problem.divisor = divisor;
  return problem;
}

// A long global axis as two or three, so that passes read in order. Offsets stay the same.
Problem factored(Problem problem, int lanes) {
  auto& axes = problem.geometry.axes;
  if (!axes[0].is_identity() || !axes[1].is_identity()) return problem;
  const bool makes_rows = problem.geometry.inner < lanes;
  if (!makes_rows && problem.writes_input_shape()) return problem;
  const int64_t longest =
      makes_rows ? kMaxFactoredRow : lesser(kMaxFactor, plain_run(problem, kMaxAxes));
  for (int a = kLastAxis; a > makes_rows && axes[a].is_global() && axes[a].size > 2 * longest;
       --a) {
    const int64_t size = axes[a].size;
    int64_t factor = longest;
    while (size % factor != 0) --factor;
    if (factor < kMinFactor) break;
    axes[a] = {factor, 1, factor}, axes[a - 1] = {size / factor, 1, size / factor};
  }
  return problem;
}

class Planner {
 public:
  Planner(const Problem& problem, Machine machine)
      : problem_(problem),
        layout_(lane_layout(problem.op, problem.dtype, machine)),
        maps_(axis_maps(problem.geometry, problem.writes_input_shape())) {
    for (int a = kLastAxis; a >= 0; --a) {
      if (!maps_[a].axis.is_identity()) pooled_.push_back(a);
    }
  }

  void improve(std::optional<PoolingPlan>& best) {
    const bool has_few_channels = problem_.geometry.inner < layout_.lanes;
    const auto whole = has_few_channels ? Vectorization::kPieces : Vectorization::kChannels;
    const auto consider = [&](Vectorization vectorization, std::vector<Step> steps) {
      PoolingPlan plan = planned(vectorization, std::move(steps));
      if (!best || plan.tiling.cycles() < best->tiling.cycles()) best = std::move(plan);
    };
    const auto consider_orders = [&](Vectorization vectorization, std::vector<Step> steps) {
      consider(vectorization, with_methods(steps));
      if (steps.size() < 2 || !is_order_free(problem_)) return;
      std::ranges::reverse(steps);
      consider(vectorization, with_methods(steps));
    };

    if (problem_.op == Op::kScatter)
      return consider(whole, {{Method::kGatherGradient, 0, kLastAxis}});
    std::vector<Step> steps;
    for (const int a : pooled_) steps.push_back({Method::kDirect, a, a});
    const std::vector<Step> one_pass = {{Method::kDirect, 0, kLastAxis}};
    if (steps.empty()) return consider(whole, one_pass);
    const Geometry& geometry = problem_.geometry;
    if (adds(problem_) &&
        greater(geometry.in_pixels(), geometry.out_pixels()) <= kSmallImagePixels) {
      steps = with_methods(steps);
      return consider(whole, suits_one_pass() && is_faster_in_one_pass(steps) ? one_pass : steps);
    }
    if (suits_one_pass()) consider(whole, one_pass);
    consider_orders(whole, steps);
    if (!has_few_channels) return;

    // Along the other axes, whole rows are as good as channels. The last axis has three ways.
    const Step along_rows = steps[0];
    if (pooled_.size() > 1) {
      steps[0].transposes_rows = true;
      consider_orders(Vectorization::kRows, steps);
    }
    const Axis& last = maps_[kLastAxis].axis;
    if (last.stride == 1 && !last.adaptive && last.out > 1 && problem_.op != Op::kExtremumOffsets) {
      steps[0] = {Method::kDoubling, kLastAxis, kLastAxis};
      consider_orders(Vectorization::kRows, steps);
    }
    steps[0] = along_rows;
    steps[0].method = Method::kTable;
    consider_orders(Vectorization::kRows, steps);
  }

 private:
  bool suits_one_pass() const {
    double taps = 1;
    for (const AxisMap& map : maps_) taps *= double(map.max_taps());
    return pooled_.size() != 1 && taps <= std::min(kMaxDirectTaps, plain_run(problem_, 1));
  }

  // Where a step is to go tap by tap, a table or a scan may do better.
  std::vector<Step> with_methods(std::vector<Step> steps) const {
    for (Step& step : steps) {
      if (step.method == Method::kDoubling) continue;
      const AxisMap& map = maps_[step.first_axis];
      const bool is_long =
          map.max_taps() > std::min(kMaxDirectTaps, plain_run(problem_, std::ssize(pooled_)));
      if (is_long || map.axis.adaptive) step.method = Method::kTable;
      const auto cost = [&](Method method) {
        return cycles_per_result(problem_, method, {&map, 1}, &step == &steps[0]);
      };
      if (cost(Method::kScan) < cost(step.method)) step.method = Method::kScan;
    }
    return steps;
  }

  // A pass can divide as it writes, by one number for all its lanes. The transpose of a sum must
  // divide first, unless the divisor is constant.
  void place_division(Vectorization vectorization, std::vector<Step>& steps) const {
    const bool is_constant = problem_.divisor_rule == Divisor::kConstant;
    if (!adds(problem_) || (is_constant && problem_.divisor == 1)) return;
    // A direct pass of one tap has less overhead, but needs whole vectors.
    const bool is_direct = is_constant && vectorization != Vectorization::kRows;
    const Step division{.method = is_direct ? Method::kDirect : Method::kDivide, .divides = true};
    const Geometry& geometry = problem_.geometry;
    if (problem_.op == Op::kSpread) {
      const bool expands = geometry.in_pixels() > 2 * geometry.out_pixels();
      if (!is_constant || expands) return void(steps.insert(steps.begin(), division));
    } else if (!is_constant) {
      const bool lanes_differ = vectorization == Vectorization::kRows &&
                                (steps.size() > 1 || steps[0].method == Method::kDoubling);
      const bool needs_many_boxes = steps.size() > 1 && has_adaptive_axis(problem_);
      if (lanes_differ || needs_many_boxes) return steps.push_back(division);
    }
    steps.back().divides = true;
  }

  bool screens_tiles(Vectorization vectorization, const std::vector<Step>& steps) const {
    if (problem_.op != Op::kExtremum || !is_float(problem_.dtype)) return false;
    double merges = 0, results = 1;  // per source
    for (const Step& step : steps) {
      double taps = 1;
      for (int a = step.first_axis; a <= step.last_axis; ++a) {
        results *= double(maps_[a].results()) / double(greater(1, maps_[a].sources()));
        taps *= double(maps_[a].max_taps());
      }
      // A narrow pass spends a whole vector on each pixel.
      const bool is_narrow = vectorization == Vectorization::kRows && step.pools(kLastAxis) &&
                             step.uses_table() && !step.transposes_rows;
      const double waste = is_narrow ? double(layout_.lanes) / double(problem_.geometry.inner) : 1;
      merges += results * (taps - 1) * waste;
    }
    return merges >= kMinScreenedMerges;
  }

  // Of all axes at once and one at a time, whether the former takes fewer cycles for each pixel.
  bool is_faster_in_one_pass(const std::vector<Step>& steps) const {
    double pixels = 1, separate = 0;
    for (const Step& step : steps) {
      const AxisMap& map = maps_[step.first_axis];
      pixels *= double(map.results()) / double(greater(1, map.sources()));
      separate += pixels * cycles_per_result(problem_, step.method, {&map, 1}, &step == &steps[0]);
    }
    return pixels * cycles_per_result(problem_, Method::kDirect, maps_, true) < separate;
  }

  PoolingPlan planned(Vectorization vectorization, std::vector<Step> steps) const {
    const int run = plain_run(problem_, std::ssize(steps));
    place_division(vectorization, steps);
    const Schedule schedule{problem_, layout_, vectorization,
                            steps,    run,     screens_tiles(vectorization, steps)};
    const TileRules rules{.lanes = vectorization == Vectorization::kPieces ? layout_.lanes : 1,
                          .channel_unit = lesser(layout_.lanes, problem_.geometry.inner)};
    return {schedule, Tiling(problem_, rules, cost_model(schedule)), outgrows_caches(problem_)};
  }

  const Problem problem_;
  const LaneLayout layout_;
  const AxisMaps maps_;
  std::vector<int> pooled_;  // from the last
};

const char* name_of(Method method) {
  switch (method) {
    case Method::kDirect:
      return "direct";
    case Method::kTable:
      return "table";
    case Method::kScan:
      return "scan";
    case Method::kGatherGradient:
      return "gather gradient";
    case Method::kDoubling:
      return "doubling";
    case Method::kDivide:
      return "divide";
  }
  __builtin_unreachable();
}

const char* name_of(Vectorization vectorization) {
  switch (vectorization) {
    case Vectorization::kChannels:
      return "channels";
    case Vectorization::kPieces:
      return "pieces";
    case Vectorization::kRows:
      return "rows";
  }
  __builtin_unreachable();
}

}  // namespace

PoolingPlan plan_pooling(const Problem& call, Machine machine) {
  const Problem problem = normalized(call);
  const int lanes = lane_layout(problem.op, problem.dtype, machine).lanes;
  const Problem split = problem.op == Op::kScatter ? problem : factored(problem, lanes);
  std::optional<PoolingPlan> best;
  Planner(split, machine).improve(best);
  if (split != problem && problem.geometry.inner < lanes) Planner(problem, machine).improve(best);
  return *best;
}

std::string to_string(const Schedule& schedule) {
  std::string text;
  for (const Step& step : schedule.steps) {
    text += text.empty() ? "" : " + ";
    text += step.transposes_rows ? "transposed " : "";
    text += name_of(step.last_axis < 0 ? Method::kDivide : step.method);
    if (step.first_axis == step.last_axis) text += std::string(" ") + "DHW"[step.first_axis];
  }
  return text + " over " + name_of(schedule.vectorization);
}

}  // namespace jaxpool::cpu
