#include "cuda/plan/planners.h"

namespace jaxpool::gpu {
namespace {

bool fits(const StripShape& shape, const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  const auto& [depth, height, width] = geometry.axes;
  // With a size of at least the window, the window is also the base of an offset.
  const auto matches = [&](const Axis& axis) {
    return axis.window == shape.window && axis.stride == shape.stride && axis.size >= shape.window;
  };
  if (!shape.exists_for(problem.dtype) || !matches(width)) return false;
  if (shape.rank == 1 ? !has_one_axis(geometry) : !matches(height)) return false;
  if (shape.rank == 3 ? depth.window > kMaxStripDepth : !depth.is_identity()) return false;

  const int lanes = lane_count(shape.lanes, problem.dtype);
  if (!is_aligned(problem, lanes)) return false;
  if (!shape.is_along_row()) return geometry.inner % lanes == 0;
  return geometry.inner == 1 && width.pad_low == shape.pad && width.size % lanes == 0 &&
         width.out * shape.stride <= width.size;
}

}  // namespace

std::optional<StripPlan> plan_strips(const Problem& problem, const Card& card) {
  const Geometry& geometry = problem.geometry;
  const Axis& width = geometry.axes[2];
  // Kernels form the index of a few rows past the end, though they never use it.
  constexpr int kRowsPastTheEnd = 16;
  const int64_t longest_row = greater(width.size, width.out) * geometry.inner;
  if (!std::ranges::all_of(geometry.axes, is_plain) ||
      longest_row > kMaxElements / kRowsPastTheEnd) {
    return {};
  }
  const StripShape* shape = std::ranges::find_if(
      kStripShapes, [&](const StripShape& shape) { return fits(shape, problem); });
  if (shape == std::end(kStripShapes)) return {};

  const StripCounts counts(problem, *shape);
  const bool overlaps = shape->height() > shape->row_stride();
  const int step = shape->rows_in_flight(problem.dtype);
  const int64_t longest =
      std::clamp<int64_t>(counts.threads(1) / card.threads(), kMinStripRows,
                          overlaps ? kMaxOverlappingStripRows : kMaxDisjointStripRows * step);
  const int length = ceil_div(counts.rows, ceil_div(counts.rows, longest) * step) * step;
  if (counts.threads(length) > kMaxElements) return {};
  return StripPlan{int(shape - kStripShapes), length};
}

}  // namespace jaxpool::gpu
