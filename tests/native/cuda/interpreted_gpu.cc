#include "interpreted_gpu.h"

#include <iostream>

#include "call_arrays.h"
#include "cuda/device.h"
#include "cuda/dispatch.h"
#include "ptx/runtime.h"

namespace jaxpool::test {
namespace {

using ptx::Role;

void declare_arrays(ptx::GlobalMemory& memory, const auto& problem) {
  visit_arrays(
      problem, [&](const char* name, const void* data, DType dtype, int64_t size, bool is_output) {
        memory.declare(name, data, size * size_of(dtype), is_output ? Role::kOutput : Role::kInput);
      });
}

void describe(const Problem& p) {
  std::cerr << ", outer " << p.geometry.outer << ", inner " << p.geometry.inner << "\n";
  for (const Axis& a : p.geometry.axes) {
    std::cerr << "  " << a.size << " -> " << a.out << (a.adaptive ? " adaptive" : "") << ", window "
              << a.window << ", stride " << a.stride << ", dilation " << a.dilation << ", padding "
              << a.pad_low << " " << a.pad_high << "\n";
  }
}

void describe(const RegionProblem& p) {
  std::cerr << ", " << p.planes << " planes of " << p.inner << "\n";
}

void interpret(const InterpretedGpu& settings, const auto& problem, auto launch) {
  ptx::insert_card(settings.card);
  ptx::Stream stream;
  stream.goes_backwards = settings.goes_backwards;
  stream.only_admits = settings.only_admits;
  if (!settings.only_admits) declare_arrays(stream.memory, problem);
  gpu::Device device{settings.card, reinterpret_cast<cudaStream_t>(&stream)};
  try {
    launch(device, stream.memory);
    stream.memory.check_outputs_are_written();
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n  " << operation(problem.op).target << " on "
              << name_of(problem.dtype);
    describe(problem);
    std::exit(1);
  }
}

}  // namespace

void InterpretedGpu::run(const Problem& problem, const gpu::Plan& plan) const {
  // No better aligned than the handlers ask for.
  const Array scratch(DType::kU8, only_admits ? 0 : plan.scratch_bytes, gpu::kVectorBytes);
  interpret(*this, problem, [&](gpu::Device& device, ptx::GlobalMemory& memory) {
    memory.declare("scratch", scratch.data(), scratch.size, Role::kScratch);
    gpu::run(device, problem, plan, scratch.data());
  });
}

void InterpretedGpu::run(const RegionProblem& problem) const {
  interpret(*this, problem, [&](gpu::Device& device, auto&) { gpu::run(device, problem); });
}

}  // namespace jaxpool::test
