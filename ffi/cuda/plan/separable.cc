// Chooses tiles: of those that fit in shared memory, the one that takes the fewest steps.
#include <bit>
#include <cmath>

#include "cuda/plan/planners.h"

namespace jaxpool::gpu {
namespace {

bool is_separable(const Geometry& geometry) {
  const auto& [depth, height, width] = geometry.axes;
  const auto slides = [](const Axis& axis) {
    return is_plain(axis) && axis.stride == 1 &&
           std::min({axis.window, axis.size, axis.out}) >= kRun;
  };
  return depth.is_identity() && slides(width) && (slides(height) || height.is_identity()) &&
         (height.window + kRun) * (width.window + kRun) <= UINT16_MAX;
}

// The least multiple of `unit` that cuts `size` into as few parts as `limit` does.
int even_part(int64_t size, int64_t limit, int unit = 1) {
  return int(ceil_div(ceil_div(size, ceil_div(size, limit)), unit) * unit);
}

int64_t shared_budget(const Card& card) {
  const auto blocks =
      int(std::ceil(kTileOccupancy * card.threads_per_multiprocessor / kBlockThreads));
  return lesser(card.max_shared_bytes,
                card.shared_bytes_per_multiprocessor / blocks - kReservedSharedBytes);
}

// Enough threads for `items`, and to earn the block's shared memory. A power of two, so that blocks
// pack a multiprocessor's registers.
int threads_for(int64_t items, int64_t shared_bytes, const Card& card) {
  const int64_t earning = ceil_div(kBlockThreads * (shared_bytes + kReservedSharedBytes),
                                   shared_budget(card) + kReservedSharedBytes);
  return int(std::bit_ceil(std::clamp<uint64_t>(greater(items, earning), kWarp, kBlockThreads)));
}

double size_penalty(int64_t shared_bytes, const Card& card) {
  return 1 + kLargeTilePenalty * double(shared_bytes) / double(shared_budget(card));
}

// The result of a kernel in packs, and the search for its best tile.
struct Extent {
  int64_t planes, rows, columns, packs;
  int pack_bytes;  // that are contiguous in memory

  // The steps of one access to global memory. A run of contiguous bytes wastes a sector at its
  // ends.
  double access_steps(const TileSize& tile) const {
    const int64_t pixels =
        tile.packs < packs ? 1 : tile.columns * (tile.columns < columns ? 1 : tile.rows);
    return kGlobalAccessSteps * (1 + kSectorBytes / double(pixels * tile.packs * pack_bytes));
  }

  // The most packs that a tile can have if every multiprocessor is to get one.
  int64_t fair_share(const Card& card) const {
    return greater(kBlockThreads, planes * rows * columns * packs / card.multiprocessors);
  }

  // grow(columns, packs) completes a tile, if it can; steps_of(tile) is the work of its block.
  template <class Grow, class StepsOf>
  std::optional<TileSize> best_tile(int column_unit, double max_steps, Grow grow,
                                    StepsOf steps_of) const {
    std::optional<TileSize> best;
    for (int max_packs = 1; max_packs <= kWarp && max_packs < 2 * packs; max_packs *= 2) {
      for (const int max_columns : kTileColumns) {
        const std::optional<TileSize> tile =
            grow(even_part(columns, max_columns, column_unit), even_part(packs, max_packs));
        if (!tile) break;
        const int64_t blocks = ceil_div(planes, tile->planes) * ceil_div(rows, tile->rows) *
                               ceil_div(columns, tile->columns) * ceil_div(packs, tile->packs);
        const double steps = blocks * steps_of(*tile) / double(planes * rows * columns * packs);
        if (steps <= max_steps) {
          best = tile;
          max_steps = steps;
        }
        if (max_columns >= columns) break;
      }
    }
    return best;
  }
};

std::optional<SeparablePlan> plan_with_lanes(const Problem& problem, Lanes lanes, const Card& card,
                                             double max_steps) {
  const PlaneShape forward(in_packs(problem.geometry, lanes, problem.dtype));
  const PlaneShape view = problem.writes_input_shape() ? forward.transposed() : forward;
  const Axis &height = view.height, &width = view.width;
  const int count = lane_count(lanes, problem.dtype), value_bytes = count * size_of(problem.dtype);
  const bool drops_offsets =
      problem.algebra().compares_only() && kTunedDTypes.contains(problem.dtype);
  const int held_bytes = partial_bytes(problem, count) / (drops_offsets ? 2 : 1);
  const Extent extent{view.count, height.out, width.out, view.inner,
                      lanes == Lanes::kChannels ? kVectorBytes : size_of(problem.dtype)};

  const auto held_rows = [&](int rows) { return with_halo(rows, height, height.size); };
  const auto input_columns = [&](int columns) { return with_halo(columns, width, width.size) | 1; };
  const auto row_bytes = [&](int columns, int packs) {
    return (input_columns(columns) * value_bytes + (columns | 1) * held_bytes) * packs;
  };
  const auto grow = [&](int columns, int packs) -> std::optional<TileSize> {
    const int unit = height.window > 1 ? kRun : 1;
    const int64_t weight_bytes = (input_columns(columns) + kVectorBytes) * sizeof(double);
    const int64_t room = (shared_budget(card) - weight_bytes) / row_bytes(columns, packs);
    const int64_t fitting = room >= height.size ? height.out + unit : room - height.window + 1;
    if (fitting < unit) return {};
    const int64_t fair = greater(extent.fair_share(card) / (columns * packs), height.window + unit);
    const int rows = even_part(height.out, lesser(fitting, fair) / unit * unit, unit);
    return TileSize{1, rows, columns, packs};
  };
  const auto steps_of = [&](const TileSize& tile) {
    const auto merges = [](const Axis& axis) {
      return axis.window > 1 ? 2 + axis.window / double{kRun} : 1;
    };
    const double access = extent.access_steps(tile);
    const double across = input_columns(tile.columns) * access + tile.columns * merges(width);
    const double down = tile.columns * (merges(height) + access);
    const int64_t bytes = held_rows(tile.rows) * row_bytes(tile.columns, tile.packs);
    return (held_rows(tile.rows) * across + tile.rows * down) * tile.packs *
           size_penalty(bytes, card);
  };

  const auto tile = extent.best_tile(kRun, max_steps, grow, steps_of);
  if (!tile) return {};
  const int64_t rows = held_rows(tile->rows);
  return SeparablePlan{lanes, *tile,
                       threads_for(rows * tile->columns / kRun * tile->packs,
                                   rows * row_bytes(tile->columns, tile->packs), card)};
}

// The length of the segments that `lines` are cut into, to give a block's threads one each. Each
// segment reads a halo, so it is kept to at least half a window.
int segment_length(int length, int64_t lines, const Axis& axis) {
  const int64_t segments = lesser(kBlockThreads / lines, length / greater(kRun, axis.window / 2));
  return int(ceil_div(length, greater(1, segments)));
}

}  // namespace

std::optional<SeparablePlan> plan_separable(const Problem& problem, const Card& card,
                                            double max_steps) {
  if (!is_separable(problem.geometry)) return {};
  if (kTunedDTypes.contains(problem.dtype)) {
    const auto plan = plan_with_lanes(problem, choose_lanes(problem), card, kMaxTileSteps);
    if (plan) return plan;
  }
  return plan_with_lanes(problem, Lanes::kOne, card, max_steps);
}

std::optional<SlicesPlan> plan_slices(const Problem& problem, const Card& card) {
  const Geometry& geometry = problem.geometry;
  const Axis& height = geometry.axes[1];
  if (problem.writes_input_shape() || !is_separable(geometry) ||
      !kTunedDTypes.contains(problem.dtype) || size_of(problem.offset_dtype) > 2 ||
      height.is_identity() || height.out < kMinSlicedWindows * height.window ||
      geometry.out_elements() < kMinSlicedSteps * card.threads()) {
    return {};
  }
  const Slices slices(problem);
  const auto top = plan_with_lanes(slices.top, Lanes::kOne, card, INFINITY);
  const auto middle = plan_with_lanes(slices.middle, Lanes::kImages, card, kMaxTileSteps);
  const auto bottom = plan_with_lanes(slices.bottom, Lanes::kOne, card, INFINITY);
  if (!top || !middle || !bottom) return {};
  return SlicesPlan{*top, *middle, *bottom};
}

std::optional<SeparableScatterPlan> plan_separable_scatter(const Problem& problem, const Card& card,
                                                           double max_steps) {
  if (!is_separable(problem.geometry)) return {};
  const PlaneShape view(problem.geometry);
  const Axis &height = view.height, &width = view.width;
  const Extent extent{view.count, height.size, width.size, view.inner, size_of(problem.dtype)};

  const auto held_columns = [&](int columns) { return with_halo(columns, width, width.out); };
  const auto row_bytes = [&](int columns, int packs) {
    return ((held_columns(columns) | 1) * partial_bytes(problem, 1) +
            (columns | 1) * size_of(problem.dtype)) *
           packs;
  };
  const auto grow = [&](int columns, int packs) -> std::optional<TileSize> {
    const int64_t fair = greater(extent.fair_share(card) / (columns * packs), height.window);
    const int64_t room =
        lesser(fair, (shared_budget(card) - kVectorBytes) / row_bytes(columns, packs));
    if (room < 1) return {};
    const int rows = even_part(height.size, room);
    const int64_t planes = lesser(room / rows, kBlockThreads / (held_columns(columns) * packs));
    return TileSize{even_part(view.count, greater(1, planes)), rows, columns, packs};
  };
  const auto complete = [&](const TileSize& tile) {
    const int64_t columns = tile.planes * held_columns(tile.columns) * tile.packs;
    const int64_t rows = tile.planes * tile.rows * tile.packs;
    const int segment_rows = segment_length(tile.rows, columns, height);
    return SeparableScatterPlan{
        tile, segment_rows, segment_length(tile.columns, rows, width),
        threads_for(columns * ceil_div(tile.rows, segment_rows),
                    tile.planes * tile.rows * row_bytes(tile.columns, tile.packs), card),
        problem.dtype == DType::kF32 && height.window + width.window > kMaxPlainScatterTerms};
  };
  const auto steps_of = [&](const TileSize& tile) {
    const SeparableScatterPlan plan = complete(tile);
    const auto visits = [](int length, int segment, const Axis& axis) {
      return double(ceil_div(length, segment) * with_halo(segment, axis, axis.out));
    };
    const double access = extent.access_steps(tile);
    const double down = held_columns(tile.columns) * visits(tile.rows, plan.segment_rows, height);
    const double across = tile.rows * visits(tile.columns, plan.segment_columns, width);
    const double steps = down * access + across + tile.rows * tile.columns * access;
    const int64_t bytes = tile.planes * tile.rows * row_bytes(tile.columns, tile.packs);
    return steps * tile.planes * tile.packs * size_penalty(bytes, card);
  };

  const auto tile = extent.best_tile(1, max_steps, grow, steps_of);
  if (!tile) return {};
  return complete(*tile);
}

}  // namespace jaxpool::gpu
