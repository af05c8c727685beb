#include "cpu/ops/passes/row_permutations.h"

#include <cstring>

namespace jaxpool::cpu {
namespace {

constexpr int64_t kNoDigit = 1 << 14;  // no offset of one byte has it, whatever is added

}  // namespace

// Runs of equal length and equal number have their taps in the same places. Uneven bins do if their
// edges have been rounded alike, which would not fix the digits of a gradient; none gathers them.
int64_t RowPermutations::pattern_of(const AxisMap& map, Run pixels) const {
  if (!map.axis.adaptive) return map.signature(pixels)[0];
  const auto phase = int32_t(pixels.first * map.sources() % map.results());
  int32_t rounded_up = 0;
  for (const int32_t carry : carries_) rounded_up += (phase >= carry) + (phase > carry);
  return rounded_up;
}

int32_t RowPermutations::add_table(std::span<const int64_t> lanes) {
  const size_t first = tables_.size();
  tables_.resize(first + lanes_ * lane_bytes_);
  visit_bits(lane_bytes_, [&]<class Bits>(Bits) {
    for (size_t i = 0; i < lanes.size(); ++i) {
      const auto bits = Bits(lanes[i]);
      std::memcpy(&tables_[first + i * sizeof bits], &bits, sizeof bits);
    }
  });
  return int32_t(first);
}

LanePattern RowPermutations::add_pattern(const SizedPass& pass, Run pixels) {
  const AxisMap& map = *pass.axes[kLastAxis].map;
  const int64_t channels = pass.shape[kChannel], first_source = map.hull(pixels).first;
  Run taps[kMaxLanes];
  int64_t most = 0;
  map.for_each(pixels.first, pixels.count, 1, [&](int64_t pixel, Run sources) {
    taps[pixel - pixels.first] = sources, most = greater(most, sources.count);
  });
  // From a pixel's number, plus `per_channel` for each further channel.
  const auto table = [&](int per_channel, auto number) {
    int64_t lanes[kMaxLanes], *lane = lanes;
    for (int64_t i = 0; i < pixels.count; ++i) {
      const int64_t first = number(pixels.first + i, taps[i]);
      for (int64_t c = 0; c < channels; ++c) *lane++ = first + c * per_channel;
    }
    return add_table({lanes, lane});
  };

  const auto divisor = [&](int64_t pixel, Run own) {
    return pass.divisor_of(kLastAxis, pixel, own.count);
  };
  const LanePattern pattern{int32_t(picks_.size()), int32_t(most),
                            pass.divisor_rule == Divisor::kConstant ? -1 : table(0, divisor)};
  for (int64_t tap = 0; tap < most; ++tap) {
    // A lane that has run out of taps repeats its last, which changes no extremum.
    const auto source = [&](Run own) { return own.first + lesser(tap, own.count - 1) * map.step; };
    const auto index = [&](int64_t, Run own) {
      return own.count ? (source(own) - first_source) * channels : 0;
    };
    const auto label = [&](int64_t pixel, Run own) -> int64_t {
      if (pass.method != Method::kGatherGradient) return tap < own.count ? -1 : 0;
      if (tap >= own.count) return kNoDigit;
      return (pixel - map.axis.taps(source(own)).first) / map.axis.dilation;
    };
    picks_.push_back({table(1, index), table(0, label)});
  }
  return pattern;
}

void RowPermutations::plan(const Kernels& kernels, const SizedPass& pass) {
  const PassAxis& role = pass.axes[kLastAxis];
  const AxisMap& map = *role.map;
  const int64_t width = pass.shape[3], channels = pass.shape[kChannel];
  const auto signature = map.signature({role.first_result, width});
  if (signature == signature_) return;
  signature_ = signature;

  lanes_ = kernels.reduction.layout.lanes, lane_bytes_ = kernels.isa.machine.vector_bytes / lanes_;
  const int64_t together = permuted_pixels(map, channels, lanes_);
  carries_.clear(), groups_.clear();
  for (int64_t edge = 0; map.axis.adaptive && edge <= together; ++edge) {
    const int64_t bins = map.results();
    carries_.push_back(int32_t((bins - edge * map.sources() % bins) % bins));
  }

  for (int64_t done = 0; done < width; done += together) {
    const Run pixels{role.first_result + done, lesser(together, width - done)};
    const auto [found, is_new] =
        patterns_.try_emplace(pattern_of(map, pixels) * (kMaxLanes + 1) + pixels.count);
    if (is_new) found->second = add_pattern(pass, pixels);
    const int64_t source = greater(0, map.hull(pixels).first - role.first_source);
    groups_.push_back({found->second, int32_t(source * channels),
                       int32_t(lesser((pass.source_shape[3] - source) * channels, 2 * lanes_)),
                       int32_t(done * channels),
                       int32_t(lesser((width - done) * channels, lanes_))});
  }
}

void RowPermutations::lend_to(KernelArguments& arguments) const {
  arguments.groups = groups_, arguments.picks = picks_.data(),
  arguments.lane_tables = tables_.data();
}

}  // namespace jaxpool::cpu
