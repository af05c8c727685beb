// The instructions that touch only registers. A new one takes a line in compute.cc.
#pragma once

#include "ptx/kernel.h"

namespace ptx {

// Null if the opcode, with all its suffixes, is not one of them.
Instruction::Compute find_computation(const std::string& opcode);

}  // namespace ptx
