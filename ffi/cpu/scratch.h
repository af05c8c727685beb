// A thread's working memory.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "common/geometry.h"

namespace jaxpool::cpu {

// It outlives the call while it is small, since fresh pages cost more than most tiles do.
class Scratch {
 public:
  ~Scratch() {
    if (capacity_ > kMostKept) lines_.reset(), capacity_ = 0;
  }

  // Space for `bytes` more, as a distance from `data`.
  int64_t claim(int64_t bytes) {
    return std::exchange(used_, used_ + ceil_div(bytes, sizeof(Line)) * int64_t{sizeof(Line)});
  }
  void clear() { used_ = 0; }

  // Throws std::bad_alloc.
  char* data() {
    if (used_ > capacity_) {
      lines_.reset(), capacity_ = 0;
      lines_.reset(new Line[used_ / sizeof(Line)]), capacity_ = used_;
    }
    return reinterpret_cast<char*>(lines_.get());
  }

 private:
  struct alignas(64) Line {
    char bytes[64];
  };
  static constexpr int64_t kMostKept = 16 << 20;
  static inline thread_local std::unique_ptr<Line[]> lines_;
  static inline thread_local int64_t capacity_ = 0;
  int64_t used_ = 0;
};

}  // namespace jaxpool::cpu
