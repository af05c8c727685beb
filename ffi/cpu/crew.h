// Shares a call among threads, none of which ever waits for another.
#pragma once

#include <exception>
#include <functional>

#include "common/problem.h"
#include "cpu/kernels.h"

namespace jaxpool::cpu {

struct Threads {
  int64_t count;
  std::function<void(std::function<void()>)> start;
};

// Does the whole call if it is too small to share, and says whether it was. May throw.
bool run_if_small(const Problem& problem, const InstructionSet& isa);

// Works on the calling thread too, and returns when no task is left to begin. Whichever thread
// finishes last calls `done`, once, with the first exception if there was one. If `run` itself
// throws, nothing has begun.
void run(const Problem& problem, const InstructionSet& isa, const Threads& threads,
         std::function<void(std::exception_ptr)> done);

}  // namespace jaxpool::cpu
