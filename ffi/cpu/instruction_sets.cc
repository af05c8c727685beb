#include "cpu/instruction_sets.h"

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
  if (__builtin_cpu_supports("avx2")) sets.push_back(&avx2::kKernels);
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    sets.push_back(&avx512::kKernels);
  }
#endif
  return sets;
}

}  // namespace jaxpool::cpu
