// Chooses the kernels for a problem. Plain C++ over a Device: see cuda/kernels/portable.h.
#pragma once

#include "cuda/kernels/direct.h"
#include "cuda/kernels/indexing.h"
#include "cuda/kernels/separable.h"
#include "cuda/kernels/strip.h"
#include "cuda/kernels/team.h"
#include "cuda/run.h"

namespace jaxpool::gpu {

inline int64_t image_elements(const Geometry& geometry) {
  return greater(geometry.in_pixels(), geometry.out_pixels()) * geometry.inner;
}

// Whether 32-bit kernels can take the problem, if need be a few images at a time.
inline bool is_narrow(const Problem& problem, int64_t most_elements) {
  return image_elements(problem.geometry) <= most_elements && problem.geometry.in_pixels() > 0 &&
         is_moderate(problem.divisor) &&
         std::ranges::all_of(problem.geometry.axes, Ruler<int>::fits);
}

// Calls `use` on parts of at most `most_elements`, or of one image.
template <class Use>
void for_each_part(const Problem& problem, int64_t most_elements, Use use) {
  const Geometry& geometry = problem.geometry;
  int64_t step = greater(1, most_elements / image_elements(geometry));
  if (step > 16) step -= step % 16;  // keeps every part as aligned as the first
  const int64_t x_bytes = geometry.in_pixels() * geometry.inner * size_of(problem.dtype);
  const int64_t y_elements = geometry.out_pixels() * geometry.inner;
  const int64_t y_bytes = y_elements * size_of(problem.dtype);
  const auto advanced = [](const void* data, int64_t bytes) {
    return data ? const_cast<char*>(static_cast<const char*>(data)) + bytes : nullptr;
  };
  for (int64_t first = 0; first < geometry.outer; first += step) {
    Problem part = problem;
    part.geometry.outer = lesser(step, geometry.outer - first);
    part.source =
        advanced(problem.source, first * (problem.writes_input_shape() ? y_bytes : x_bytes));
    part.result =
        advanced(problem.result, first * (problem.writes_input_shape() ? x_bytes : y_bytes));
    part.offsets = advanced(problem.offsets, first * y_elements * size_of(problem.offset_dtype));
    use(part);
  }
}

template <Op op, class T, class Device>
void launch_wide(Device& device, const Problem& problem) {
  if constexpr (is_backward(op)) {
    launch_direct<op, T, 1, int64_t>(device, problem);
  } else {
    launch_team<op, T, 1, 1, int64_t>(device, problem, plan_team(problem.geometry, 1));
  }
}

template <Op op, class T, class Device>
void launch_narrow(Device& device, const Problem& problem) {
  if (try_separable<op, T>(device, problem)) return;
  if constexpr (Tuned<T>) {
    if (try_strips<op, T>(device, problem) || try_team<op, T>(device, problem)) return;
  } else if (!is_backward(op) && plan_team(problem.geometry, 1).members() >= 16) {
    return launch_wide<op, T>(device, problem);
  }
  has_channel_vectors(problem, kFullLanes<T>)
      ? launch_direct<op, T, kFullLanes<T>, int>(device, problem)
      : launch_direct<op, T, 1, int>(device, problem);
}

template <Op op, class T, class Device>
void run_pooling(Device& device, const Problem& problem) {
  if (!is_narrow(problem, device.most_elements)) return launch_wide<op, T>(device, problem);
  for_each_part(problem, device.most_elements,
                [&](const Problem& part) { launch_narrow<op, T>(device, part); });
}

template <Op op, class Bits, class Device>
void run_indexing(Device& device, const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  int64_t most_elements = device.most_elements;
  uint32_t* claims = nullptr;
  if (op == Op::kUnpool || op == Op::kPick) {
    // Small parts bound the scratch space, and most of it stays in the L2 cache between kernels.
    most_elements = greater(lesser(most_elements, 1 << 23), image_elements(geometry));
    const int64_t words = lesser(most_elements, geometry.in_elements());
    claims = static_cast<uint32_t*>(device.scratch(greater(1, words) * sizeof *claims));
  }
  for_each_part(problem, most_elements, [&](const Problem& part) {
    is_narrow(part, device.most_elements)
        ? launch_indexing<op, Bits, int>(device, part, claims)
        : launch_indexing<op, Bits, int64_t>(device, part, claims);
  });
}

template <Op op, class Device>
void run_indexing_by_size(Device& device, const Problem& problem) {
  visit_bits(size_of(problem.dtype),
             [&]<class Bits>(Bits) { run_indexing<op, Bits>(device, problem); });
}

// `describe` has refused every pair of op and type that is missing here.
template <class T, class Device>
void run_as(Device& device, const Problem& problem) {
  const Op op = problem.op;
  if constexpr (std::is_same_v<T, Indexing>) {
    if (op == Op::kLocate) run_indexing<Op::kLocate, uint32_t>(device, problem);
    if (op == Op::kGather) run_indexing_by_size<Op::kGather>(device, problem);
    if (op == Op::kUnpool) run_indexing_by_size<Op::kUnpool>(device, problem);
    if (op == Op::kPick) run_indexing_by_size<Op::kPick>(device, problem);
  } else {
    if (op <= Op::kExtremumOffsets) run_pooling<Op::kExtremum, T>(device, problem);
    if constexpr (sizeof(typename T::Bits) > 1 || Floating<T>) {
      if (op == Op::kSum) run_pooling<Op::kSum, T>(device, problem);
    }
    if constexpr (Floating<T>) {
      if (op == Op::kScatter) run_pooling<Op::kScatter, T>(device, problem);
      if (op == Op::kSpread) run_pooling<Op::kSpread, T>(device, problem);
    }
  }
}

}  // namespace jaxpool::gpu
