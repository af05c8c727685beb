#include "cuda/plan/planners.h"

namespace jaxpool::gpu {

int64_t bytes_per_split(const Problem& problem, Lanes lanes) {
  const int count = lanes == Lanes::kRow ? 1 : lane_count(lanes, problem.dtype);
  const int64_t packs = in_packs(problem.geometry, lanes, problem.dtype).out_elements();
  return packs * count * partial_bytes(problem, 1);
}

BlockReducePlan plan_block_reduce(const Problem& problem, Lanes lanes, const Card& card,
                                  int64_t max_scratch_bytes) {
  const int vector = full_lanes(problem.dtype);
  const bool has_vectors = lanes == Lanes::kChannels || lanes == Lanes::kRow;
  const Geometry geometry =
      lanes == Lanes::kRow
          ? in_packs(rows_as_vectors(problem.geometry, vector), Lanes::kChannels, problem.dtype)
          : in_packs(problem.geometry, lanes, problem.dtype);
  const Axis &height = geometry.axes[1], &width = geometry.axes[2];
  const int64_t windows = geometry.out_elements(), taps = geometry.offset_count();

  BlockReducePlan plan{lanes, int(lesser(geometry.inner, has_vectors ? kMaxGroupVectors : kWarp))};
  const auto is_idle = [&] {
    return windows < card.threads() / plan.group_threads() / plan.splits();
  };
  const auto can_double_columns = [&] {
    return 2 * plan.columns * plan.column_splits <= width.radix();
  };
  const auto can_double_rows = [&] { return 2 * plan.rows * plan.row_splits <= height.radix(); };

  // Groups grow until the card is full, and until a warp reads contiguous memory.
  while (2 * plan.group_threads() * plan.packs <= kMaxBlockThreads &&
         2 * plan.group_threads() * kMinTapsPerThread <= taps) {
    const int contiguous = plan.packs * plan.columns * (has_vectors ? vector : 1);
    const bool is_scattered = width.size >= kScatteredStride * width.out && contiguous < kWarp;
    if ((is_idle() || is_scattered) && can_double_columns()) {
      plan.columns *= 2;
    } else if (is_idle() && can_double_rows()) {
      plan.rows *= 2;
    } else {
      break;
    }
  }

  // A second launch pays only if the first would leave whole multiprocessors without a block.
  const int64_t blocks = ceil_div(windows, plan.packs);
  if (blocks >= card.multiprocessors) return plan;
  const int64_t max_splits =
      lesser(kMaxSplits, max_scratch_bytes / bytes_per_split(problem, lanes));
  while (is_idle() && 2 * plan.splits() <= max_splits &&
         2 * plan.splits() * plan.group_threads() * kMinTapsPerSplitThread <= taps) {
    if (can_double_rows()) {
      plan.row_splits *= 2;
    } else if (can_double_columns()) {
      plan.column_splits *= 2;
    } else {
      break;
    }
  }
  return plan;
}

}  // namespace jaxpool::gpu
