// Pools along rows of few channels at a stride of 1, with no transposing. Neighbouring lanes are
// neighbouring windows, so a tap is just a load from further on. A long window is a few shifted
// copies of a shorter one, which makes the cost logarithmic, and a sum pairwise.
#pragma once

#include <vector>

#include "cpu/ops/passes/sized_pass.h"

namespace jaxpool::cpu {

class DoublingPass {
 public:
  // The rows of both the source and the result must fill a vector.
  static bool suits(const Kernels& kernels, const SizedPass& pass);

  void plan(const Kernels& kernels, const SizedPass& pass, bool adds);
  void run(const Operands& operands) const;

  int64_t scratch_bytes() const { return 2 * buffer_.bytes; }
  int64_t prefetch_steps() const { return prefetch_steps_; }

 private:
  // The taps of one level, in `taps_`, and how far the last of them reaches.
  struct Level {
    int32_t first_tap, tap_count;
    int64_t reach;
  };

  void run_rows(Kernel kernel, const KernelArguments& arguments, Level level, Loop rows,
                int64_t length, IndexPair origin, double divisor = 1) const;
  void run_batch(const Operands& operands, Loop rows, IndexPair origin) const;

  const Reduction* kernels_;
  SizedPass pass_;
  DoublingBuffer buffer_;
  int64_t source_length_, result_length_, lead_;  // of a row; `lead_` is its padding at the start
  Loop row_loops_[3];
  std::vector<Level> levels_;
  std::vector<Tap> taps_;
  int64_t prefetch_steps_;
};

}  // namespace jaxpool::cpu
