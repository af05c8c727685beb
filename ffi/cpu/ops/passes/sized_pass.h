// One pass of a schedule, applied to one shape of tile.
#pragma once

#include "cpu/plan/passes.h"

namespace jaxpool::cpu {

// What a pass does along one pooled axis.
struct PassAxis {
  const AxisMap* map;
  bool pools = false;                          // or else takes each position as it is
  int64_t first_result = 0, first_source = 0;  // where the tile lies
};

struct SizedPass : Pass {
  Storage reads, writes;
  Dims source_shape, shape;  // the latter of the result
  Dims source_pitches, result_pitches;
  PassAxis axes[kMaxAxes];
  int plain_run;
  // Under any rule but the constant one, the results must be the windows.
  Divisor divisor_rule = Divisor::kConstant;
  double divisor = 1;

  // Axis `a`'s factor in the divisor of window `o`, which has `taps` real taps.
  int32_t divisor_of(int a, int64_t o, int64_t taps) const {
    const Axis& axis = axes[a].map->axis;
    if (divisor_rule == Divisor::kConstant) return 1;
    const bool counts_padding =
        divisor_rule == Divisor::kPaddedTaps && !axis.adaptive && taps < axis.window;
    return int32_t(counts_padding ? axis.divisor(divisor_rule, o) : greater(1, taps));
  }

  // The loop over one dimension that the pass does not pool.
  Loop loop(int dim) const { return {shape[dim], {source_pitches[dim], result_pitches[dim]}}; }
};

// The kernels of a call, and how wide its arrays are.
struct Kernels {
  const InstructionSet& isa;
  const Reduction& reduction;
  const Conversions& conversions;
  Widths widths[2];  // by Storage
};

}  // namespace jaxpool::cpu
