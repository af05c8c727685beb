// A planner for each family of kernels. Each returns nothing if its kernels do not suit the
// problem.
#pragma once

#include <optional>

#include "cuda/plan/shapes.h"

namespace jaxpool::gpu {

// Whether every buffer can be accessed `lanes` elements at a time from its start.
bool is_aligned(const Problem& problem, int lanes);

// The widest lanes that kernels for any geometry can use.
Lanes choose_lanes(const Problem& problem);

// The size of a reducer's Partial (see kernels/reducers.h) with an offset for each lane.
int partial_bytes(const Problem& problem, int lanes);

std::optional<StripPlan> plan_strips(const Problem& problem, const Card& card);

// These refuse a tile that takes more than `max_steps` merges for each result.
std::optional<SeparablePlan> plan_separable(const Problem& problem, const Card& card,
                                            double max_steps);
std::optional<SeparableScatterPlan> plan_separable_scatter(const Problem& problem, const Card& card,
                                                           double max_steps);

// For a launch of one image.
std::optional<SlicesPlan> plan_slices(const Problem& problem, const Card& card);

// For problems that would otherwise take a direct kernel with Lanes::kImages.
std::optional<WholeImagesPlan> plan_whole_images(const Problem& problem, const Card& card);
std::optional<TwoByTwoPlan> plan_two_by_two(const Problem& problem, const Card& card);

BlockReducePlan plan_block_reduce(const Problem& problem, Lanes lanes, const Card& card,
                                  int64_t max_scratch_bytes);

// The scratch that a block reduction takes for each of the blocks that split a window.
int64_t bytes_per_split(const Problem& problem, Lanes lanes);

}  // namespace jaxpool::gpu
