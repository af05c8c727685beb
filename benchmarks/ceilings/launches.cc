// cuda_launches: the launches that a call would make, with their parameters.
#include <cxxabi.h>

#include "common/plan_binding.h"
#include "cuda/kernels/launch.h"

namespace jaxpool::gpu {
namespace {

// A Device (see ffi/cuda/kernels/portable.h) that runs nothing.
struct Recorder {
  template <class Index, class Kernel>
  void for_each(Index items, const Kernel& kernel) {
    const struct {
      Kernel kernel;
      Index items;
    } parameters{kernel, items};
    record<Kernel>({ceil_div(items, kBlockThreads), kBlockThreads, 0}, parameters);
  }

  template <class Kernel>
  void cooperate(Grid grid, const Kernel& kernel) {
    record<Kernel>(grid, kernel);
  }

  template <class Kernel>
  void record(Grid grid, const auto& parameters) {
    char* name = abi::__cxa_demangle(typeid(Kernel).name(), nullptr, nullptr, nullptr);
    launches.append(nanobind::make_tuple(std::string(name), grid.blocks, grid.threads,
                                         grid.shared_bytes,
                                         nanobind::bytes(&parameters, sizeof parameters)));
    std::free(name);
  }

  void clear(void*, size_t) {}

  // Aligned, and never followed. A walk sees only the low words of addresses, so those differ.
  static void* address(uintptr_t buffer) {
    return reinterpret_cast<void*>(buffer << 40 | (buffer - 1) << 30);
  }

  Card card;
  nanobind::list launches;
};

std::string record(Recorder& recorder, Problem problem) {
  problem.source = Recorder::address(1);
  problem.result = Recorder::address(2);
  const bool has_third = problem.has_offsets() || operation(problem.op).uses(Content::kIndices);
  problem.offsets = has_third ? Recorder::address(3) : nullptr;
  const Plan plan = make_plan(problem, recorder.card, kAnyScratch);
  run(recorder, problem, plan, Recorder::address(4));
  return to_string(plan, problem);
}

// A walk knows the boxes by their addresses.
constexpr uintptr_t kShapesAt = 0x70000000, kMapsAt = 0x78000000;

std::string record(Recorder& recorder, RegionProblem problem) {
  for (auto& level : problem.levels) level.data = Recorder::address(1);
  problem.y = Recorder::address(2);
  problem.shapes = reinterpret_cast<const void*>(kShapesAt);
  problem.maps = reinterpret_cast<const int32_t*>(kMapsAt);
  run(recorder, problem);
  return to_string(RegionPlan(problem), problem);
}

}  // namespace

NB_MODULE(cuda_launches, module) {
  module.attr("BOX_ADDRESSES") = nanobind::make_tuple(kShapesAt, kMapsAt);
  module.def("launches",
             [](const std::string& target, const ArrayTypes& operands, const ArrayTypes& results,
                const nanobind::dict& attributes, int compute_capability) {
               Recorder recorder{nominal_card(compute_capability), {}};
               const auto [text, _] = plan_call<WindowFamily, RegionFamily>(
                   target, operands, results, attributes,
                   [&](const auto& problem) { return PlanSummary{record(recorder, problem), 0}; });
               return nanobind::make_tuple(text, recorder.launches);
             });
}

}  // namespace jaxpool::gpu
