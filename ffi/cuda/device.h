// A GPU as the kernels see it: see cuda/kernels/portable.h. Nothing here waits for the device.
#pragma once

#include <cuda_runtime_api.h>

#include <optional>
#include <string>
#include <vector>

#include "cuda/card.h"
#include "cuda/kernels/portable.h"

namespace jaxpool::gpu {

// Throws std::runtime_error for any status but success.
void check(cudaError_t status, const char* action);

Card ask_card(int ordinal);

// Why this module's kernels cannot run on a card, if they cannot.
std::optional<std::string> find_obstacle(int ordinal);

// Every kernel of the module, as the CUDA runtime names it. launch.cu fills it as the module loads.
inline std::vector<const void*>& all_kernels() {
  static std::vector<const void*> kernels;
  return kernels;
}

// Loads them all on the current card, which has that ordinal, unless that has been done.
void load_kernels_on(int ordinal);

struct Device {
  template <class Index, class Kernel>
  void for_each(Index items, const Kernel& kernel) const;

  template <class Kernel>
  void cooperate(Grid grid, const Kernel& kernel) const;

  void clear(void* data, size_t bytes) const {
    if (bytes > 0) check(cudaMemsetAsync(data, 0, bytes, stream), "clearing a buffer");
  }

  Card card;
  cudaStream_t stream;
};

}  // namespace jaxpool::gpu
