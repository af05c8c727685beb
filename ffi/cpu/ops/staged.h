#pragma once

#include "cpu/kernels.h"
#include "cpu/plan/staged_plan.h"
#include "cpu/runtime/job.h"

namespace jaxpool::cpu {

std::unique_ptr<Job> make_job(const StagedPlan&, const StagedProblem&, const InstructionSet&);
std::unique_ptr<Job> make_global_sum_job(const StagedPlan&, const StagedProblem&,
                                         const InstructionSet&);

}  // namespace jaxpool::cpu
