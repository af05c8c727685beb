// Runs a launch: one block after another, and in a block each warp to its next barrier.
#pragma once

#include "ptx/memory.h"

namespace ptx {

struct Launch {
  int blocks, threads, shared_bytes;
  void** arguments;
  bool goes_backwards;  // through blocks and warps
};

void run_grid(const Kernel& kernel, const Launch& launch, GlobalMemory& memory);

}  // namespace ptx
