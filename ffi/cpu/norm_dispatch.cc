#include "cpu/dispatch.h"
#include "cpu/ops/norms.h"
#include "cpu/runtime/huge_pages.h"

namespace jaxpool::cpu {

std::pair<std::string, int64_t> summarize(const NormProblem& problem, Machine machine) {
  if (problem.plain.result_elements() == 0) return {"nothing to compute", 0};
  const NormPlan plan(problem);
  return {to_string(plan, machine), int64_t(plan.tiling.scratch_bytes())};
}

bool run_if_small(const NormProblem& problem, const InstructionSet&) {
  return problem.plain.result_elements() == 0;
}

void run(const NormProblem& problem, const InstructionSet& isa, const Threads& threads, Done done) {
  const Problem& plain = problem.plain;
  const int64_t results = plain.result_elements();
  if (results == 0) return done(nullptr);
  const DType dtype = problem.op == NormOp::kNorm ? DType::kF32 : plain.dtype;
  ask_for_huge_pages(plain.result, results * size_of(dtype));
  const NormPlan plan(problem);
  parallel_for(make_job(plan, problem, isa), plan.max_threads, threads, std::move(done));
}

}  // namespace jaxpool::cpu
