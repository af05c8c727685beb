// The functions of dispatch.h, for window statistics.
#pragma once

#include "common/statistics.h"
#include "cpu/dispatch.h"

namespace jaxpool::cpu {

std::pair<std::string, int64_t> summarize(const StatisticProblem& problem, Machine machine);
bool run_if_small(const StatisticProblem& problem, const InstructionSet& isa);
void run(const StatisticProblem& problem, const InstructionSet& isa, const Threads& threads,
         Done done);

}  // namespace jaxpool::cpu
