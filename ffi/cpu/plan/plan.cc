#include "cpu/plan/plan.h"

#include <algorithm>

#include "cpu/tuning.h"

namespace jaxpool::cpu {
namespace {

bool pools_whole_rows(const Problem& problem, Machine machine) {
  const auto& [depth, height, width] = problem.geometry.axes;
  const bool adds = problem.op == Op::kSum || problem.op == Op::kSpread;
  if (adds && !is_float(problem.dtype)) return false;
  const int lanes = lane_layout(problem.op, problem.dtype, machine).lanes;
  return problem.geometry.inner == 1 && depth.is_identity() && height.is_identity() &&
         width.is_global() && width.size >= lanes * (adds ? 1 : kMinVectorsToSearch);
}

bool suits_gathered_gradient(const Geometry& geometry) {
  return geometry.offset_count() <= kMaxGatheredTaps &&
         std::ranges::none_of(geometry.axes, &Axis::adaptive);
}

bool has_disjoint_windows(const Geometry& geometry) {
  return std::ranges::all_of(geometry.axes, [](const Axis& axis) {
    return axis.out == 1 || (!axis.adaptive && axis.stride >= axis.extent());
  });
}

Plan plan_rows(const Problem& problem) {
  const int64_t rows = ceil_div(kTaskElements, problem.geometry.axes[2].size);
  return {RowsPlan{rows, ceil_div(problem.geometry.outer, rows)}, 0, useful_threads(problem)};
}

Plan plan_pooling(const Problem& problem, Machine machine) {
  const PoolingPlan pooling(problem, machine);
  return {pooling, int64_t(pooling.tiling.scratch_bytes()), useful_threads(problem)};
}

Plan plan_gather_scatter(const Problem& problem, GatherScatterPlan::Kernel kernel) {
  const Geometry& geometry = problem.geometry;
  const bool scatters = problem.writes_input_shape();
  const int bytes = size_of(problem.dtype);
  const TileCosts costs{.element_bytes = bytes,
                        .channel_unit = kMaxLanes / 2,
                        .result_bytes = scatters ? std::max(bytes, 4) : 0,
                        .halo_weight = scatters ? kDecodedHaloWeight : 0};
  const Tiling tiling(axis_maps(geometry, scatters), geometry.outer, geometry.inner, costs);
  const double scratch = kernel == GatherScatterPlan::kScatterAdd ? tiling.scratch_bytes() : 0;
  return {GatherScatterPlan{kernel, tiling}, int64_t(scratch), useful_threads(problem)};
}

Plan plan_scatter(const Problem& problem, Machine machine) {
  const Geometry& geometry = problem.geometry;
  if (suits_gathered_gradient(geometry)) return plan_pooling(problem, machine);
  const bool stores =
      has_disjoint_windows(geometry) && geometry.in_pixels() * geometry.inner < UINT32_MAX;
  return plan_gather_scatter(
      problem, stores ? GatherScatterPlan::kScatterStore : GatherScatterPlan::kScatterAdd);
}

Plan plan_unpooling(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  const int64_t channels =
      geometry.outer < kEnoughImages ? lesser(geometry.inner, kChannelBlock) : geometry.inner;
  const int64_t plane = greater(geometry.in_pixels(), geometry.out_pixels()) * channels;
  const int64_t images = greater(1, kTaskElements / plane);
  const int64_t tasks = ceil_div(geometry.outer, images) * ceil_div(geometry.inner, channels);
  const int64_t marks = problem.op == Op::kPick ? geometry.in_pixels() * channels : 0;
  return {UnpoolingPlan{channels, images, tasks}, marks, useful_threads(problem)};
}

std::string tasks_text(int64_t tasks) {
  return std::to_string(tasks) + (tasks == 1 ? " task" : " tasks");
}

std::string text(const PoolingPlan& plan, const Problem&) {
  return to_string(plan) + ", " + tasks_text(plan.tiling.count());
}

std::string text(const RowsPlan& plan, const Problem&) {
  return "whole rows, " + tasks_text(plan.tasks);
}

std::string text(const GatherScatterPlan& plan, const Problem&) {
  const auto name = [&]() -> std::string {
    switch (plan.kernel) {
      case GatherScatterPlan::kGather:
        return "gather";
      case GatherScatterPlan::kLocate:
        return "locate";
      case GatherScatterPlan::kScatterAdd:
        return "scatter add";
      case GatherScatterPlan::kScatterStore:
        return "scatter store";
    }
    __builtin_unreachable();
  };
  return name() + ", " + tasks_text(plan.tiling.count());
}

std::string text(const UnpoolingPlan& plan, const Problem& problem) {
  return (problem.op == Op::kPick ? "pick, " : "unpool, ") + tasks_text(plan.tasks);
}

}  // namespace

int64_t useful_threads(const Problem& problem) {
  const int64_t elements = problem.geometry.in_elements() + problem.geometry.out_elements();
  return greater(1, elements / (kBytesPerThread / greater(size_of(problem.dtype), 2)));
}

Plan plan(const Problem& problem, Machine machine) {
  switch (problem.op) {
    case Op::kExtremum:
    case Op::kExtremumOffsets:
    case Op::kSum:
    case Op::kSpread:
      return pools_whole_rows(problem, machine) ? plan_rows(problem)
                                                : plan_pooling(problem, machine);
    case Op::kScatter:
      return plan_scatter(problem, machine);
    case Op::kGather:
      return plan_gather_scatter(problem, GatherScatterPlan::kGather);
    case Op::kLocate:
      return plan_gather_scatter(problem, GatherScatterPlan::kLocate);
    case Op::kUnpool:
    case Op::kPick:
      return plan_unpooling(problem);
  }
  __builtin_unreachable();
}

std::string to_string(const Plan& plan, const Problem& problem) {
  return std::visit([&](const auto& method) { return text(method, problem); }, plan.method);
}

}  // namespace jaxpool::cpu
