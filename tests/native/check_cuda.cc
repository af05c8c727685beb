// The CUDA kernels and their planners on the host: check_cuda [cases] [seed].
#include <cxxabi.h>

#include "cuda/run.h"
#include "host_device.h"
#include "reference.h"

using namespace jaxpool;
using namespace jaxpool::test;

Backend on_host(int64_t most_elements, bool goes_backwards) {
  return [=](const Problem& problem) {
    HostDevice device{most_elements, goes_backwards};
    gpu::run(device, problem);
  };
}

// Chance alone would miss some of the kernels that are fixed at compile time.
void check_every_variant(const std::vector<std::vector<Backend>>& groups) {
  Random random(0);
  for (int dtype = 0; dtype <= int(DType::kI32); ++dtype) {
    std::vector<std::vector<Axis>> shapes = {{sliding(96, 96)},
                                             {sliding(9, 9), sliding(16, 16)},
                                             {sliding(12, 7, 1, 3, 3), sliding(13, 5, 1, 2, 1)}};
    for (const auto& [window, stride] : {std::pair{2, 2}, {3, 2}, {3, 1}}) {
      for (const int pad : {0, 1}) {
        for (const int size : {16, 20}) {
          const Axis width = sliding(size, window, stride, pad, pad);
          shapes.push_back({width}),
              shapes.push_back({sliding(7, window, stride, pad, pad), width});
        }
      }
    }
    for (const auto& axes : shapes) {
      for (const int inner : {1, 8}) {
        const Divisor rule = Divisor(is_float(DType(dtype)) ? random() % 3 : 0);
        const Case c{3,    inner, axes, DType(dtype), bool(random() % 2), Activation::kNone,
                     rule, 1,     0};
        Checker(c, random, groups).check_every_op();
      }
    }
  }
}

// The device checks each grid. Nothing is allocated, and no kernel runs.
void check_huge_plans() {
  const Axis stem = sliding(112, 3, 2, 1, 1), vast = sliding(70000, 3, 2, 1, 1);
  const struct {
    int64_t outer, inner;
    std::vector<Axis> axes;
    bool needs_wide_indices;
  } plans[] = {
      {6000, 64, {stem, stem}, false},
      {400000, 1, {stem, stem}, false},
      {1, 70000, {stem, stem}, false},
      {70000, 512, {sliding(20, 13, 1, 6, 6), sliding(20, 13, 1, 6, 6)}, false},
      {100000000, 1, {sliding(7, 7), sliding(7, 7)}, false},
      {1, 1, {vast, vast}, true},
      {1, 3, {sliding(INT32_MAX, 2, 2)}, true},
      {2, 1000, {bins(3000, 7), bins(3000, 7)}, true},
  };
  alignas(16) static char buffers[3][16];
  for (const auto& [outer, inner, axes, needs_wide_indices] : plans) {
    const Case c{outer, inner, axes, DType::kF32, false, Activation::kNone, Divisor::kRealTaps,
                 1,     0};
    for (const Op op : {Op::kExtremumOffsets, Op::kGather, Op::kScatter, Op::kSum, Op::kSpread}) {
      HostDevice device{.only_plans = true};
      gpu::run(device, c.problem(op, c.dtype, buffers[0], buffers[1],
                                 offset_type_for(c.offset_count()), buffers[2]));
      if (device.threads_launched > 0 && device.used_wide_indices == needs_wide_indices) continue;
      std::fprintf(stderr, "op %d has the wrong index width for %s\n", int(op), c.text().c_str());
      std::exit(1);
    }
  }
}

int main(int argc, char** argv) {
  check_huge_plans();
  // The lower limits split calls into parts, and send small arrays down the 64-bit paths.
  const std::vector<std::vector<Backend>> groups = {
      {on_host(gpu::kMostElements, false), on_host(gpu::kMostElements, true)},
      {on_host(3000, false)},
      {on_host(4, true)}};
  check_every_variant(groups);
  check_cases(argc, argv, groups);

  int unreached = 0;
  for (const auto& [kernel, count] : launches()) {
    if (count > 0) continue;
    const std::unique_ptr<char, void (*)(void*)> name(
        abi::__cxa_demangle(kernel.c_str(), nullptr, nullptr, nullptr), std::free);
    std::fprintf(stderr, "never launched: %s\n", name.get());
    ++unreached;
  }
  std::printf("%zu of %zu kernels ran\n", launches().size() - unreached, launches().size());
  return unreached > 0 || launches().empty();
}
