// jaxpool._cuda_plans: what the CUDA module would run, on a machine that need have nothing of CUDA.
#include "common/plan_binding.h"
#include "cuda/plan/plan.h"
#include "cuda/plan/regions.h"

namespace jaxpool::gpu {
namespace {

PlanSummary summarize(const Problem& problem, const Card& card) {
  const Plan plan = make_plan(problem, card, kAnyScratch);
  return {to_string(plan, problem), plan.scratch_bytes};
}

PlanSummary summarize(const RegionProblem& problem, const Card&) {
  if (problem.result_elements() == 0) return {"nothing to compute", 0};
  return {to_string(RegionPlan(problem), problem), 0};
}

}  // namespace

NB_MODULE(_cuda_plans, module) {
  module.def("plan",
             [](const std::string& target, const ArrayTypes& operands, const ArrayTypes& results,
                const nanobind::dict& attributes, int compute_capability) {
               const Card card = nominal_card(compute_capability);
               return plan_call<WindowFamily, RegionFamily>(
                   target, operands, results, attributes,
                   [&](const auto& problem) { return summarize(problem, card); });
             });
}

}  // namespace jaxpool::gpu
