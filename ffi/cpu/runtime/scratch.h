// A thread's working memory.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "common/geometry.h"
#include "cpu/runtime/huge_pages.h"
#include "cpu/tuning.h"

namespace jaxpool::cpu {

// All objects of one level on a thread are the same memory, and hold nothing from task to task.
template <int kLevel>
class ScratchAt {
 public:
  // A little outlives the call, since fresh pages cost more than most tiles do.
  static void trim() {
    if (capacity_ > kMaxKeptScratch) lines_.reset(), capacity_ = 0;
  }

  static int64_t capacity() { return capacity_; }

  // Space for `bytes` more, as a distance from `data`.
  int64_t claim(int64_t bytes) {
    return std::exchange(used_, used_ + ceil_div(bytes, sizeof(Line)) * int64_t{sizeof(Line)});
  }

  // Throws std::bad_alloc.
  char* data() {
    if (used_ > capacity_) {
      lines_.reset(), capacity_ = 0;
      lines_.reset(new Line[used_ / sizeof(Line)]), capacity_ = used_;
      ask_for_huge_pages(lines_.get(), capacity_);
    }
    return reinterpret_cast<char*>(lines_.get());
  }

 private:
  struct alignas(64) Line {
    char bytes[64];
  };
  static inline thread_local std::unique_ptr<Line[]> lines_;
  static inline thread_local int64_t capacity_ = 0;
  int64_t used_ = 0;
};

using Scratch = ScratchAt<0>;      // for one reduction
using TaskScratch = ScratchAt<1>;  // for what must outlive the reductions of a task

inline void trim_scratch() { Scratch::trim(), TaskScratch::trim(); }

}  // namespace jaxpool::cpu
