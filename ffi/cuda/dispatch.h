// The way in to the kernels. It only declares them, so that each type can compile on its own.
#pragma once

#include "common/regions.h"
#include "cuda/kernels/portable.h"
#include "cuda/plan/shapes.h"

namespace jaxpool::gpu {

struct F64;
struct F32;
struct BF16;
struct F16;
struct F8E4M3FN;
struct F8E5M2;
struct I8;
struct U8;
struct I32;
struct Indexing;  // stands for the ops that only move elements, of any type

// Defined in kernels/launch.h.
template <class T, class Device>
void launch_as(Device& device, const Problem& problem, const KernelPlan& plan,
               const Launch& context);

// Queues the plan's kernels on the device, and waits for nothing. `scratch` holds the plan's
// `scratch_bytes`, and starts at a whole vector.
template <class Device>
void run(Device& device, const Problem& problem, const Plan& plan, void* scratch) {
  if (problem.result_elements() == 0) return;
  constexpr void (*kByDType[])(Device&, const Problem&, const KernelPlan&, const Launch&) = {
      launch_as<F64>,    launch_as<F32>, launch_as<BF16>, launch_as<F16>, launch_as<F8E4M3FN>,
      launch_as<F8E5M2>, launch_as<I8>,  launch_as<U8>,   launch_as<I32>};
  require(size_t(problem.dtype) < std::size(kByDType), "no CUDA kernel takes this dtype");
  const auto launch = std::holds_alternative<IndexingPlan>(plan.kernel)
                          ? launch_as<Indexing, Device>
                          : kByDType[int(problem.dtype)];
  const Launch context{plan.has_wide_indices, plan.scratch_bytes > 0 ? scratch : nullptr};
  const int64_t images = problem.geometry.outer;
  for (int64_t first = 0; first < images; first += plan.images_per_launch) {
    const Problem part = part_of(problem, first, lesser(plan.images_per_launch, images - first));
    launch(device, part, plan.kernel, context);
  }
}

// Defined in kernels/regions.h.
template <class T, class Device>
void launch_regions_as(Device& device, const RegionProblem& problem);

template <class Device>
void run(Device& device, const RegionProblem& problem) {
  if (problem.result_elements() == 0) return;
  constexpr void (*kFloats[])(Device&, const RegionProblem&) = {
      launch_regions_as<F64>, launch_regions_as<F32>,      launch_regions_as<BF16>,
      launch_regions_as<F16>, launch_regions_as<F8E4M3FN>, launch_regions_as<F8E5M2>};
  is_float(problem.dtype) ? kFloats[int(problem.dtype)](device, problem)
                          : launch_regions_as<I32>(device, problem);
}

}  // namespace jaxpool::gpu
