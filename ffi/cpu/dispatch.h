// Plans a call and runs the plan. All families of operations take the same steps.
#pragma once

#include <string>
#include <utility>

#include "common/problem.h"
#include "common/regions.h"
#include "common/statistics.h"
#include "cpu/kernels.h"
#include "cpu/plan/forcing.h"
#include "cpu/runtime/parallel_for.h"

namespace jaxpool::cpu {

// Holds for all calls on windows from now on. Only for tests and benchmarks, while no call runs.
void force(const Forcing& forcing);

// For a Problem, a RegionProblem or a StatisticProblem.
template <class AnyProblem>
class Dispatcher {
 public:
  explicit Dispatcher(const AnyProblem& problem) : problem_(problem) {}

  // The plan in words, and the scratch of one thread in bytes.
  std::pair<std::string, int64_t> summarize(Machine machine) const;

  // Does the whole call if it is too small to share, and says whether it was. May throw.
  bool run_if_small(const InstructionSet& isa) const;

  // See parallel_for.
  void run(const InstructionSet& isa, const Threads& threads, Done done) const;

 private:
  static constexpr bool kOnWindows = std::is_same_v<AnyProblem, Problem>;
  const AnyProblem& problem_;
};

}  // namespace jaxpool::cpu
