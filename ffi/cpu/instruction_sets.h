#pragma once

#include <vector>

#include "common/problem.h"
#include "cpu/kernels.h"

namespace jaxpool::cpu {

// Those that were compiled and that this processor runs, the best last.
std::vector<const InstructionSet*> instruction_sets();

// The kernels for a call on windows: `widest`, unless narrower vectors fit its channels.
const InstructionSet& suited(const Problem& problem, const InstructionSet& widest);

}  // namespace jaxpool::cpu
