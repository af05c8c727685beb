#include "cpu/plan/pooling_plan.h"

#include <algorithm>
#include <optional>

#include "cpu/plan/cost_model.h"

namespace jaxpool::cpu {
namespace {

bool has_adaptive_axis(const Problem& problem) {
  return std::ranges::any_of(problem.geometry.axes, &Axis::adaptive);
}

// If so, partial results are just elements.
bool sums_in_own_dtype(const Problem& problem) {
  return problem.algebra().sums() && size_of(problem.dtype) >= 4;
}

// How many terms each of `passes` may add in a row. Only sums that keep every digit of their
// accumulator need short runs.
int plain_run(const Problem& problem, int64_t passes) {
  const bool is_sensitive =
      problem.algebra().adds() && size_of(problem.dtype) >= 4 && is_float(problem.dtype);
  return is_sensitive ? kMaxPlainTerms / int(passes) : kMaxPlainShortTerms;
}

bool gathers_at_once(const Problem& problem) {
  return problem.geometry.offset_count() <= kMaxGatheredOffsets;
}

bool gathers_by_axis(const Problem& problem) {
  const AxisMaps maps = axis_maps(problem.geometry, true);
  const auto passes = kMaxAxes - std::ranges::count_if(problem.geometry.axes, &Axis::is_identity);
  return passes > 1 && size_of(problem.offset_dtype) == 1 &&
         std::ranges::all_of(maps, [&](const AxisMap& map) {
           return map.max_taps() <= plain_run(problem, passes);
         });
}

// The same problem without pointers, and with a constant divisor if all windows have the same one.
Problem normalized(Problem problem) {
  problem = problem.without_arrays();
  const Divisor rule = problem.algebra().sums() ? problem.divisor_rule : Divisor::kConstant;
  double divisor = problem.algebra().sums() ? problem.divisor : 1;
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
  if (axes[0] != Axis{} || axes[1] != Axis{} || has_margins(problem)) return problem;
  const bool makes_rows = problem.geometry.inner < lanes;
  if (!makes_rows && problem.writes_input_shape()) return problem;
  const int64_t longest =
      makes_rows ? kMaxFactoredRow : lesser(kMaxFactor, plain_run(problem, kMaxAxes));
  for (int a = kLastAxis; a > makes_rows && axes[a].is_global() && axes[a].size > 2 * longest;
       --a) {
    const int64_t size = axes[a].size;
    int64_t factor = longest;
    while (size % factor != 0) --factor;
    // A load takes whole lines, so there even a long factor is better than none.
    for (int64_t n = longest; problem.load && factor < kMinFactor && n <= size / n; ++n) {
      if (size % n == 0) factor = n;
    }
    if (factor < kMinFactor) break;
    axes[a] = {factor, 1, factor}, axes[a - 1] = {size / factor, 1, size / factor};
  }
  return problem;
}

Techniques techniques_of(const Pass& pass) {
  const auto with = [](bool is_used, Technique technique) {
    return is_used ? technique : Techniques{};
  };
  return with(pass.first_axis < pass.last_axis, kOnePass) | with(pass.slides, kSliding) |
         with(pass.method == Method::kTable, kTable) | with(pass.method == Method::kScan, kScan) |
         with(pass.method == Method::kDoubling, kDoubling) |
         with(pass.method == Method::kGatherGradient, kGatherGradient) |
         with(pass.transposes_rows, kTransposed) | with(pass.permutes_lanes, kPermuted);
}

class Planner {
 public:
  Planner(const Problem& problem, Machine machine, const Forcing& forcing)
      : problem_(problem),
        algebra_(problem.algebra()),
        forcing_(forcing),
        vector_bytes_(machine.vector_bytes),
        layout_(lane_layout(problem, machine)),
        maps_(axis_maps(problem.geometry, problem.writes_input_shape())),
        can_permute_(permutes_lanes(layout_.lanes, machine) && suits_permuting()) {
    for (int a = kLastAxis; a >= 0; --a) {
      if (!maps_[a].axis.is_identity()) pooled_.push_back(a);
    }
  }

  void improve(std::optional<PoolingPlan>& best) {
    const bool has_few_channels = problem_.geometry.inner < layout_.lanes;
    const auto whole = has_few_channels ? Vectorization::kPieces : Vectorization::kChannels;
    const auto consider = [&](Vectorization vectorization, std::vector<Pass> passes) {
      PoolingPlan plan = planned(vectorization, std::move(passes));
      if (!best || plan.rank(forcing_) < best->rank(forcing_)) best = std::move(plan);
    };
    // A scan takes several lines side by side, which a tile with one pooled axis may not have.
    const auto consider_methods = [&](Vectorization vectorization, std::vector<Pass> passes) {
      const std::vector<Pass> scanning = with_methods(passes);
      consider(vectorization, scanning);
      if (passes.size() == 1 && scanning[0].method == Method::kScan)
        consider(vectorization, with_methods(passes, false));
    };
    const auto consider_orders = [&](Vectorization vectorization, std::vector<Pass> passes) {
      consider_methods(vectorization, passes);
      if (passes.size() < 2 || !is_order_free(problem_)) return;
      std::ranges::reverse(passes);
      consider_methods(vectorization, passes);
    };

    const auto consider_one_pass = [&](Method method) {
      consider(whole, {{method, 0, kLastAxis}});
      const bool rows_are_alike = !maps_[0].axis.adaptive && !maps_[1].axis.adaptive;
      if (can_permute_ && rows_are_alike) consider(Vectorization::kRows, {permuted(method, 0)});
    };

    std::vector<Pass> passes;
    if (algebra_.scatters()) {
      if (gathers_at_once(problem_)) consider_one_pass(Method::kGatherGradient);
      for (const int a : pooled_) passes.insert(passes.begin(), {Method::kGatherGradient, a, a});
      if (gathers_by_axis(problem_)) consider(whole, passes);
      return;
    }
    for (const int a : pooled_) passes.push_back({Method::kDirect, a, a});
    const std::vector<Pass> one_pass = {{Method::kDirect, 0, kLastAxis}};
    if (passes.empty()) return consider(whole, one_pass);
    if (has_fixed_order()) {
      passes = with_methods(passes);
      const bool is_one =
          suits_one_pass() && forcing_.uses(kOnePass, is_faster_in_one_pass(passes));
      return consider(whole, is_one ? one_pass : passes);
    }
    if (suits_one_pass()) consider_one_pass(Method::kDirect);
    consider_orders(whole, passes);
    if (!has_few_channels) return;

    // Along the other axes, whole rows are as good as channels. The last axis has four ways.
    if (pooled_[0] != kLastAxis) return consider_orders(Vectorization::kRows, passes);
    const Pass along_rows = passes[0];
    if (pooled_.size() > 1) {
      passes[0].transposes_rows = true;
      consider_orders(Vectorization::kRows, passes);
    }
    const Axis& last = maps_[kLastAxis].axis;
    if (last.stride == 1 && !last.adaptive && last.out > 1 && !algebra_.has_offsets()) {
      passes[0] = {Method::kDoubling, kLastAxis, kLastAxis};
      consider_orders(Vectorization::kRows, passes);
    }
    if (can_permute_ && maps_[kLastAxis].max_taps() <= plain_run(problem_, std::ssize(passes))) {
      passes[0] = permuted(Method::kDirect, kLastAxis);
      // The kernel reads partial results only of sums, and those of short floats only going
      // backward.
      const bool may_come_last = sums_in_own_dtype(problem_) || problem_.writes_input_shape();
      may_come_last ? consider_orders(Vectorization::kRows, passes)
                    : consider_methods(Vectorization::kRows, passes);
    }
    passes[0] = along_rows;
    passes[0].method = Method::kTable;
    consider_orders(Vectorization::kRows, passes);
  }

 private:
  static Pass permuted(Method method, int first_axis) {
    return {
        .method = method, .first_axis = first_axis, .last_axis = kLastAxis, .permutes_lanes = true};
  }

  // Whether the order of its sums must depend on the windows alone.
  bool has_fixed_order() const {
    const Geometry& geometry = problem_.geometry;
    return algebra_.sums() &&
           greater(geometry.in_pixels(), geometry.out_pixels()) <= kSmallImagePixels;
  }

  bool suits_permuting() const {
    const AxisMap& map = maps_[kLastAxis];
    const Axis& axis = map.axis;
    const int64_t channels = problem_.geometry.inner;
    // In a window of only padding, a lane of an extremum would have no tap to repeat.
    const bool has_no_empty_window =
        axis.dilation <= axis.end() && axis.taps(0).count && axis.taps(axis.out - 1).count;
    return channels < layout_.lanes && !axis.is_identity() && axis.window <= kMaxDirectTaps &&
           greater(axis.size, axis.out) * channels < kSizeLimit &&
           permuted_pixels(map, channels, layout_.lanes) > 0 &&
           (has_no_empty_window || algebra_.sums() || map.is_backward);
  }

  bool suits_one_pass() const {
    double taps = 1;
    for (const AxisMap& map : maps_) taps *= double(map.max_taps());
    return pooled_.size() != 1 && taps <= std::min(kMaxDirectTaps, plain_run(problem_, 1));
  }

  // Where a pass is to go tap by tap, a table or a scan may do better.
  std::vector<Pass> with_methods(std::vector<Pass> passes, bool may_scan = true) const {
    for (Pass& pass : passes) {
      if (pass.method == Method::kDoubling || pass.permutes_lanes) continue;
      const AxisMap& map = maps_[pass.first_axis];
      const bool is_long =
          map.max_taps() > std::min(kMaxDirectTaps, plain_run(problem_, std::ssize(pooled_)));
      if (is_long || map.axis.adaptive || forcing_.uses(kTable, false))
        pass.method = Method::kTable;
      pass.slides = pass.method == Method::kDirect && map.period() == 1 &&
                    map.shift() == map.step && map.max_taps() >= kMinSlidingTaps &&
                    map.max_taps() <= kMaxSlidingTaps && !has_fixed_order() &&
                    forcing_.uses(kSliding, true);
      Pass scan = pass;
      scan.method = Method::kScan, scan.slides = false;
      const auto rank = [&](const Pass& way) {
        return forcing_.rank(techniques_of(way),
                             cycles_per_result(problem_, way, {&map, 1}, &pass == &passes[0]));
      };
      if (may_scan && rank(scan) < rank(pass)) pass = scan;
    }
    return passes;
  }

  // A pass can divide as it writes, by one number for all its lanes. The transpose of a sum must
  // divide first, unless the divisor is constant.
  void place_division(Vectorization vectorization, std::vector<Pass>& passes) const {
    const bool is_constant = problem_.divisor_rule == Divisor::kConstant;
    if (!algebra_.sums() || (is_constant && problem_.divisor == 1)) return;
    const bool needs_own_pass = !is_moderate(problem_.divisor);
    // A direct pass of one tap has less overhead, but needs whole vectors.
    const bool is_direct = is_constant && !needs_own_pass && vectorization != Vectorization::kRows;
    const Pass division{.method = is_direct ? Method::kDirect : Method::kDivide, .divides = true};
    const Geometry& geometry = problem_.geometry;
    if (problem_.writes_input_shape()) {
      const bool expands = geometry.in_pixels() > 2 * geometry.out_pixels();
      const bool is_permuted = passes.size() == 1 && passes[0].permutes_lanes;
      if (needs_own_pass || !is_constant || (expands && !is_permuted))
        return void(passes.insert(passes.begin(), division));
    } else if (needs_own_pass) {
      return passes.push_back(division);
    } else if (!is_constant) {
      const bool lanes_differ = vectorization == Vectorization::kRows &&
                                (passes.size() > 1 || passes[0].method == Method::kDoubling);
      const bool needs_many_boxes = passes.size() > 1 && has_adaptive_axis(problem_);
      if (lanes_differ || needs_many_boxes) return passes.push_back(division);
    }
    passes.back().divides = true;
  }

  bool screens_tiles(Vectorization vectorization, const std::vector<Pass>& passes) const {
    if (!algebra_.compares_only() || !is_float(problem_.dtype)) return false;
    double merges = 0, results = 1;  // per source
    for (const Pass& pass : passes) {
      double taps = 1;
      for (int a = pass.first_axis; a <= pass.last_axis; ++a) {
        results *= double(maps_[a].results()) / double(greater(1, maps_[a].sources()));
        taps *= double(maps_[a].max_taps());
      }
      // A narrow pass spends a whole vector on each pixel.
      const double waste = pass.is_narrow(vectorization)
                               ? double(layout_.lanes) / double(problem_.geometry.inner)
                               : 1;
      merges += results * (taps - 1) * waste;
    }
    // The search would wait for memory, during which the merges of wide floats cost nothing.
    const bool waits = size_of(problem_.dtype) >= 4 && vectorization == Vectorization::kChannels &&
                       outgrows_caches(problem_);
    return forcing_.uses(kScreening, merges >= kMinScreenedMerges && !waits);
  }

  // Of all axes at once and one at a time, whether the former takes fewer cycles for each pixel.
  bool is_faster_in_one_pass(const std::vector<Pass>& passes) const {
    double pixels = 1, separate = 0;
    for (const Pass& pass : passes) {
      const AxisMap& map = maps_[pass.first_axis];
      pixels *= double(map.results()) / double(greater(1, map.sources()));
      separate += pixels * cycles_per_result(problem_, pass, {&map, 1}, &pass == &passes[0]);
    }
    return pixels * cycles_per_result(problem_, {}, maps_, true) < separate;
  }

  PoolingPlan planned(Vectorization vectorization, std::vector<Pass> passes) const {
    const int run = plain_run(problem_, std::ssize(passes));
    place_division(vectorization, passes);
    const int64_t loaded_bytes = forcing_.tile_bytes ? forcing_.tile_bytes / 4
                                 : vectorization == Vectorization::kChannels ? kChunkBytes
                                                                             : kMaxLoadedBytes;
    const Schedule schedule{problem_,
                            layout_,
                            vectorization,
                            passes,
                            run,
                            screens_tiles(vectorization, passes),
                            loaded_bytes / size_of(problem_.dtype)};
    // Where a tile ends decides the order in which copies are folded.
    const TileRules rules{
        .lanes = vectorization == Vectorization::kPieces ? layout_.lanes : 1,
        .channel_unit = lesser(layout_.lanes, problem_.geometry.inner),
        .keeps_images_whole = folds(problem_) && has_fixed_order() && !forcing_.tile_bytes,
        .forced_bytes = forcing_.tile_bytes};
    const Tiling tiling(problem_, rules, cost_model(schedule));
    return {schedule, tiling, forcing_.uses(kPrefetching, needs_prefetching(schedule, tiling[0])),
            can_bypass(schedule) &&
                forcing_.uses(kBypassing, array_bytes(problem_).second > kBypassedBytes)};
  }

  // The last step must store the results in whole vectors, and nothing may read them back. A line
  // must not wait half written while others are begun.
  bool can_bypass(const Schedule& schedule) const {
    const int stored = layout_.lanes * size_of(problem_.dtype);
    if (problem_.store || problem_.activation != Activation::kNone || stored != vector_bytes_)
      return false;
    if (schedule.vectorization == Vectorization::kPieces) return stored == kCacheLine;
    const Pass& last = schedule.passes.back();
    const int64_t channels = problem_.geometry.inner;
    if (last.permutes_lanes)
      return permuted_pixels(maps_[kLastAxis], channels, layout_.lanes) * channels == layout_.lanes;
    const bool by_rows = schedule.vectorization == Vectorization::kRows;
    if ((by_rows && last.pools(kLastAxis)) || last.method == Method::kDivide) return false;
    const bool unrolls_along_lines =
        !last.slides && (by_rows || channels % (kUnroll * layout_.lanes) == 0);
    return stored == kCacheLine || (2 * stored == kCacheLine && unrolls_along_lines);
  }

  bool needs_prefetching(const Schedule& schedule, const Tile& tile) const {
    const bool has_channels = schedule.vectorization == Vectorization::kChannels;
    if (!outgrows_caches(problem_)) return false;
    // Other loads fetch for themselves, which is enough where they take most of a tile's time.
    if (const auto& load = problem_.load) {
      return has_prologue(problem_) ||
             (load->map == Map::kNone && !(has_channels && size_of(load->dtype) >= 4));
    }
    // A processor follows a few long rows better by itself, as long as the reading never pauses.
    // Narrower dtypes take too many instructions for that.
    const int64_t row = tile.source_shape()[3] * tile.channels.count * size_of(problem_.dtype);
    const bool reads_long_rows =
        has_channels && tile.channels.count == problem_.geometry.inner && row >= kFollowedRowBytes;
    const bool never_pauses =
        schedule.passes.size() == 1 && schedule.passes[0].method == Method::kDirect &&
        !schedule.screens_tiles && !problem_.store && size_of(problem_.dtype) >= 4;
    return !reads_long_rows || !never_pauses || problem_.writes_input_shape();
  }

  const Problem problem_;
  const Algebra algebra_;
  const Forcing forcing_;
  const int vector_bytes_;
  const LaneLayout layout_;
  const AxisMaps maps_;
  const bool can_permute_;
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

Dims Schedule::chunk_of(Dims sources) const {
  const Pass& first = passes[0];
  const bool can_stream =
      vectorization != Vectorization::kPieces && passes.size() > 1 && !first.divides;
  if (!can_stream || volume(sources) <= loaded_at_once) return sources;
  int64_t room = loaded_at_once / pitches_of(sources)[first.first_axis];
  for (int dim = first.first_axis; dim >= 0; room /= sources[dim--]) {
    sources[dim] = ceil_div(sources[dim], ceil_div(sources[dim], greater(1, room)));
  }
  return sources;
}

bool Schedule::writes_whole_lines(const Tile& tile) const {
  const Dims shape = tile.result_shape(), pitches = pitches_of(result_shape(problem));
  // Vectors start afresh with each step along the dimensions before this one.
  int dim = vectorization == Vectorization::kChannels ? kChannel : kChannel - 1;
  while (vectorization == Vectorization::kPieces && dim > 1 &&
         shape[dim] * pitches[dim] == pitches[dim - 1])
    --dim;
  const int64_t first = index_of(tile.corner(0, &Tile::Band::results), pitches);
  return (first | shape[dim] * pitches[dim] | pitches[dim - 1]) * size_of(problem.dtype) %
             kCacheLine ==
         0;
}

Techniques Schedule::techniques() const {
  Techniques used = vectorization == Vectorization::kPieces ? kPieces : Techniques{};
  for (const Pass& pass : passes) {
    used |= techniques_of(pass) | (pass.is_narrow(vectorization) ? kNarrow : Techniques{});
  }
  return used;
}

bool suits_gathered_gradient(const Problem& problem) {
  return !has_adaptive_axis(problem) && (gathers_at_once(problem) || gathers_by_axis(problem));
}

PoolingPlan plan_pooling(const Problem& call, Machine machine, const Forcing& forcing) {
  const Problem problem = normalized(call);
  const int lanes = lane_layout(problem, machine).lanes;
  const bool factors = !problem.algebra().scatters() && forcing.uses(kFactoring, true);
  const Problem split = factors ? factored(problem, lanes) : problem;
  std::optional<PoolingPlan> best;
  Planner(split, machine, forcing).improve(best);
  if (split != problem && !forcing.uses(kFactoring, problem.geometry.inner >= lanes)) {
    Planner(problem, machine, forcing).improve(best);
  }
  return *best;
}

std::string to_string(const Schedule& schedule) {
  std::string text;
  for (const Pass& pass : schedule.passes) {
    text += text.empty() ? "" : " + ";
    text += pass.transposes_rows ? "transposed " : pass.permutes_lanes ? "permuted " : "";
    text += pass.slides ? "sliding" : name_of(pass.last_axis < 0 ? Method::kDivide : pass.method);
    if (pass.first_axis == pass.last_axis) text += std::string(" ") + "DHW"[pass.first_axis];
  }
  return text + " over " + name_of(schedule.vectorization);
}

}  // namespace jaxpool::cpu
