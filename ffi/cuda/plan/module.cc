// jaxpool._cuda_plans: what the CUDA module would run, on a machine that need have nothing of CUDA.
#include "common/plan_binding.h"
#include "cuda/plan/plan.h"

namespace jaxpool::gpu {

NB_MODULE(_cuda_plans, module) {
  module.def("plan", [](const std::string& target, const ArrayTypes& operands,
                        const ArrayTypes& results, const nanobind::dict& attributes,
                        int compute_capability) {
    const Card card = nominal_card(compute_capability);
    return plan_call<WindowFamily>(target, operands, results, attributes, [&](const auto& problem) {
      const auto plan = make_plan(problem, card, Scratch::kAllowed);
      return PlanSummary{to_string(plan, problem), plan.scratch_bytes};
    });
  });
}

}  // namespace jaxpool::gpu
