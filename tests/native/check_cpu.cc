// The CPU kernels without XLA, for sanitizers and other compilers: check_cpu [cases] [seed].
#include <thread>

#include "cpu/dispatch.h"
#include "cpu/instruction_sets.h"
#include "reference.h"

namespace jaxpool::cpu::wide {
// AVX-512's vector width in portable code, for processors that cannot run the real thing.
extern const InstructionSet kKernels;
}  // namespace jaxpool::cpu::wide

using namespace jaxpool;

test::Backend on_threads(const cpu::InstructionSet& isa, int count) {
  return [&isa, count](const Problem& problem) {
    if (count == 0 && cpu::run_if_small(problem, isa)) return;
    int calls = 0;
    {
      std::vector<std::jthread> threads;
      cpu::run(problem, isa, {count, [&](auto task) { threads.emplace_back(task); }},
               [&](std::exception_ptr error) { calls += error ? 2 : 1; });
    }
    if (calls != 1) std::abort();
  };
}

int main(int argc, char** argv) {
  auto sets = cpu::instruction_sets();
#ifdef JAXPOOL_WIDE
  sets.push_back(&cpu::wide::kKernels);
#endif
  std::vector<std::vector<test::Backend>> groups;
  for (const cpu::InstructionSet* isa : sets) {
    std::printf("group %zu: %s\n", groups.size(), isa->name);
    groups.push_back({on_threads(*isa, 0), on_threads(*isa, 5)});
  }
  test::check_cases(argc, argv, groups);
}
