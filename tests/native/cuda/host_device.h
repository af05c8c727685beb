// A Device (see ffi/cuda/kernels/portable.h) that runs each kernel's own source on the host, over
// the grid that it would get, and holds the grid against a GPU's limits.
#pragma once

#include <cxxabi.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <stdexcept>
#include <string>
#include <typeinfo>

#include "arrays.h"
#include "common/geometry.h"
#include "cuda/card.h"
#include "cuda/kernels/portable.h"

namespace jaxpool::test {

inline std::string demangled(const char* name) {
  const std::unique_ptr<char, void (*)(void*)> text(
      abi::__cxa_demangle(name, nullptr, nullptr, nullptr), std::free);
  return text.get();
}

// Whether each kernel has run. Every one that a plan can name is in it from the start.
inline std::map<const char*, std::atomic<bool>>& kernels() {
  static std::map<const char*, std::atomic<bool>> kernels;
  return kernels;
}
template <class Kernel>
inline std::atomic<bool>& has_run = kernels()[typeid(Kernel).name()];

inline std::vector<std::string> kernels_never_run() {
  std::vector<std::string> names;
  for (const auto& [name, has_run] : kernels()) {
    if (!has_run) names.push_back(demangled(name));
  }
  return names;
}

struct HostDevice {
  gpu::Card card = gpu::nominal_card(90);
  bool goes_backwards = false;  // a result that depends on the order of threads is a race
  bool only_plans = false;      // for arrays too large to make

  template <class Visit>
  void in_order(int64_t count, Visit visit) const {
    for (int64_t i = 0; i < count; ++i) visit(goes_backwards ? count - 1 - i : i);
  }

  struct Block {
    int index, threads;
    void* memory;
    const HostDevice& device;

    template <class T>
    T* shared() const {
      return static_cast<T*>(memory);
    }
    template <class Step>
    void each_thread(Step step) const {
      device.in_order(threads, [&](int64_t thread) { step(int(thread)); });
    }
  };

  template <class Index, class Kernel>
  void for_each(Index items, const Kernel& kernel) {
    if (sizeof(Index) == 4 && items > gpu::kMaxElements) throw std::logic_error("too many items");
    if (!admit<Kernel>({ceil_div(items, gpu::kBlockThreads), gpu::kBlockThreads, 0})) return;
    in_order(items, [&](int64_t item) { kernel(Index(item)); });
  }

  template <class Kernel>
  void cooperate(gpu::Grid grid, const Kernel& kernel) {
    if (!admit<Kernel>(grid)) return;
    Array shared(DType::kU8, grid.shared_bytes);
    in_order(grid.blocks, [&](int64_t block) {
      shared.poison(goes_backwards ? 0xff : 0x7b);
      kernel(Block{int(block), grid.threads, shared.data(), *this});
    });
  }

  void clear(void* data, size_t bytes) const {
    if (!only_plans) std::memset(data, 0, bytes);
  }

 private:
  template <class Kernel>
  bool admit(gpu::Grid grid) {
    static_assert(sizeof(Kernel) <= 4096 - 8 && std::is_trivially_copyable_v<Kernel>);
    if (grid.blocks < 1 || grid.blocks > INT32_MAX || grid.threads < 1 ||
        grid.threads > gpu::kMaxBlockThreads || grid.shared_bytes > card.max_shared_bytes) {
      throw std::logic_error(std::string("a GPU would refuse the grid of ") +
                             typeid(Kernel).name());
    }
    if (!only_plans) has_run<Kernel> = true;
    return !only_plans;
  }
};

}  // namespace jaxpool::test
