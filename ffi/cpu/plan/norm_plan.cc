#include "cpu/plan/norm_plan.h"

#include "cpu/plan/plan.h"

namespace jaxpool::cpu {

TileCosts norm_tile_costs(const TileShape& tile) {
  const double elements = double(volume(tile.sources) + volume(tile.results));
  return {elements * kNormCycles + kNormTileCycles, elements * sizeof(double)};
}

NormPlan::NormPlan(const NormProblem& problem, const CostModel& model)
    : whole(problem.plain),
      tiling(whole, {.channel_unit = kScatterChannels}, model),
      max_threads(affordable_threads(whole, tiling.scratch_bytes())) {}

std::optional<Problem> NormPlan::plain_problem(const Tile& tile) const {
  Geometry geometry = whole.geometry;
  geometry.outer = tile.pieces.count, geometry.inner = tile.channels.count;
  for (int a = 0; a < kMaxAxes; ++a) {
    Run elements = tile.bands[a].sources, windows = tile.bands[a].results;
    if (whole.writes_input_shape()) std::swap(elements, windows);
    Axis& axis = geometry.axes[a];
    if (elements.count == 0 || windows.count == 0 || elements.first >= axis.end()) return {};
    const int64_t stop = elements.first + elements.count;
    const int64_t reach = axis.start(windows.first + windows.count - 1) + axis.extent();
    axis.pad_high = (axis.end() < stop ? lesser(reach, axis.end()) : reach) - stop;
    axis.pad_low = elements.first - axis.start(windows.first);
    axis.size = elements.count, axis.out = windows.count;
  }
  return Problem{.op = whole.op, .geometry = simplify(geometry), .dtype = DType::kF64};
}

std::string to_string(const NormPlan& norms, Machine machine) {
  const int64_t tiles = norms.tiling.count();
  const std::string text = "powers in " + std::to_string(tiles) + (tiles == 1 ? " tile" : " tiles");
  const std::optional<Problem> sum = norms.plain_problem(norms.tiling[0]);
  if (!sum) return text;
  return text + (tiles == 1 ? ": " : ", each: ") +
         to_string(plan(*sum, narrowed_to_channels(*sum, machine)), *sum);
}

}  // namespace jaxpool::cpu
