// Pools along rows of few channels, at any geometry. A batch of rows is transposed, so that each
// lane holds one, and then pooled as if they were channels.
#pragma once

#include "cpu/ops/passes/box_pass.h"

namespace jaxpool::cpu {

class TransposedPass {
 public:
  void plan(const Kernels& kernels, const SizedPass& pass);
  void run(const Operands& operands) const;

  int64_t scratch_bytes() const { return inner_scratch_ + inner_.scratch_bytes(); }
  int64_t prefetch_steps() const { return prefetch_steps_; }

 private:
  const Kernels* kernels_;
  SizedPass pass_;
  BoxPass inner_;
  int64_t batch_;                                                   // in vectors of rows
  int64_t transposed_result_, transposed_offsets_, inner_scratch_;  // places in scratch
  int64_t prefetch_steps_;
};

}  // namespace jaxpool::cpu
