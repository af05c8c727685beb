// Runs a launch: one block after another, and in a block each warp to its next barrier.
#pragma once

#include "ptx/memory.h"
#include "ptx/traffic.h"

namespace ptx {

struct Launch {
  int blocks, threads, shared_bytes;
  void** arguments;
  bool goes_backwards;  // through blocks and warps
};

// `traffic` may be null.
void run_grid(const Kernel& kernel, const Launch& launch, GlobalMemory& memory, Traffic* traffic);

}  // namespace ptx
