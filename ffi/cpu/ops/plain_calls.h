// For jobs that pool copies of their arrays, a slab at a time, by plain calls on their own thread.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/instruction_sets.h"
#include "cpu/ops/jobs.h"
#include "cpu/runtime/huge_pages.h"

namespace jaxpool::cpu {

// The plain calls use the thread's Scratch, so slabs need memory of their own.
class SlabMemory {
 public:
  char* reserve(int64_t bytes) {
    if (bytes > capacity_) {
      lines_.reset(new Line[ceil_div(bytes, sizeof(Line))]);
      ask_for_huge_pages(lines_.get(), capacity_ = bytes);
    }
    return reinterpret_cast<char*>(lines_.get());
  }

 private:
  struct alignas(64) Line {
    char bytes[64];
  };
  std::unique_ptr<Line[]> lines_;
  int64_t capacity_ = 0;
};

// Slabs are of a few kinds, such as first, middle and last, so their calls are kept.
class PlainCalls {
 public:
  struct Call {
    Problem problem;
    std::unique_ptr<WindowJob> job;
    std::unique_ptr<Worker> worker;
  };

  // The call for `problem`, whose pointers are null, made ready to run on these arrays.
  Call& prepare(const Problem& problem, const InstructionSet& widest, const void* source,
                void* result, void* offsets = nullptr) {
    auto call = std::ranges::find(calls_, problem, &Call::problem);
    if (call == calls_.end()) {
      if (std::ssize(calls_) == kCachedPlans) calls_.clear();
      const InstructionSet& isa = suited(problem, widest);
      auto job = make_job(cached_plan(problem, isa.machine), problem, isa);
      auto worker = job->worker();
      call = calls_.insert(calls_.end(), {problem, std::move(job), std::move(worker)});
    }
    Problem& own = call->job->problem;
    own.source = source, own.result = result, own.offsets = offsets;
    return *call;
  }

 private:
  std::vector<Call> calls_;
};

}  // namespace jaxpool::cpu
