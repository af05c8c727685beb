// What a warp's accesses cost the memory system: sectors of global memory, and passes through the
// banks of shared memory. Caches are not modelled, so each access counts by itself.
#pragma once

#include "ptx/kernel.h"

namespace ptx {

inline constexpr int kSectorBytes = 32;

struct GlobalTraffic {
  int64_t accesses = 0, used_bytes = 0, sectors = 0;

  void add(const Register& addresses, Mask mask, int bytes);
};

struct SharedTraffic {
  int64_t passes = 0, passes_without_conflicts = 0;

  void add(const Register& addresses, Mask mask, int bytes);
};

struct Traffic {
  GlobalTraffic loads, stores;
  SharedTraffic shared;
};

}  // namespace ptx
