// Divides each pixel of a tile by the divisor of its own window, from elements to partial sums or
// the other way round. Unlike a box, it lets the lanes of one vector have different divisors.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/ops/passes/sized_pass.h"

namespace jaxpool::cpu {

class DivisionPass {
 public:
  void plan(const Kernels& kernels, const SizedPass& pass) {
    kernels_ = &kernels, pass_ = pass;
    const int64_t channels = pass.shape[kChannel];
    by_rows_ = channels < kLongPixel && pass.loop(3).step == IndexPair{channels, channels};
    for (int a = 0; a < kMaxAxes; ++a) {
      const int64_t copies = a == kLastAxis && by_rows_ ? channels : 1;
      divisors_[a].assign(pass.shape[a + 1] * copies + kMaxLanes, 1);
      int32_t* next = divisors_[a].data();
      const PassAxis& axis = pass.axes[a];
      axis.map->for_each(axis.first_result, pass.shape[a + 1], 1, [&](int64_t o, Run taps) {
        next = std::fill_n(next, copies, pass.divisor_of(a, o, taps.count));
      });
    }
    if (!by_rows_) ones_.resize(channels + kMaxLanes, 1);
    reciprocals_.clear();
    if (!avoids_dividing(kernels.widths[kPartials].value, kernels.isa.machine)) return;
    if (run_count() < kMinReciprocalUses || !is_moderate(pass.divisor)) return;
    reciprocals_.resize(along_run().size());
    std::ranges::transform(along_run(), reciprocals_.begin(),
                           [](int32_t n) { return 1 / float(n); });
  }

  void run(const Operands& operands) const {
    const auto divide = kernels_->conversions.divide[pass_.reads];
    const int source_bytes = kernels_->widths[pass_.reads].value;
    const int result_bytes = kernels_->widths[pass_.writes].value;
    const auto [images, depth, height, width, channels] = pass_.shape;
    Divisors divisors{along_run().data(), reciprocals_.empty() ? nullptr : reciprocals_.data(), 1};
    for (Dims at{}; at[0] < images; ++at[0]) {
      for (at[1] = 0; at[1] < depth; ++at[1]) {
        for (at[2] = 0; at[2] < height; ++at[2]) {
          const double factor = pass_.divisor * divisors_[0][at[1]] * divisors_[1][at[2]];
          for (at[3] = 0; at[3] < width; at[3] += pixels_per_run()) {
            divisors.factor = by_rows_ ? factor : factor * divisors_[kLastAxis][at[3]];
            divide(
                advanced(operands.source.values, index_of(at, pass_.source_pitches), source_bytes),
                advanced(operands.result.values, index_of(at, pass_.result_pitches), result_bytes),
                run_length(), divisors, *operands.prefetcher);
          }
        }
      }
    }
  }

  int64_t scratch_bytes() const { return 0; }
  int64_t prefetch_steps() const {
    const int lanes = kernels_->isa.machine.vector_bytes / kernels_->widths[kPartials].value;
    return run_count() * ceil_div(run_length(), kUnroll * lanes);
  }

 private:
  int64_t pixels_per_run() const { return by_rows_ ? pass_.shape[3] : 1; }
  int64_t run_length() const { return pixels_per_run() * pass_.shape[kChannel]; }
  int64_t run_count() const { return volume(pass_.shape) / run_length(); }
  const std::vector<int32_t>& along_run() const { return by_rows_ ? divisors_[kLastAxis] : ones_; }

  const Kernels* kernels_;
  SizedPass pass_;
  bool by_rows_;  // if so, the divisors of the last axis are repeated for each channel
  std::vector<int32_t> divisors_[kMaxAxes], ones_;
  std::vector<float> reciprocals_;  // of those along a run
};

}  // namespace jaxpool::cpu
