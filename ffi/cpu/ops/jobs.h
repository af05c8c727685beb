// The job that carries out each kind of plan.
#pragma once

#include "cpu/kernels.h"
#include "cpu/plan/plan.h"
#include "cpu/runtime/job.h"

namespace jaxpool::cpu {

class WindowJob : public Job {
 public:
  WindowJob(const Problem& problem, const InstructionSet& isa) : problem(problem), isa(isa) {}

  Problem problem;  // no plan depends on its pointers, so they may change between runs
  const InstructionSet& isa;
};

std::unique_ptr<WindowJob> make_job(const PoolingPlan&, const Problem&, const InstructionSet&);
std::unique_ptr<WindowJob> make_job(const RowsPlan&, const Problem&, const InstructionSet&);
std::unique_ptr<WindowJob> make_job(const MaskedSumPlan&, const Problem&, const InstructionSet&);
std::unique_ptr<WindowJob> make_job(const GatherScatterPlan&, const Problem&,
                                    const InstructionSet&);
std::unique_ptr<WindowJob> make_job(const UnpoolingPlan&, const Problem&, const InstructionSet&);

inline std::unique_ptr<WindowJob> make_job(const Plan& plan, const Problem& problem,
                                           const InstructionSet& isa) {
  return std::visit([&](const auto& method) { return make_job(method, problem, isa); },
                    plan.method);
}

}  // namespace jaxpool::cpu
