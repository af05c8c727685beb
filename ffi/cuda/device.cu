#include <future>
#include <mutex>
#include <set>
#include <stdexcept>

#include "cuda/device.h"

namespace jaxpool::gpu {
namespace {

// It is compiled for the same cards as every other kernel, so it loads wherever they do.
__global__ void probe() {}

std::string version_text(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

void load_probe(int ordinal) {
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "asking for the driver's version");
  if (driver == 0) throw std::runtime_error("there is no NVIDIA driver");
  if (driver / 1000 < CUDART_VERSION / 1000) {
    throw std::runtime_error(
        "jaxpool was built with CUDA " + version_text(CUDART_VERSION) +
        ", and the driver runs only CUDA " + version_text(driver) +
        "; update the driver, or reinstall jaxpool with that CUDA's nvcc on PATH");
  }
  check(cudaSetDevice(ordinal), "opening the GPU");
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, probe), "loading jaxpool's kernels");
}

}  // namespace

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next call would report this error as its own
  std::string message = std::string(action) + " failed: " + cudaGetErrorString(status);
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorUnsupportedPtxVersion ||
      status == cudaErrorInvalidDeviceFunction) {
    message += "; reinstall jaxpool on this machine, so that it is compiled for this GPU";
  }
  throw std::runtime_error(message);
}

Card ask_card(int ordinal) {
  const auto ask = [&](cudaDeviceAttr attribute) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, attribute, ordinal), "asking for the GPU's limits");
    return value;
  };
  return {ask(cudaDevAttrMultiProcessorCount), ask(cudaDevAttrMaxThreadsPerMultiProcessor),
          ask(cudaDevAttrMaxSharedMemoryPerMultiprocessor),
          ask(cudaDevAttrMaxSharedMemoryPerBlockOptin)};
}

void load_kernels_on(int ordinal) {
  static std::mutex mutex;
  static std::set<int> ready;
  std::unique_lock lock(mutex);
  if (ready.contains(ordinal)) return;
  lock.unlock();  // loading may wait for this card, which must not hold up the others
  for (const void* kernel : all_kernels()) {
    cudaFuncAttributes attributes;
    check(cudaFuncGetAttributes(&attributes, kernel), "loading jaxpool's kernels");
  }
  lock.lock();
  ready.insert(ordinal);
}

std::optional<std::string> find_obstacle(int ordinal) {
  try {
    // On a thread of its own, so that the caller's current device stays as it is.
    std::async(std::launch::async, load_probe, ordinal).get();
    return {};
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

}  // namespace jaxpool::gpu
