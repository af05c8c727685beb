#pragma once

#include "cpu/kernels.h"
#include "cpu/plan/norm_plan.h"
#include "cpu/runtime/job.h"

namespace jaxpool::cpu {

std::unique_ptr<Job> make_job(const NormPlan&, const NormProblem&, const InstructionSet&);

}  // namespace jaxpool::cpu
