// How a call will run: a small value, from a pure function of the problem and the machine.
#pragma once

#include <string>
#include <variant>

#include "cpu/plan/pooling_plan.h"

namespace jaxpool::cpu {

// Global pooling of contiguous rows. A task is a run of rows.
struct RowsPlan {
  int64_t rows_per_task, tasks;
  int64_t rows_at_once;  // of a task, so that buffers stay in the L1 cache
};

// A global sum under a mask that the channels share, in place. A task is a run of images.
struct MaskedSumPlan {
  int64_t images_per_task, tasks;
  int64_t sum_bytes;
};

// Whatever goes by offsets, one element at a time. A task is a tile.
struct GatherScatterPlan {
  enum Kernel {
    kGather,
    kLocate,
    kScatterAdd,
    kScatterAddWide,  // in float64, where an element can have many terms
    kScatterStore,    // from windows that do not overlap, so there is nothing to add up
  } kernel;
  Tiling tiling;
  bool prefetches;
  Forcing forcing;  // of joining, which goes by each tile's shape
};

// How a scatter joins the terms of a box of windows before it adds them. See WaitingTerms.
struct Joining {
  int64_t lag = 0;                // 0 if it does not
  double cycles = kFollowCycles;  // for each window, to join and to add
};
Joining plan_joining(const Problem& problem, const Dims& windows, const Forcing& forcing);

// Whatever goes by indices. One may point anywhere in its plane, so a task takes whole planes.
struct UnpoolingPlan {
  int64_t channels_per_task, images_per_task, tasks;
};

struct Plan {
  std::variant<PoolingPlan, RowsPlan, MaskedSumPlan, GatherScatterPlan, UnpoolingPlan> method;
  int64_t scratch_bytes;  // of one thread
  int64_t max_threads;
};

// The machine to plan for. Where channels fill just half of a vector of 64 bytes, one of 32 reads
// them in place. Going backward that gains nothing, as its stores fill only half a cache line.
Machine narrowed_to_channels(const Problem& problem, Machine machine);

// The problem's result must not be empty.
Plan plan(const Problem& problem, Machine machine, const Forcing& forcing = {});

// The same. Planning can take longer than running, so each thread remembers its last few plans.
// The reference holds until the thread's next call.
const Plan& cached_plan(const Problem& problem, Machine machine, const Forcing& forcing);

// One line that names the load, the kernels and the store, and counts the tasks.
std::string to_string(const Plan& plan, const Problem& problem);

}  // namespace jaxpool::cpu
