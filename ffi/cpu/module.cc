// jaxpool._cpu: the handlers, on XLA's thread pool.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <atomic>
#include <variant>

#include "common/binding.h"
#include "common/plan_binding.h"
#include "common/transform_family.h"
#include "cpu/dispatch.h"
#include "cpu/instruction_sets.h"

// A future costs a tiny call a tenth of its time, so a handler returns one only if it has to.
using Outcome = std::variant<xla::ffi::Error, xla::ffi::Future>;

template <xla::ffi::ExecutionStage stage>
struct xla::ffi::ResultEncoding<stage, Outcome> {
  using Encoded = std::variant<XLA_FFI_Error*, XLA_FFI_Future*>;
  static Encoded Encode(const XLA_FFI_Api* api, XLA_FFI_ExecutionContext* context,
                        Outcome outcome) {
    return std::visit(
        [&]<class T>(T& result) -> Encoded {
          return ResultEncoding<stage, T>::Encode(api, context, std::move(result));
        },
        outcome);
  }
};

namespace jaxpool::cpu {
namespace {

std::atomic<const InstructionSet*> chosen;

struct Platform {
  using Context = ffi::ThreadPool;
  static constexpr ffi::Traits traits(auto) { return {}; }

  static Outcome run(ffi::ThreadPool pool, const auto& problem) {
    if (Dispatcher(problem).run_if_small(*chosen)) return ffi::Error::Success();
    ffi::Promise promise;
    ffi::Future future(promise);
    const Threads threads{pool.num_threads(), [&](auto task) { pool.Schedule(std::move(task)); }};
    Dispatcher(problem).run(
        *chosen, threads, [promise, op = problem.op](std::exception_ptr error) mutable {
          error ? promise.SetError(error_of(operation(op).target, error)) : promise.SetAvailable();
        });
    return future;
  }
};

// `vector_bytes` describes another processor than this one.
PlanSummary summarize_call(const std::string& target, const ArrayTypes& operands,
                           const ArrayTypes& results, const nanobind::dict& attributes,
                           int vector_bytes) {
  require(vector_bytes == 0 || vector_bytes == 16 || vector_bytes == 32 || vector_bytes == 64,
          "vector_bytes must be 16, 32 or 64");
  const Machine machine = vector_bytes ? Machine{vector_bytes} : chosen.load()->machine;
  return plan_call<TransformFamily, RegionFamily, StatisticFamily>(
      target, operands, results, attributes,
      [&](const auto& problem) { return Dispatcher(problem).summarize(machine); });
}

std::vector<std::string> names() {
  std::vector<std::string> names;
  for (const InstructionSet* set : instruction_sets()) names.push_back(set->name);
  return names;
}

void choose(const std::string& name) {
  std::string known;
  for (const InstructionSet* set : instruction_sets()) {
    if (set->name == name) return void(chosen = set);
    known += (known.empty() ? "'" : ", '") + std::string(set->name) + "'";
  }
  throw std::invalid_argument("jaxpool: JAXPOOL_CPU_ISA must be one of " + known +
                              " on this processor, got '" + name + "'");
}

nanobind::dict handlers() {
  nanobind::dict table = handler_table<Platform, TransformFamily, RegionFamily, StatisticFamily>();
  for (const auto& [name, op] : kFormerTargets) table[name] = table[operation(op).target];
  return table;
}

using Names = std::vector<std::string>;

Techniques techniques_named(const Names& names) {
  Techniques techniques = 0;
  for (const std::string& name : names) {
    const auto found = std::ranges::find(kTechniqueNames, name);
    if (found == std::end(kTechniqueNames))
      throw std::invalid_argument("jaxpool: there is no technique '" + name + "'");
    techniques |= 1u << (found - kTechniqueNames);
  }
  return techniques;
}

void force_plans(const Names& wanted, const Names& avoided, uint32_t tile_bytes) {
  force({techniques_named(wanted), techniques_named(avoided), tile_bytes});
}

}  // namespace

NB_MODULE(_cpu, module) {
  chosen = instruction_sets().back();
  module.def("handlers", handlers);
  using nanobind::arg;
  module.def("plan", summarize_call, arg("target"), arg("operands"), arg("results"),
             arg("attributes"), arg("vector_bytes") = 0);
  module.def("force", force_plans, arg("wanted") = Names(), arg("avoided") = Names(),
             arg("tile_bytes") = 0);
  module.def("techniques",
             [] { return Names(std::begin(kTechniqueNames), std::end(kTechniqueNames)); });
  module.def("instruction_sets", names);
  module.def("instruction_set", [] { return std::string(chosen.load()->name); });
  module.def("use_instruction_set", choose);
}

}  // namespace jaxpool::cpu
