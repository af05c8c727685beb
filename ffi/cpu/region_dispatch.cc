#include "cpu/dispatch.h"
#include "cpu/ops/region_job.h"
#include "cpu/runtime/huge_pages.h"

namespace jaxpool::cpu {

std::pair<std::string, int64_t> summarize(const RegionProblem& problem, Machine machine) {
  if (problem.result_elements() == 0) return {"nothing to compute", 0};
  const RegionPlan plan(problem, machine);
  return {to_string(plan, problem), plan.scratch_bytes};
}

// The work depends on the boxes, so there is no plan to keep.
bool run_if_small(const RegionProblem& problem, const InstructionSet&) {
  return problem.result_elements() == 0;
}

void run(const RegionProblem& problem, const InstructionSet& isa, const Threads& threads,
         Done done) {
  const int64_t results = problem.result_elements();
  if (results == 0) return done(nullptr);
  const bool is_backward = problem.is_backward();
  ask_for_huge_pages(is_backward ? problem.levels[0].data : problem.y,
                     results * size_of(problem.dtype));
  if (problem.op == RegionOp::kMaximumIndices) ask_for_huge_pages(problem.indices, results * 4);
  const RegionPlan plan(problem, isa.machine);
  const auto make_job = is_backward ? make_backward_job : make_forward_job;
  parallel_for(make_job(plan, problem, isa), plan.max_threads, threads, std::move(done));
}

}  // namespace jaxpool::cpu
