#include "cpu/statistic_dispatch.h"

#include "cpu/ops/statistics/statistic_job.h"
#include "cpu/runtime/huge_pages.h"

namespace jaxpool::cpu {

std::pair<std::string, int64_t> summarize(const StatisticProblem& problem, Machine machine) {
  if (problem.result_elements() == 0) return {"nothing to compute", 0};
  const StatisticPlan plan(problem, machine);
  return {to_string(plan), plan.scratch_bytes};
}

// Planning takes so little that no plan is kept.
bool run_if_small(const StatisticProblem& problem, const InstructionSet&) {
  return problem.result_elements() == 0;
}

void run(const StatisticProblem& problem, const InstructionSet& isa, const Threads& threads,
         Done done) {
  if (problem.result_elements() == 0) return done(nullptr);
  for (int i = 0; i < problem.result_count >> problem.finds_taps; ++i) {
    ask_for_huge_pages(problem.results[i], problem.result_elements() * size_of(problem.dtype));
  }
  const StatisticPlan plan(problem, isa.machine);
  parallel_for(make_job(plan, problem, isa), plan.max_threads, threads, std::move(done));
}

}  // namespace jaxpool::cpu
