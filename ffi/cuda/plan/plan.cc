// Chooses between the families of kernels.
#include <cmath>
#include <cstdlib>

#include "cuda/plan/planners.h"

namespace jaxpool::gpu {
namespace {

int64_t image_elements(const Geometry& geometry) {
  return greater(1, greater(geometry.in_pixels(), geometry.out_pixels()) * geometry.inner);
}

// Whether every position that a kernel forms along the axis fits 32 bits.
bool has_narrow_positions(const Axis& axis) {
  const int64_t farthest = axis.adaptive ? (axis.size + 1) * (axis.out + 1)
                                         : axis.size + axis.out * axis.stride + axis.extent() +
                                               axis.dilation + std::abs(axis.pad_low) +
                                               std::abs(axis.pad_high);
  return farthest <= kMaxElements;
}

// Kernels with 64-bit indices are the last resort, so they also take any divisor.
bool needs_wide_indices(const Problem& problem, const Card& card) {
  const double divisor = std::abs(problem.divisor);
  return image_elements(problem.geometry) > card.max_elements ||
         problem.geometry.in_pixels() == 0 || divisor >= kMaxModerateDivisor ||
         divisor <= 1 / kMaxModerateDivisor ||
         !std::ranges::all_of(problem.geometry.axes, has_narrow_positions);
}

// As many images as hold `max_elements`, and at least one.
int64_t images_within(const Geometry& geometry, int64_t max_elements) {
  const int64_t images = greater(1, max_elements / image_elements(geometry));
  if (images >= geometry.outer) return geometry.outer;
  return images > kAlignedImages ? images - images % kAlignedImages : images;
}

Plan plan_indexing(const Problem& problem, const Card& card, int64_t max_scratch_bytes) {
  const Geometry& geometry = problem.geometry;
  Plan plan{IndexingPlan{}, images_within(geometry, card.max_elements),
            needs_wide_indices(problem, card)};
  if (problem.has_offsets()) return plan;
  require(geometry.out_pixels() <= kSizeLimit, "the pooled axes must hold at most 2^31 indices");
  const int64_t claim_bytes = greater(1, geometry.in_pixels() * geometry.inner) * sizeof(uint32_t);
  require(claim_bytes <= max_scratch_bytes,
          "scratch must hold a word for each element of an image");
  plan.images_per_launch =
      lesser(images_within(geometry, lesser(card.max_elements, kMaxClaimElements)),
             max_scratch_bytes / claim_bytes);
  plan.scratch_bytes = plan.images_per_launch * claim_bytes;
  return plan;
}

// For windows that overlap so much that reading every tap would be slow.
std::optional<Plan> plan_scan(const Problem& problem, const Card& card, int64_t max_scratch_bytes) {
  const Geometry& geometry = problem.geometry;
  const double taps = double(geometry.out_pixels()) * double(geometry.offset_count());
  if (taps <= kMaxDirectReads * double(geometry.in_pixels() + geometry.out_pixels())) return {};

  double largest = double(geometry.inner);  // a bound on one image between two passes
  for (const Axis& axis : geometry.axes) largest *= double(greater(axis.size, axis.out));
  if (2 * largest > double(card.max_elements)) return {};  // threads may be twice the elements
  const int64_t max_elements = lesser(card.max_elements / 2, kMaxScanElements);
  const int64_t buffers = lesser(std::ranges::count(geometry.axes, false, &Axis::is_identity), 2);
  const int64_t image_bytes = int64_t(largest) * partial_bytes(problem, 1);
  const int64_t images =
      lesser(std::clamp<int64_t>(max_elements / int64_t(largest), 1, geometry.outer),
             max_scratch_bytes / (buffers * image_bytes));
  if (images == 0) return {};
  return Plan{ScanPlan{images * image_bytes}, images, false, buffers * images * image_bytes};
}

KernelPlan plan_backward(const Problem& problem, int64_t all_images, const Card& card) {
  const Geometry& geometry = problem.geometry;
  const Lanes lanes = choose_lanes(problem);
  if (!kTunedDTypes.contains(problem.dtype)) return DirectPlan{lanes};

  const int vector = full_lanes(problem.dtype);
  const int64_t image = image_elements(geometry);
  if (is_global(geometry) && (geometry.inner == 1 || lanes == Lanes::kOne) &&
      geometry.in_pixels() >= vector && geometry.outer * image % vector == 0 &&
      all_images * image % vector == 0 && is_aligned(problem.result, kVectorBytes)) {
    return GlobalPlan{};
  }
  const auto is_disjoint = [](const Axis& axis) {
    return is_plain(axis) && (axis.stride >= axis.window || axis.out == 1);
  };
  if (std::ranges::all_of(geometry.axes, is_disjoint)) return DisjointPlan{lanes};
  if (const auto plan = lanes == Lanes::kImages ? plan_two_by_two(problem, card) : std::nullopt) {
    return *plan;
  }
  return DirectPlan{lanes};
}

// Fills in a plan whose launches are already decided. `problem` is the first of them.
Plan with_block_reduce(Plan plan, const Problem& problem, const BlockReducePlan& kernel) {
  plan.kernel = kernel;
  plan.has_wide_indices |= !kTunedDTypes.contains(problem.dtype);
  if (kernel.splits() > 1) {
    plan.scratch_bytes = kernel.splits() * bytes_per_split(problem, kernel.lanes);
  }
  return plan;
}

Plan plan_forward(Plan plan, const Problem& problem, int64_t all_images, const Card& card,
                  int64_t max_scratch_bytes) {
  const bool is_tuned = kTunedDTypes.contains(problem.dtype);
  if (is_tuned && pools_whole_rows(problem.geometry) && is_aligned(problem.source, kVectorBytes) &&
      problem.geometry.axes[2].size % full_lanes(problem.dtype) == 0) {
    return with_block_reduce(plan, problem,
                             plan_block_reduce(problem, Lanes::kRow, card, max_scratch_bytes));
  }
  const Lanes lanes = choose_lanes(problem);
  const bool can_copy = lanes == Lanes::kImages && all_images == problem.geometry.outer &&
                        is_aligned(problem.source, kVectorBytes);
  const auto copied = can_copy ? plan_whole_images(problem, card) : std::nullopt;
  const auto shared =
      plan_block_reduce(problem, is_tuned ? lanes : Lanes::kOne, card, max_scratch_bytes);
  if (shared.group_threads() >= (is_tuned ? kMinGroupThreads : kMinUntunedGroupThreads) &&
      !(copied && pools_whole_rows(problem.geometry))) {
    return with_block_reduce(plan, problem, shared);
  }
  plan.kernel = copied ? KernelPlan{*copied} : DirectPlan{lanes};
  return plan;
}

Plan plan_pooling(const Problem& whole, const Card& card, int64_t max_scratch_bytes) {
  Plan plan{DirectPlan{Lanes::kOne}, whole.geometry.outer, needs_wide_indices(whole, card)};
  if (plan.has_wide_indices) {
    if (whole.writes_input_shape()) return plan;
    return with_block_reduce(plan, whole,
                             plan_block_reduce(whole, Lanes::kOne, card, max_scratch_bytes));
  }

  plan.images_per_launch = images_within(whole.geometry, card.max_elements);
  const Problem problem = part_of(whole, 0, plan.images_per_launch);
  const auto with = [&](KernelPlan kernel) { return Plan{kernel, plan.images_per_launch}; };
  if (const auto strips = plan_strips(problem, card)) return with(*strips);

  if (choose_lanes(problem) == Lanes::kOne) {
    if (const auto slices = plan_slices(part_of(problem, 0, 1), card)) return Plan{*slices, 1};
  }

  const auto scan = plan_scan(whole, card, max_scratch_bytes);
  const double max_steps = scan ? kMaxTileSteps : INFINITY;
  if (problem.algebra().scatters()) {
    if (const auto tiles = plan_separable_scatter(problem, card, max_steps)) return with(*tiles);
  } else {
    if (const auto tiles = plan_separable(problem, card, max_steps)) return with(*tiles);
  }
  if (scan) return *scan;
  if (problem.writes_input_shape()) return with(plan_backward(problem, whole.geometry.outer, card));
  return plan_forward(plan, problem, whole.geometry.outer, card, max_scratch_bytes);
}

}  // namespace

bool is_aligned(const Problem& problem, int lanes) {
  const int bytes = lanes * size_of(problem.dtype), offset_bytes = size_of(problem.offset_dtype);
  return is_aligned(problem.source, bytes) && is_aligned(problem.result, bytes) &&
         is_aligned(problem.offsets, lanes * offset_bytes);
}

Lanes choose_lanes(const Problem& problem) {
  const int lanes = full_lanes(problem.dtype);
  if (size_of(problem.offset_dtype) > max_offset_bytes(lanes)) return Lanes::kOne;
  if (problem.geometry.inner % lanes == 0 && is_aligned(problem, lanes)) return Lanes::kChannels;
  const bool fills_half = 2 * problem.geometry.outer >= lanes;
  return kTunedDTypes.contains(problem.dtype) && fills_half ? Lanes::kImages : Lanes::kOne;
}

int partial_bytes(const Problem& problem, int lanes) {
  const int wide = greater(sizeof(float), size_of(problem.dtype));
  switch (problem.algebra().merge) {
    case Merge::kCompare:
      return 2 * (lanes > 1 ? kVectorBytes : wide);
    case Merge::kAdd:
      return lanes * wide * (problem.algebra().follows_offsets() ? 2 : 1);
    case Merge::kMove:
      break;
  }
  throw std::logic_error("the operation merges nothing");
}

Plan make_plan(const Problem& problem, const Card& card, int64_t max_scratch_bytes) {
  if (problem.result_elements() == 0) return {};
  switch (problem.algebra().merge) {
    case Merge::kCompare:
    case Merge::kAdd:
      return plan_pooling(problem, card, max_scratch_bytes);
    case Merge::kMove:
      return plan_indexing(problem, card, max_scratch_bytes);
  }
  throw std::logic_error("there is no such operation");
}

}  // namespace jaxpool::gpu
