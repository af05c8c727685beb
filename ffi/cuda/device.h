// A GPU as the planners see it: see cuda/kernels/portable.h. Nothing here waits for the device.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <stdexcept>
#include <string>

#include "cuda/kernels/portable.h"

namespace jaxpool::gpu {

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next call would report this error as its own
  std::string message = std::string(action) + " failed: " + cudaGetErrorString(status);
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorUnsupportedPtxVersion) {
    message += ". Reinstall jaxpool on this machine, so that it is compiled for this GPU";
  }
  throw std::runtime_error(message);
}

struct Device {
  static constexpr int64_t most_elements = kMostElements;

  template <class Index, class Kernel>
  void for_each(Index items, const Kernel& kernel) const;

  template <class Kernel>
  void cooperate(Grid grid, const Kernel& kernel) const;

  void clear(void* data, size_t bytes) const {
    if (bytes > 0) check(cudaMemsetAsync(data, 0, bytes, stream), "clearing a buffer");
  }

  cudaStream_t stream;
  std::function<void*(size_t)> scratch;
};

}  // namespace jaxpool::gpu
