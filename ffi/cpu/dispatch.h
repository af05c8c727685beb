// Plans a call and runs the plan. Each family overloads these functions.
#pragma once

#include <string>
#include <utility>

#include "common/problem.h"
#include "common/regions.h"
#include "cpu/kernels.h"
#include "cpu/plan/forcing.h"
#include "cpu/runtime/parallel_for.h"

namespace jaxpool::cpu {

// Holds for all calls on windows from now on. Only for tests and benchmarks, while no call runs.
void force(const Forcing& forcing);

// The plan in words, and the scratch of one thread in bytes.
std::pair<std::string, int64_t> summarize(const Problem& problem, Machine machine);

// Does the whole call if it is too small to share, and says whether it was. May throw.
bool run_if_small(const Problem& problem, const InstructionSet& isa);

// See parallel_for.
void run(const Problem& problem, const InstructionSet& isa, const Threads& threads, Done done);

std::pair<std::string, int64_t> summarize(const RegionProblem& problem, Machine machine);
bool run_if_small(const RegionProblem& problem, const InstructionSet& isa);
void run(const RegionProblem& problem, const InstructionSet& isa, const Threads& threads,
         Done done);

}  // namespace jaxpool::cpu
