// A call as tasks that any number of threads may share.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "common/problem.h"
#include "cpu/kernels.h"

namespace jaxpool::cpu {

// Hands out the next task, until there is none.
using Tasks = std::function<std::optional<int64_t>()>;

class Job {
 public:
  virtual ~Job() = default;
  virtual int64_t task_count() const = 0;
  // One thread's share. No two tasks write the same element.
  virtual void work(const Tasks& next) const = 0;
};

// Extrema and sums, and those of their gradients that suit vectors.
std::unique_ptr<Job> plan_pooling(const Problem& problem, const InstructionSet& isa);
bool suits_collecting(const Problem& problem, const InstructionSet& isa);

// Whatever goes by offsets one element at a time: gather, locate, and the other scatters.
std::unique_ptr<Job> plan_following(const Problem& problem, const InstructionSet& isa);

std::unique_ptr<Job> plan_unpooling(const Problem& problem);

inline std::unique_ptr<Job> plan(const Problem& problem, const InstructionSet& isa) {
  const Op op = problem.op;
  if (op == Op::kUnpool || op == Op::kPick) return plan_unpooling(problem);
  const bool follows = op == Op::kGather || op == Op::kLocate ||
                       (op == Op::kScatter && !suits_collecting(problem, isa));
  return follows ? plan_following(problem, isa) : plan_pooling(problem, isa);
}

}  // namespace jaxpool::cpu
