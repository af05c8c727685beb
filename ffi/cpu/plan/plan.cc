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
  // A row of `x` that goes through a buffer must fit the cache.
  const bool is_buffered =
      (problem.writes_input_shape() ? problem.store : problem.load).has_value();
  if (has_margins(problem) ||
      (is_buffered && width.size * size_of(problem.dtype) > kMaxLoadedBytes))
    return false;
  return problem.geometry.inner == 1 && depth == Axis{} && height == Axis{} && width.is_global() &&
         width.size >= lanes * (problem.has_offsets() ? kMinVectorsToSearch : 1);
}

bool is_masked_global_sum(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  const auto& x = problem.writes_input_shape() ? problem.store : problem.load;
  const auto& y = problem.writes_input_shape() ? problem.load : problem.store;
  return problem.algebra().sums() && x && x->entries == Entries::kMask && x->map == Map::kNone &&
         is_float(x->dtype) && !x->has_margins() && x->prologue.step_count == 0 &&
         (y ? y->dtype : problem.dtype) == x->dtype &&
         (geometry.inner == 1 || !x->has_entry_per_channel) &&
         problem.activation == Activation::kNone && problem.divisor_rule == Divisor::kConstant &&
         std::ranges::all_of(geometry.axes, &Axis::is_global);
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
  const int64_t length = problem.geometry.axes[2].size, rows = ceil_div(kTaskElements, length);
  const int64_t row_bytes = (length + 1) * size_of(problem.dtype);
  const bool has_buffers = problem.load || problem.store;
  const int64_t at_once =
      has_buffers ? std::clamp<int64_t>(kChunkBytes / row_bytes, 1, rows) : rows;
  return with_scratch(problem, RowsPlan{rows, ceil_div(problem.geometry.outer, rows), at_once},
                      has_buffers ? double(at_once * row_bytes + 2 * kCacheLine) : 0);
}

Plan plan_masked_sum(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  const int64_t images = ceil_div(kTaskElements, geometry.in_pixels() * geometry.inner);
  const int64_t bytes =
      round_up(2 * (geometry.inner + kMaxLanes) * greater(size_of(problem.dtype), 4), kCacheLine);
  return with_scratch(problem, MaskedSumPlan{images, ceil_div(geometry.outer, images), bytes},
                      double(bytes));
}

GatherScatterPlan plan_gather_scatter(const Problem& problem, GatherScatterPlan::Kernel kernel,
                                      const Forcing& forcing) {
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
    const Joining joining = sum_bytes ? plan_joining(problem, windows, forcing) : Joining{};
    const double slots = sum_bytes ? double(kMaxJoinLag + kMaxLanes) * 8 : 0;
    const TileCosts store = store_costs(problem, tile);
    return {store.cycles + double(volume(windows)) * (kDecodeCycles + joining.cycles) +
                elements * kClearCycles + spans * kCallCycles + listed * kTableEntryCycles +
                kPassCycles,
            (sum_bytes ? (elements + kMaxLanes) * sum_bytes + kCacheLine : 0) + slots + tables +
                store.scratch_bytes};
  };
  const TileRules rules{.channel_unit = kScatterChannels, .forced_bytes = forcing.tile_bytes};
  return {kernel, Tiling(problem, rules, model),
          forcing.uses(kPrefetching, outgrows_caches(problem)), forcing};
}

GatherScatterPlan::Kernel scatter_kernel(const Problem& problem, const Forcing& forcing) {
  const Geometry& geometry = problem.geometry;
  if (has_disjoint_windows(geometry) && geometry.in_pixels() * geometry.inner < UINT32_MAX &&
      !problem.store && forcing.uses(kScatterStore, true)) {
    return GatherScatterPlan::kScatterStore;
  }
  double terms = 1;
  for (const AxisMap& map : axis_maps(geometry, true)) terms *= double(map.max_taps());
  const int bytes = size_of(problem.dtype);
  const bool is_wide = bytes == 8 || terms > (bytes == 4 ? kMaxPlainTerms : kMaxPlainShortTerms);
  return is_wide ? GatherScatterPlan::kScatterAddWide : GatherScatterPlan::kScatterAdd;
}

Plan plan_scatter(const Problem& problem, Machine machine, const Forcing& forcing) {
  const GatherScatterPlan scalar =
      plan_gather_scatter(problem, scatter_kernel(problem, forcing), forcing);
  if (suits_gathered_gradient(problem)) {
    const PoolingPlan vector = plan_pooling(problem, machine, forcing);
    const Techniques own =
        scalar.kernel == GatherScatterPlan::kScatterStore ? kScatterStore : kJoining;
    if (vector.rank(forcing) < forcing.rank(own & forcing.wanted, scalar.tiling.cycles()))
      return tiled(problem, vector);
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

std::string text(const PoolingPlan& plan, const Problem&) {
  return to_string(plan.schedule) + tasks_text(plan.tiling.count());
}

std::string text(const RowsPlan& plan, const Problem&) {
  return "whole rows" + tasks_text(plan.tasks);
}

std::string text(const MaskedSumPlan& plan, const Problem&) {
  return "masked sum" + tasks_text(plan.tasks);
}

std::string text(const GatherScatterPlan& plan, const Problem&) {
  const std::string tasks = tasks_text(plan.tiling.count());
  switch (plan.kernel) {
    case GatherScatterPlan::kGather:
      return "gather" + tasks;
    case GatherScatterPlan::kLocate:
      return "locate" + tasks;
    case GatherScatterPlan::kScatterAdd:
      return "scatter add" + tasks;
    case GatherScatterPlan::kScatterAddWide:
      return "scatter add in float64" + tasks;
    case GatherScatterPlan::kScatterStore:
      return "scatter store" + tasks;
  }
  __builtin_unreachable();
}

std::string text(const UnpoolingPlan& plan, const Problem& problem) {
  return (problem.writes_input_shape() ? "unpool" : "pick") + tasks_text(plan.tasks);
}

// Such as "load(uint8, mask)".
std::string text(const char* verb, const Transform& transform, DType reduced) {
  std::string words;
  const auto add = [&](bool applies, const char* word) {
    if (applies) words += (words.empty() ? "" : ", ") + std::string(word);
  };
  add(transform.dtype != reduced, name_of(transform.dtype));
  add(transform.has_margins(), "margins");
  add(transform.prologue.step_count > 0, "prologue");
  add(transform.map != Map::kNone, "map");
  add(transform.entries == Entries::kMask, "mask");
  add(transform.entries == Entries::kDivisors, "divisors");
  add(transform.entries == Entries::kFirstValid, "ties");
  return verb + ("(" + words + ")");
}

}  // namespace

// Of windows that overlap `shared` deep, two that are `apart` have the same winner with a chance of
// (shared - apart) / (shared + apart), if the data is random.
Joining plan_joining(const Problem& problem, const Dims& windows, const Forcing& forcing) {
  Joining best;
  if (size_of(problem.dtype) > 4 || volume(windows) == 0 || !forcing.uses(kJoining, true))
    return best;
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
    if (cycles < best.cycles || (!best.lag && forcing.uses(kJoining, false))) best = {lag, cycles};
  }
  return best;
}

Machine narrowed_to_channels(const Problem& problem, Machine machine) {
  const bool pools = problem.algebra().merge != Merge::kMove && !problem.writes_input_shape();
  const bool fills_half = 2 * problem.geometry.inner == lane_layout(problem, machine).lanes;
  return machine.vector_bytes == 64 && pools && fills_half ? Machine{32} : machine;
}

Plan plan(const Problem& problem, Machine machine, const Forcing& forcing) {
  switch (problem.op) {
    case Op::kExtremum:
    case Op::kExtremumOffsets:
    case Op::kSum:
    case Op::kSpread:
      if (is_masked_global_sum(problem) && forcing.uses(kMaskedSum, true))
        return plan_masked_sum(problem);
      if (pools_whole_rows(problem, machine) && forcing.uses(kWholeRows, true))
        return plan_rows(problem);
      return tiled(problem, plan_pooling(problem, machine, forcing));
    case Op::kScatter:
      return plan_scatter(problem, machine, forcing);
    case Op::kGather:
      return tiled(problem, plan_gather_scatter(problem, GatherScatterPlan::kGather, forcing));
    case Op::kLocate:
      return tiled(problem, plan_gather_scatter(problem, GatherScatterPlan::kLocate, forcing));
    case Op::kUnpool:
    case Op::kPick:
      return plan_unpooling(problem);
  }
  __builtin_unreachable();
}

const Plan& cached_plan(const Problem& problem, Machine machine, const Forcing& forcing) {
  struct Entry {
    Problem problem;
    Machine machine;
    Forcing forcing;
    Plan plan;
  };
  static thread_local std::list<Entry> cache;  // the most recent first
  const Problem key = problem.without_arrays();
  const auto found = std::ranges::find_if(cache, [&](const Entry& entry) {
    return entry.problem == key && entry.machine == machine && entry.forcing == forcing;
  });
  if (found != cache.end()) {
    cache.splice(cache.begin(), cache, found);
  } else {
    cache.push_front({key, machine, forcing, plan(key, machine, forcing)});
    if (cache.size() > kCachedPlans) cache.pop_back();
  }
  return cache.front().plan;
}

std::string to_string(const Plan& plan, const Problem& problem) {
  std::string line =
      std::visit([&](const auto& method) { return text(method, problem); }, plan.method);
  if (problem.load) line = text("load", *problem.load, problem.dtype) + " > " + line;
  if (problem.store)
    line.insert(line.rfind(','), " > " + text("store", *problem.store, problem.dtype));
  return line;
}

}  // namespace jaxpool::cpu
