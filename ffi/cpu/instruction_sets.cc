#include "cpu/instruction_sets.h"

#include <algorithm>

#include "cpu/plan/plan.h"

namespace jaxpool::cpu {

// clang-format off
namespace baseline { extern const InstructionSet kKernels; }
namespace avx2 { extern const InstructionSet kKernels; }
namespace avx512 { extern const InstructionSet kKernels; }
// clang-format on

std::vector<const InstructionSet*> instruction_sets() {
  std::vector sets{&baseline::kKernels};
#ifdef __x86_64__
  // Every processor with AVX2 has F16C, which older compilers cannot ask about.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    sets.push_back(&avx2::kKernels);
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    sets.push_back(&avx512::kKernels);
  }
#endif
  return sets;
}

const InstructionSet& suited(const Problem& problem, const InstructionSet& widest) {
  static const auto sets = instruction_sets();
  const Machine machine = narrowed_to_channels(problem, widest.machine);
  const auto found = std::ranges::find(sets, machine, &InstructionSet::machine);
  return machine == widest.machine || found == sets.end() ? widest : **found;
}

}  // namespace jaxpool::cpu
