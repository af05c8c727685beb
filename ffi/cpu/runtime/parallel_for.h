// Shares a job's tasks among threads, none of which ever waits for another.
#pragma once

#include <exception>
#include <functional>

#include "cpu/runtime/job.h"

namespace jaxpool::cpu {

struct Threads {
  int64_t count;
  std::function<void(std::function<void()>)> start;
};

// Called once, by whichever thread finishes last, with the first exception if there was one.
using Done = std::function<void(std::exception_ptr)>;

// Runs a job of at least one task on at most `max_threads`, the calling one among them, and returns
// when no task is left to begin. If it throws, nothing has begun.
void parallel_for(std::unique_ptr<Job> job, int64_t max_threads, const Threads& threads, Done done);

}  // namespace jaxpool::cpu
