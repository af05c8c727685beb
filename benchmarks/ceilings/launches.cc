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
  void* scratch(size_t) { return address(4); }

  // Aligned, and never followed.
  static void* address(uintptr_t buffer) { return reinterpret_cast<void*>(buffer << 40); }

  Card card;
  nanobind::list launches;
};

}  // namespace

NB_MODULE(cuda_launches, module) {
  module.def("launches", [](const std::string& target, const ArrayTypes& operands,
                            const ArrayTypes& results, const nanobind::dict& attributes,
                            int compute_capability) {
    Recorder recorder{nominal_card(compute_capability), {}};
    const auto [text, _] =
        plan_call<WindowFamily>(target, operands, results, attributes, [&](Problem problem) {
          problem.source = Recorder::address(1);
          problem.result = Recorder::address(2);
          problem.offsets = operands.size() + results.size() > 2 ? Recorder::address(3) : nullptr;
          if (problem.op == Op::kLocate) problem.offsets = Recorder::address(3);
          const Plan plan = make_plan(problem, recorder.card, Scratch::kAllowed);
          run(recorder, problem, plan);
          return PlanSummary{to_string(plan, problem), plan.scratch_bytes};
        });
    return nanobind::make_tuple(text, recorder.launches);
  });
}

}  // namespace jaxpool::gpu
