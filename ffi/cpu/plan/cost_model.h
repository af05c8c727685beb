// Estimates what a schedule spends on a tile. It need only rank schedules and sizes, so it counts
// vectors and taps, at the prices of tuning.h.
#pragma once

#include "cpu/plan/pooling_plan.h"

namespace jaxpool::cpu {

// For one vector of results of a pass over these axes.
double cycles_per_result(const Problem& problem, const Pass& pass, std::span<const AxisMap> maps,
                         bool reads_elements);

// It refers to the schedule, which must outlive it.
CostModel cost_model(const Schedule& schedule);

}  // namespace jaxpool::cpu
