// A result that outgrows the caches can go straight to memory. An ordinary store would first read
// the line that it is about to overwrite.
#pragma once

namespace jaxpool::cpu {

enum class Caching : bool { kKeep, kBypass };

// Other threads may not see the stores that bypassed the caches until then.
inline void finish_bypassing() {
#ifdef __x86_64__
  __builtin_ia32_sfence();
#endif
}

}  // namespace jaxpool::cpu
