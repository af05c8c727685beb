// Plans a call and runs the plan. Each family overloads these functions.
#pragma once

#include <string>
#include <utility>

#include "common/norms.h"
#include "common/problem.h"
#include "common/regions.h"
#include "common/staged.h"
#include "cpu/kernels.h"
#include "cpu/runtime/parallel_for.h"

namespace jaxpool::cpu {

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

std::pair<std::string, int64_t> summarize(const StagedProblem& problem, Machine machine);
bool run_if_small(const StagedProblem& problem, const InstructionSet& isa);
void run(const StagedProblem& problem, const InstructionSet& isa, const Threads& threads,
         Done done);

std::pair<std::string, int64_t> summarize(const NormProblem& problem, Machine machine);
bool run_if_small(const NormProblem& problem, const InstructionSet& isa);
void run(const NormProblem& problem, const InstructionSet& isa, const Threads& threads, Done done);

}  // namespace jaxpool::cpu
