// Cuts a call of norms into tiles. Each is a plain sum in float64, from one slab into another.
#pragma once

#include <optional>
#include <string>

#include "common/norms.h"
#include "cpu/plan/tiling.h"

namespace jaxpool::cpu {

TileCosts norm_tile_costs(const TileShape& tile);

struct NormPlan {
  explicit NormPlan(const NormProblem& problem, const CostModel& model = norm_tile_costs);

  // With null pointers. There is none if no window of the tile can hold an element of it.
  std::optional<Problem> plain_problem(const Tile& tile) const;

  Problem whole;
  Tiling tiling;
  int64_t max_threads;
};

std::string to_string(const NormPlan& plan, Machine machine);

}  // namespace jaxpool::cpu
