#include "interpreted_gpu.h"

#include <iostream>
#include <ranges>

#include "arrays.h"
#include "cuda/device.h"
#include "cuda/dispatch.h"
#include "ptx/runtime.h"

namespace jaxpool::test {
namespace {

using ptx::Role;

Role output_if(bool is_output) { return is_output ? Role::kOutput : Role::kInput; }

void declare_arrays(ptx::GlobalMemory& memory, const Problem& p) {
  const Geometry& g = p.geometry;
  const int64_t sources = p.writes_input_shape() ? g.out_elements() : g.in_elements();
  memory.declare("the source", p.source, sources * size_of(p.dtype), Role::kInput);
  memory.declare("the result", p.result, p.result_elements() * size_of(p.dtype), Role::kOutput);
  memory.declare("the offsets", p.offsets, g.out_elements() * size_of(p.offset_dtype),
                 output_if(p.op == Op::kExtremumOffsets));
}

void declare_arrays(ptx::GlobalMemory& memory, const RegionProblem& p) {
  const int64_t bytes = size_of(p.dtype), boxes = p.batch * p.boxes;
  for (const auto& level : p.levels | std::views::take(p.level_count)) {
    const int64_t elements = p.batch * p.images * p.planes * level.pixels() * p.inner;
    memory.declare("x", level.data, elements * bytes, output_if(p.is_backward()));
  }
  memory.declare("y", p.y, p.y_elements() * bytes, output_if(!p.is_backward()));
  memory.declare("the indices", p.indices, p.y_elements() * 4,
                 output_if(p.op == RegionOp::kMaximumIndices));
  const int64_t shape_bytes = p.is_sampled() ? 4 * greater(4, bytes) : 8 * (p.out[0] + p.out[1]);
  memory.declare("the shapes", p.shapes, boxes * shape_bytes, Role::kInput);
  memory.declare("the maps", p.maps, boxes * 4, Role::kInput);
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
  stream.traffic = settings.traffic;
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
