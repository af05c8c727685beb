// The kernels of the type JAXPOOL_FORMAT, and their launch. Compiled once for each type.
#include "cuda/device.h"
#include "cuda/kernels/launch.h"

namespace jaxpool::gpu {

// What a cooperating kernel gets. Threads keep nothing from one step to the next but shared memory.
struct Block {
  int index, threads;

  template <class T>
  __device__ T* shared() const {
    extern __shared__ uint4 memory[];
    // Hidden from the compiler, which would otherwise work the address out again at each use.
    auto address = uint32_t(__cvta_generic_to_shared(memory));
    asm("" : "+r"(address));
    return static_cast<T*>(__cvta_shared_to_generic(address));
  }

  // Runs step(thread) on every thread of the block, and waits for them all.
  template <class Step>
  JAXPOOL_DEVICE void each_thread(Step step) const {
    step(int(threadIdx.x));
    __syncthreads();
  }
};

// Both bounds allow 128 registers. With none given, ptxas spills a few to fit one more block.
template <class Kernel, class Index>
__global__ void __launch_bounds__(kBlockThreads, 2)
    run_items(const __grid_constant__ Kernel kernel, Index items) {
  const Index item = Index(blockIdx.x) * kBlockThreads + Index(threadIdx.x);
  if (item < items) kernel(item);
}

template <class Kernel>
__global__ void __launch_bounds__(kMaxBlockThreads, 1)
    run_blocks(const __grid_constant__ Kernel kernel) {
  kernel(Block{int(blockIdx.x), int(blockDim.x)});
}

template <class Function>
Function* listed(Function* kernel) {
  all_kernels().push_back(reinterpret_cast<const void*>(kernel));
  return kernel;
}

// Launches name their kernels through these, so `all_kernels` can miss none.
template <class Kernel, class Index>
void (*const kRunItems)(Kernel, Index) = listed(run_items<Kernel, Index>);
template <class Kernel>
void (*const kRunBlocks)(Kernel) = listed(run_blocks<Kernel>);

template <class... Parameters>
void enqueue(void (*kernel)(Parameters...), Grid grid, const Device& device,
             Parameters... arguments) {
  const auto* entry = reinterpret_cast<const void*>(kernel);
  if (grid.blocks > INT32_MAX) throw std::invalid_argument("the array is too large for one grid");
  if (grid.shared_bytes > kDefaultSharedBytes) {
    check(cudaFuncSetAttribute(entry, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               device.card.max_shared_bytes),
          "reserving shared memory");
  }
  void* addresses[] = {&arguments...};
  check(cudaLaunchKernel(entry, dim3(grid.blocks), dim3(grid.threads), addresses, grid.shared_bytes,
                         device.stream),
        "launching a kernel");
}

template <class Index, class Kernel>
void Device::for_each(Index items, const Kernel& kernel) const {
  const Grid grid{ceil_div(items, kBlockThreads), kBlockThreads, 0};
  enqueue(kRunItems<Kernel, Index>, grid, *this, kernel, items);
}

template <class Kernel>
void Device::cooperate(Grid grid, const Kernel& kernel) const {
  enqueue(kRunBlocks<Kernel>, grid, *this, kernel);
}

template void launch_as<JAXPOOL_FORMAT>(Device&, const Problem&, const KernelPlan&, const Launch&);
template void launch_regions_as<JAXPOOL_FORMAT>(Device&, const RegionProblem&);

}  // namespace jaxpool::gpu
