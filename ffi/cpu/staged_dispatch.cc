#include "cpu/dispatch.h"
#include "cpu/ops/staged.h"
#include "cpu/plan/plan.h"
#include "cpu/runtime/huge_pages.h"

namespace jaxpool::cpu {

std::pair<std::string, int64_t> summarize(const StagedProblem& problem, Machine machine) {
  if (problem.plain.result_elements() == 0) return {"nothing to compute", 0};
  const StagedPlan plan(problem, machine);
  return {to_string(plan, machine), plan.scratch_bytes};
}

bool run_if_small(const StagedProblem& problem, const InstructionSet&) {
  return problem.plain.result_elements() == 0;
}

void run(const StagedProblem& problem, const InstructionSet& isa, const Threads& threads,
         Done done) {
  const Problem& plain = problem.plain;
  const int64_t results = plain.result_elements();
  if (results == 0) return done(nullptr);
  ask_for_huge_pages(plain.result, results * size_of(plain.dtype));
  if (plain.op == Op::kExtremumOffsets) {
    ask_for_huge_pages(plain.offsets, results * size_of(plain.offset_dtype));
  }
  auto job = make_job(StagedPlan(problem, isa.machine), problem, isa);
  parallel_for(std::move(job), useful_threads(plain), threads, std::move(done));
}

}  // namespace jaxpool::cpu
