#include "cpu/plan/pooling_plan.h"

#include <algorithm>
#include <cmath>

#include "cpu/tuning.h"

namespace jaxpool::cpu {
namespace {

// A long global axis as two or three, so that each pass takes few taps. Offsets stay the same.
Geometry factored(Geometry geometry, int64_t longest) {
  auto& axes = geometry.axes;
  if (!axes[0].is_identity() || !axes[1].is_identity()) return geometry;
  for (int a = kMaxAxes - 1; a > 0 && axes[a].is_global() && axes[a].size > longest; --a) {
    const int64_t size = axes[a].size;
    int64_t factor = kMaxDirectTaps / 2;
    while (size % factor != 0) --factor;
    if (factor < 4) break;
    axes[a] = {factor, 1, factor}, axes[a - 1] = {size / factor, 1, size / factor};
  }
  return geometry;
}

double mean_taps(const AxisMap& map) {
  const double all = double(map.axis.out) * double(map.axis.radix());
  return std::min(all / double(map.results()), double(map.max_taps()));
}

double mean_taps(const AxisMaps& maps) {
  return mean_taps(maps[0]) * mean_taps(maps[1]) * mean_taps(maps[2]);
}

double scan_cost(const AxisMap& map) {
  const double sources = double(map.sources()) / double(map.results());
  return map.axis.dilation > 1 ? INFINITY : kScanCostPerSource * sources + kScanCostPerResult;
}

const char* name_of(PassSpec::Method method) {
  switch (method) {
    case PassSpec::kDirect:
      return "direct";
    case PassSpec::kScan:
      return "scan";
    case PassSpec::kWalk:
      return "walk";
    case PassSpec::kGatherGradient:
      return "gather gradient";
  }
  __builtin_unreachable();
}

}  // namespace

PoolingPlan::PoolingPlan(const Problem& problem, Machine machine)
    : layout(lane_layout(problem.op, problem.dtype, machine)),
      geometry(problem.writes_input_shape()
                   ? problem.geometry
                   : factored(problem.geometry, problem.geometry.inner < layout.lanes
                                                    ? kMaxTransposedRun
                                                    : kMaxDirectTaps)),
      maps(axis_maps(geometry, problem.writes_input_shape())),
      windows(axis_maps(geometry, false)),
      source_pitches(pitches_of((problem.writes_input_shape() ? out_shape : in_shape)(geometry))),
      result_pitches(pitches_of((problem.writes_input_shape() ? in_shape : out_shape)(geometry))),
      transposes(geometry.inner < layout.lanes),
      tiling(choose_tiling(problem)) {}

// All axes in one pass, or one at a time from the last, which keeps the row-major tie rule.
void PoolingPlan::choose_steps(const Problem& problem) {
  double separate_cost = 0, max_taps = 1, results = 1;
  for (const AxisMap& map : maps) results *= double(greater(1, map.sources()));
  for (int a = kMaxAxes - 1; a >= 0; --a) {
    const AxisMap& map = maps[a];
    if (map.axis.is_identity()) continue;
    results *= double(map.results()) / double(greater(1, map.sources()));
    max_taps *= double(map.max_taps());
    separate_cost += results * (std::min(mean_taps(map), scan_cost(map)) + kPassCost);
    const bool scans = scan_cost(map) < mean_taps(map);
    steps[step_count++] = {scans ? PassSpec::kScan : PassSpec::kDirect, a, a};
  }
  const double joint_cost = results * (mean_taps(maps) + kPassCost);
  if (problem.op == Op::kScatter) {
    steps[0] = {PassSpec::kGatherGradient, 0, kMaxAxes - 1}, step_count = 1;
  } else if (step_count == 0 || (joint_cost < separate_cost && max_taps <= kMaxDirectTaps)) {
    steps[0] = {PassSpec::kDirect, 0, kMaxAxes - 1}, step_count = 1;
  }
}

Tiling PoolingPlan::choose_tiling(const Problem& problem) {
  choose_steps(problem);
  const int bytes = size_of(problem.dtype);
  const bool spreads = problem.op == Op::kSpread;
  const TileCosts in_place{
      .element_bytes = bytes, .channel_unit = layout.lanes, .halo_weight = kLoadedHaloWeight};
  TileCosts costs = in_place;
  if (transposes) {
    costs = {bytes, layout.lanes, int(geometry.inner), bytes, bytes + problem.has_offsets()};
  }
  if (spreads) costs.source_bytes += layout.partial_bytes;
  if (step_count > 1) costs.between_bytes = layout.partial_bytes * (step_count - 1);
  if (spreads || step_count > 1 || steps[0].method == PassSpec::kScan) costs.halo_weight = 1;
  const Tiling tiling(maps, geometry.outer, geometry.inner, costs);

  bool is_unwieldy = tiling.scratch_bytes() > kMaxScratchBytes;
  for (const AxisMap& map : maps) is_unwieldy |= map.max_taps() > kMaxTapsInARun;
  const double visits = mean_taps(maps) * double(geometry.out_pixels());
  if (!is_unwieldy || problem.writes_input_shape() || visits > 16 * double(geometry.in_pixels())) {
    return tiling;
  }
  transposes = false;
  steps[0] = {PassSpec::kWalk, 0, kMaxAxes - 1}, step_count = 1;
  return {maps, geometry.outer, geometry.inner, in_place};
}

std::string to_string(const PoolingPlan& plan) {
  std::string text;
  for (int i = 0; i < plan.step_count; ++i) {
    text += (i > 0 ? " + " : "") + std::string(name_of(plan.steps[i].method));
  }
  return text + (plan.transposes ? ", transposed" : "");
}

}  // namespace jaxpool::cpu
