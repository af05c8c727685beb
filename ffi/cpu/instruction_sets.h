#pragma once

#include <vector>

#include "cpu/kernels.h"

namespace jaxpool::cpu {

// Those that were compiled and that this processor runs, the best last.
std::vector<const InstructionSet*> instruction_sets();

}  // namespace jaxpool::cpu
