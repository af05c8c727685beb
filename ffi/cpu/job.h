// A call as tasks that any number of threads may share. No two tasks write the same element.
#pragma once

#include <memory>
#include <variant>

#include "common/problem.h"
#include "cpu/kernels.h"

namespace jaxpool::cpu {

// What one thread keeps from task to task.
class Worker {
 public:
  virtual ~Worker() = default;
  virtual void run(int64_t task) = 0;
};

class Job {
 public:
  Job(const Problem& problem, const InstructionSet& isa) : problem(problem), isa(isa) {}
  virtual ~Job() = default;
  virtual int64_t task_count() const = 0;
  virtual std::unique_ptr<Worker> worker() const = 0;

  Problem problem;  // no plan depends on its pointers, so they may change between runs
  const InstructionSet& isa;
};

// A worker that calls job.run(task, state).
template <class State = std::monostate, class Kind>
std::unique_ptr<Worker> worker_for(const Kind& job) {
  struct Caller : Worker {
    explicit Caller(const Kind& job) : job(job) {}
    void run(int64_t task) override { job.run(task, state); }
    const Kind& job;
    State state{};
  };
  return std::make_unique<Caller>(job);
}

// Extrema and sums, and those of their gradients that suit vectors.
std::unique_ptr<Job> plan_pooling(const Problem& problem, const InstructionSet& isa);
bool suits_collecting(const Problem& problem);

// Null unless the problem pools whole rows.
std::unique_ptr<Job> plan_whole_rows(const Problem& problem, const InstructionSet& isa);

// Whatever goes by offsets one element at a time: gather, locate, and the other scatters.
std::unique_ptr<Job> plan_following(const Problem& problem, const InstructionSet& isa);

std::unique_ptr<Job> plan_unpooling(const Problem& problem, const InstructionSet& isa);

inline std::unique_ptr<Job> plan(const Problem& problem, const InstructionSet& isa) {
  switch (problem.op) {
    case Op::kUnpool:
    case Op::kPick:
      return plan_unpooling(problem, isa);
    case Op::kGather:
    case Op::kLocate:
      return plan_following(problem, isa);
    case Op::kScatter:
      return suits_collecting(problem) ? plan_pooling(problem, isa) : plan_following(problem, isa);
    default:
      if (auto job = plan_whole_rows(problem, isa)) return job;
      return plan_pooling(problem, isa);
  }
}

}  // namespace jaxpool::cpu
