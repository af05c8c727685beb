// jaxpool._cpu: the handlers, on XLA's thread pool.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <atomic>

#include "common/binding.h"
#include "cpu/crew.h"
#include "cpu/instruction_sets.h"

namespace jaxpool::cpu {
namespace {

std::atomic<const InstructionSet*> chosen;

struct Platform {
  using Context = ffi::ThreadPool;
  static constexpr std::initializer_list<ffi::Traits> kTraits = {};

  static ffi::Future run(ffi::ThreadPool pool, const Problem& problem) {
    ffi::Promise promise;
    ffi::Future future(promise);
    const Threads threads{pool.num_threads(), [&](auto task) { pool.Schedule(std::move(task)); }};
    cpu::run(problem, *chosen, threads,
             [promise, op = problem.op](std::exception_ptr error) mutable {
               error ? promise.SetError(error_of(op, error)) : promise.SetAvailable();
             });
    return future;
  }

  static ffi::Future failure(ffi::Error error) {
    ffi::Promise promise;
    ffi::Future future(promise);
    promise.SetError(std::move(error));
    return future;
  }
};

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

}  // namespace

NB_MODULE(_cpu, module) {
  chosen = instruction_sets().back();
  module.def("handlers", handler_table<Platform>);
  module.def("instruction_sets", names);
  module.def("instruction_set", [] { return std::string(chosen.load()->name); });
  module.def("use_instruction_set", choose);
}

}  // namespace jaxpool::cpu
