// Faulting in a fresh array 4 KB at a time takes longer than computing it.
#pragma once

#include <sys/mman.h>

#include <cstdint>

namespace jaxpool::cpu {

inline void ask_for_huge_pages([[maybe_unused]] void* array, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr int64_t kHugePage = 2 << 20;
  if (bytes < 2 * kHugePage) return;
  const int64_t skipped = -reinterpret_cast<uintptr_t>(array) % kHugePage;
  madvise(static_cast<char*>(array) + skipped, (bytes - skipped) / kHugePage * kHugePage,
          MADV_HUGEPAGE);
#endif
}

}  // namespace jaxpool::cpu
