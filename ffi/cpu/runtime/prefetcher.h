// Memory that is needed soon. Passes fetch a little of it with each step, so that it arrives while
// they compute: by itself, a processor only fetches ahead of what is being read.
#pragma once

#include <cstdint>

namespace jaxpool::cpu {

struct Prefetcher {
  struct Bytes {
    uintptr_t first, end;

    int64_t size() const { return end - first; }
  };

  __attribute__((always_inline)) void step() { fetch(pace); }

  __attribute__((always_inline)) void fetch(int64_t bytes) {
    for (due += bytes; due > 0; due -= kBurst, current.first += kBurst) {
      asm("" : "+r"(due));  // or GCC works out the number of trips, which is mostly 1
      if (current.first >= current.end) [[unlikely]] {
        if (next == last) return void(due = pace = 0);
        current = *next++;
      }
      __builtin_prefetch(reinterpret_cast<const void*>(current.first), 0, 2);
      __builtin_prefetch(reinterpret_cast<const void*>(current.first + kBurst / 2), 0, 2);
    }
  }

  static constexpr int kBurst = 128;  // two cache lines

  Bytes current{};
  const Bytes *next = nullptr, *last = nullptr;
  int64_t pace = 0, due = 0;  // in bytes
};

}  // namespace jaxpool::cpu
