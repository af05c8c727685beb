// From an op and a plan at run time to a kernel at compile time. Each family of kernels has an
// overload of `launch` for its plan. An op that reaches no kernel is an error.
#pragma once

#include "cuda/dispatch.h"
#include "cuda/kernels/block_reduce.h"
#include "cuda/kernels/direct.h"
#include "cuda/kernels/disjoint.h"
#include "cuda/kernels/indexing.h"
#include "cuda/kernels/many_images.h"
#include "cuda/kernels/regions.h"
#include "cuda/kernels/scan.h"
#include "cuda/kernels/separable.h"
#include "cuda/kernels/separable_scatter.h"
#include "cuda/kernels/strip.h"

namespace jaxpool::gpu {

template <Op op, class T, class Device>
void launch_pooling(Device& device, const Problem& problem, const KernelPlan& plan,
                    const Launch& context) {
  static_assert(kIsBackward<op> ? kScatters<op> || kSpreads<op>
                                : algebra(op).compares() || algebra(op).sums());
  if constexpr (!std::is_same_v<T, Indexing>) {
    if constexpr (operation(op).dtypes.contains(T::kDType)) {
      const auto use = [&]<class Kernel>(const Kernel& kernel) {
        if constexpr (std::is_same_v<Kernel, IndexingPlan>) {
          no_kernel();
        } else {
          launch<op, T>(device, problem, kernel, context);
        }
      };
      return std::visit(use, plan);
    }
  }
  no_kernel();
}

template <Op op, class T, class Device>
void launch_moves(Device& device, const Problem& problem, const Launch& context) {
  if constexpr (std::is_same_v<T, Indexing>) {
    const auto use = [&]<class Bits>(Bits) {
      context.has_wide_indices
          ? launch_indexing<op, Bits, int64_t>(device, problem, context.scratch)
          : launch_indexing<op, Bits, int>(device, problem, context.scratch);
    };
    if constexpr (!operation(op).uses(Content::kValues)) {
      use(uint32_t{});
    } else {
      visit_bits(size_of(problem.dtype), use);
    }
  } else {
    no_kernel();
  }
}

// Every row of the table is compiled, so one that has no kernel fails a static_assert.
template <class T, size_t kRow = 0, class Device>
void launch_row(Device& device, const Problem& problem, const KernelPlan& plan,
                const Launch& context) {
  if constexpr (kRow == std::size(kWindowOps)) {
    no_kernel();
  } else if (size_t(problem.op) != kRow) {
    launch_row<T, kRow + 1>(device, problem, plan, context);
  } else if constexpr (algebra(Op(kRow)).merge == Merge::kMove) {
    launch_moves<Op(kRow), T>(device, problem, context);
  } else {
    launch_pooling<Op(kRow), T>(device, problem, plan, context);
  }
}

template <class T, class Device>
void launch_as(Device& device, const Problem& problem, const KernelPlan& plan,
               const Launch& context) {
  launch_row<T>(device, problem, plan, context);
}

}  // namespace jaxpool::gpu
