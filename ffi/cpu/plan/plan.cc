#include "cpu/plan/plan.h"

#include <algorithm>
#include <list>

#include "cpu/tuning.h"

namespace jaxpool::cpu {
namespace {

bool pools_whole_rows(const Problem& problem, Machine machine) {
  const auto& [depth, height, width] = problem.geometry.axes;
  if (problem.algebra().adds() && !is_float(problem.dtype)) return false;
  const int lanes = lane_layout(problem, machine).lanes;
  return problem.geometry.inner == 1 && depth.is_identity() && height.is_identity() &&
         width.is_global() &&
         width.size >= lanes * (problem.has_offsets() ? kMinVectorsToSearch : 1);
}

bool has_disjoint_windows(const Geometry& geometry) {
  return std::ranges::all_of(geometry.axes, [](const Axis& axis) {
    return axis.out == 1 || (!axis.adaptive && axis.stride >= axis.extent());
  });
}

template <class Method>
Plan with_scratch(const Problem& problem, Method method, double scratch_bytes) {
  return {std::move(method), int64_t(scratch_bytes), affordable_threads(problem, scratch_bytes)};
}

template <class Method>
Plan tiled(const Problem& problem, const Method& method) {
  return with_scratch(problem, method, method.tiling.scratch_bytes());
}

Plan plan_rows(const Problem& problem) {
  const int64_t rows = ceil_div(kTaskElements, problem.geometry.axes[2].size);
  return with_scratch(problem, RowsPlan{rows, ceil_div(problem.geometry.outer, rows)}, 0);
}

GatherScatterPlan plan_gather_scatter(const Problem& problem, GatherScatterPlan::Kernel kernel) {
  const bool scatters = problem.writes_input_shape();
  const int sum_bytes = kernel == GatherScatterPlan::kScatterAddWide ? sizeof(double)
                        : kernel == GatherScatterPlan::kScatterAdd   ? sizeof(float)
                                                                     : 0;
  const auto model = [&](const TileShape& tile) -> TileCosts {
    const Dims& windows = scatters ? tile.sources : tile.results;
    const double elements = double(volume(tile.results));
    // The decoder lists where windows start along one span of the last dimensions.
    const int64_t run = scatters ? tile.source_run : tile.result_run;
    const double spans = double(volume(windows)) / double(run);
    const double listed = double(lesser(run, greater(kShortSpan, windows[3] * windows[kChannel])));
    const double tables =
        std::min(listed, double(kLongSpan + windows[kChannel])) * (kMaxAxes + 2) * sizeof(uint32_t);
    const Joining joining = sum_bytes ? plan_joining(problem, windows) : Joining{};
    const double slots = sum_bytes ? double(kMaxJoinLag + kMaxLanes) * 8 : 0;
    return {double(volume(windows)) * (kDecodeCycles + joining.cycles) + elements * kClearCycles +
                spans * kCallCycles + listed * kTableEntryCycles + kPassCycles,
            (sum_bytes ? (elements + kMaxLanes) * sum_bytes + kCacheLine : 0) + slots + tables};
  };
  return {kernel, Tiling(problem, {.channel_unit = kScatterChannels}, model),
          outgrows_caches(problem)};
}

GatherScatterPlan::Kernel scatter_kernel(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  if (has_disjoint_windows(geometry) && geometry.in_pixels() * geometry.inner < UINT32_MAX) {
    return GatherScatterPlan::kScatterStore;
  }
  double terms = 1;
  for (const AxisMap& map : axis_maps(geometry, true)) terms *= double(map.max_taps());
  const int bytes = size_of(problem.dtype);
  const bool is_wide = bytes == 8 || terms > (bytes == 4 ? kMaxPlainTerms : kMaxPlainShortTerms);
  return is_wide ? GatherScatterPlan::kScatterAddWide : GatherScatterPlan::kScatterAdd;
}

Plan plan_scatter(const Problem& problem, Machine machine) {
  const GatherScatterPlan scalar = plan_gather_scatter(problem, scatter_kernel(problem));
  if (suits_gathered_gradient(problem)) {
    const PoolingPlan vector = plan_pooling(problem, machine);
    if (vector.tiling.cycles() < scalar.tiling.cycles()) return tiled(problem, vector);
  }
  return tiled(problem, scalar);
}

Plan plan_unpooling(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  const int64_t channels =
      geometry.outer < kEnoughImages ? lesser(geometry.inner, kChannelBlock) : geometry.inner;
  const int64_t plane = greater(geometry.in_pixels(), geometry.out_pixels()) * channels;
  const int64_t images = greater(1, kTaskElements / plane);
  const int64_t tasks = ceil_div(geometry.outer, images) * ceil_div(geometry.inner, channels);
  const int64_t marks = problem.writes_input_shape() ? 0 : geometry.in_pixels() * channels;
  return with_scratch(problem, UnpoolingPlan{channels, images, tasks}, double(marks));
}

std::string tasks_text(int64_t tasks) {
  return std::to_string(tasks) + (tasks == 1 ? " task" : " tasks");
}

std::string text(const PoolingPlan& plan, const Problem&) {
  return to_string(plan.schedule) + ", " + tasks_text(plan.tiling.count());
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
      case GatherScatterPlan::kScatterAddWide:
        return "scatter add in float64";
      case GatherScatterPlan::kScatterStore:
        return "scatter store";
    }
    __builtin_unreachable();
  };
  return name() + ", " + tasks_text(plan.tiling.count());
}

std::string text(const UnpoolingPlan& plan, const Problem& problem) {
  return (problem.writes_input_shape() ? "unpool, " : "pick, ") + tasks_text(plan.tasks);
}

}  // namespace

// Of windows that overlap `shared` deep, two that are `apart` have the same winner with a chance of
// (shared - apart) / (shared + apart), if the data is random.
Joining plan_joining(const Problem& problem, const Dims& windows) {
  Joining best;
  if (size_of(problem.dtype) > 4 || volume(windows) == 0) return best;
  const Dims pitches = pitches_of(windows);
  for (int a = 0; a < kMaxAxes; ++a) {
    const Axis& axis = problem.geometry.axes[a];
    const int64_t common = std::gcd(axis.stride, axis.dilation), phases = axis.dilation / common;
    const int64_t apart = ceil_div(kMinJoinLag, phases * pitches[a + 1]);
    const int64_t lag = apart * phases * pitches[a + 1];
    if (axis.adaptive || lag > kMaxJoinLag) continue;
    const double shared = double(axis.radix()) / double(axis.stride / common);
    const double left = 2 * double(apart) / (shared + double(apart)) + 1.0 / kMaxJoinedTerms +
                        double(apart * phases) / double(windows[a + 1]);
    const double cycles = kJoinCycles + left * kFollowCycles;
    if (cycles < best.cycles) best = {lag, cycles};
  }
  return best;
}

Machine narrowed_to_channels(const Problem& problem, Machine machine) {
  const bool pools = problem.algebra().merge != Merge::kMove && !problem.writes_input_shape();
  const bool fills_half = 2 * problem.geometry.inner == lane_layout(problem, machine).lanes;
  return machine.vector_bytes == 64 && pools && fills_half ? Machine{32} : machine;
}

Plan plan(const Problem& problem, Machine machine) {
  switch (problem.op) {
    case Op::kExtremum:
    case Op::kExtremumOffsets:
    case Op::kSum:
    case Op::kSpread:
      return pools_whole_rows(problem, machine) ? plan_rows(problem)
                                                : tiled(problem, plan_pooling(problem, machine));
    case Op::kScatter:
      return plan_scatter(problem, machine);
    case Op::kGather:
      return tiled(problem, plan_gather_scatter(problem, GatherScatterPlan::kGather));
    case Op::kLocate:
      return tiled(problem, plan_gather_scatter(problem, GatherScatterPlan::kLocate));
    case Op::kUnpool:
    case Op::kPick:
      return plan_unpooling(problem);
  }
  __builtin_unreachable();
}

const Plan& cached_plan(const Problem& problem, Machine machine) {
  struct Entry {
    Problem problem;
    Machine machine;
    Plan plan;
  };
  static thread_local std::list<Entry> cache;  // the most recent first
  Problem key = problem;
  key.source = key.result = key.offsets = nullptr;
  const auto found = std::ranges::find_if(
      cache, [&](const Entry& entry) { return entry.problem == key && entry.machine == machine; });
  if (found != cache.end()) {
    cache.splice(cache.begin(), cache, found);
  } else {
    cache.push_front({key, machine, plan(key, machine)});
    if (cache.size() > kCachedPlans) cache.pop_back();
  }
  return cache.front().plan;
}

std::string to_string(const Plan& plan, const Problem& problem) {
  return std::visit([&](const auto& method) { return text(method, problem); }, plan.method);
}

}  // namespace jaxpool::cpu
