#include "cpu/plan/pass_plan.h"

#include <algorithm>

#include "cpu/tuning.h"

namespace jaxpool::cpu {

PassPlan::Segment PassPlan::position(int a, int64_t i) const {
  const PassAxis& role = spec_.axes[a];
  const AxisMap& map = *role.map;
  const int64_t result = role.first_result + i;
  Segment segment{{i, i}, {}, {}};
  if (role.pools) {
    const Run sources = map.at(result);
    segment.at.source = sources.count ? sources.first - role.first_source : 0;
    segment.taps.count = int32_t(sources.count);
    if (spec_.method == PassSpec::kGatherGradient && sources.count) {
      const int64_t digit = (result - map.axis.start(sources.first)) / map.axis.dilation;
      segment.taps.digit = int32_t(digit);
      segment.taps.digit_limit = int32_t(lesser(digit, result / map.axis.dilation));
    }
  } else if (role.divides) {
    segment.taps.count = map.axis.taps(result).count > 0;
  }
  if (role.divides) segment.divisor = map.axis.divisor(spec_.divisor_rule, result);
  return segment;
}

void PassPlan::segment_axis(int a) {
  const PassAxis& role = spec_.axes[a];
  const AxisMap& map = *role.map;
  const int64_t size = spec_.shape[a + 1];
  // Going backward at a long stride, neighbours are alike too, and they are better kept together.
  const bool is_coarse = role.pools && map.period() >= kUnroll;
  const int64_t period = role.pools && !is_coarse ? map.period() : 1;
  const IndexPair regular_step{role.pools ? map.shift() : 1, period};
  const Run regular = role.pools || role.divides ? map.regular : Run{role.first_result, size};
  const int64_t regular_first = regular.first - role.first_result;
  const int64_t regular_end = lesser(size, regular_first + regular.count);

  auto& segments = segments_[a + 1];
  for (int64_t phase = 0; phase < lesser(period, size); ++phase) {
    for (int64_t i = phase; i < size;) {
      Segment next = position(a, i);
      if (!is_coarse && i >= regular_first && i < regular_end) {
        next.loop = {ceil_div(regular_end - i, period), regular_step};
      }
      if (next.taps.count == 0) next.at.source = next.loop.step.source = 0;
      i += next.loop.count * period;
      if (!segments.empty() && next.loop.count == 1) {
        Segment& last = segments.back();
        const IndexPair step = last.loop.count > 1 ? last.loop.step : next.at + last.at * -1;
        if (last.taps == next.taps && last.divisor == next.divisor &&
            last.at + step * last.loop.count == next.at) {
          last.loop = {last.loop.count + 1, step};
          continue;
        }
      }
      segments.push_back(next);
    }
  }
  for (Segment& segment : segments) {
    for (IndexPair* place : {&segment.at, &segment.loop.step}) {
      *place = {place->source * spec_.source_pitches[a + 1],
                place->result * spec_.result_pitches[a + 1]};
    }
  }
}

// Among elements, the last vector overlaps the one before it. Among partials it has its own place.
void PassPlan::segment_channels() {
  const int lanes = kernels_->layout.lanes;
  const int64_t channels = spec_.shape[kChannel], whole = channels / lanes * lanes;
  auto& segments = segments_[kChannel];
  if (whole > 0) segments.push_back({{}, {whole / lanes, {lanes, lanes}}, {}, 1, lanes});
  if (whole == channels) return;
  const auto last = [&](Storage storage) {
    return storage == kPartials || spec_.method == PassSpec::kWalk ? whole : channels - lanes;
  };
  segments.push_back({{last(spec_.reads), last(spec_.writes)}, {}, {}, 1, int(channels - whole)});
}

void PassPlan::list_taps(Box& box, TapShape shape) {
  box.tap_count = shape[0].count * shape[1].count * shape[2].count;
  if (box.tap_count == 0) return;
  const bool is_gradient = spec_.method == PassSpec::kGatherGradient;
  // Along the leading axis, the list of the longest window starts with that of any other.
  const auto* leading = std::ranges::find_if(spec_.axes, &PassAxis::pools);
  if (!is_gradient && leading != std::end(spec_.axes)) {
    shape[leading - spec_.axes].count = int32_t(leading->map->max_taps());
  }
  for (const auto& [listed, first] : tap_lists_) {
    if (listed == shape) return void(box.first_tap = first);
  }
  tap_lists_.emplace_back(shape, box.first_tap = int32_t(taps_.size()));

  const auto digit = [&](int a, int64_t tap) {
    const AxisMap& map = *spec_.axes[a].map;
    if (is_gradient) {
      const int64_t fall = map.step * map.axis.stride / map.axis.dilation;
      tap = lesser(shape[a].digit - tap * fall, shape[a].digit_limit);
    }
    return uint32_t(tap) * pass_.digit_weight[a];
  };
  for (int d = 0; d < shape[0].count; ++d) {
    for (int h = 0; h < shape[1].count; ++h) {
      for (int w = 0; w < shape[2].count; ++w) {
        taps_.push_back({d * pass_.tap_pitch[0] + h * pass_.tap_pitch[1] + w * pass_.tap_pitch[2],
                         digit(0, d) + digit(1, h) + digit(2, w)});
      }
    }
  }
}

// The innermost loop that is long enough is unrolled. What it leaves over looks for another.
void PassPlan::add_boxes(LocatedBox like, Loops loops, bool shares_nest) {
  for (int outer = kDims - 2, inner = kDims - 1; outer >= 0; --outer) {
    if (loops[inner].count == 1 || loops[outer].step == loops[inner].step * loops[inner].count) {
      if (loops[inner].count == 1) loops[inner].step = loops[outer].step;
      loops[inner].count *= std::exchange(loops[outer], {}).count;
    } else if (loops[outer].count > 1) {
      std::swap(loops[--inner], loops[outer]);
    }
  }
  int unrolled = kDims - 1;
  for (int dim = kDims - 2; dim >= 0 && loops[unrolled].count < kUnroll; --dim) {
    if (loops[dim].count > loops[unrolled].count) unrolled = dim;
  }
  const auto [count, step] = loops[unrolled];
  const int64_t groups = greater(1, count / kUnroll);

  LocatedBox located = like;
  for (int i = 0; i < kUnroll; ++i) located.box.unrolled[i] = step * lesser(i, count - 1);
  Loops rest = loops;
  rest[unrolled] = {groups, step * kUnroll};
  if (groups == 1) std::rotate(rest.begin(), rest.begin() + unrolled, rest.begin() + unrolled + 1);
  located.box.outer = rest[kDims - 2], located.box.inner = rest[kDims - 1];
  if (!shares_nest) {
    nests_.push_back({{rest[0], rest[1], std::exchange(rest[2], {})}, boxes_.size(), 0});
  }
  // A box runs two loops, and a shared plane can leave a third.
  for (int64_t i = 0; i < rest[2].count; ++i, located.at = located.at + rest[2].step) {
    boxes_.push_back(located);
    ++nests_.back().box_count;
  }

  if (count > groups * kUnroll) {
    like.at = like.at + step * (groups * kUnroll);
    loops[unrolled].count = count - groups * kUnroll;
    add_boxes(like, loops, shares_nest);
  }
}

void PassPlan::plan(const Reduction& kernels, const PassSpec& spec) {
  spec_ = spec, kernels_ = &kernels, pass_ = {}, stack_bytes_ = 0;
  for (auto& segments : segments_) segments.clear();
  windows_.clear(), taps_.clear(), tap_lists_.clear(), boxes_.clear(), nests_.clear();
  if (volume(spec.shape) == 0) return;

  const bool scans = spec.method == PassSpec::kScan;
  uint32_t weight = 1;
  for (int a = kMaxAxes - 1; a >= 0; --a) {
    const AxisMap& map = *spec.axes[a].map;
    pass_.tap_pitch[a] = map.max_taps() > 1 ? map.step * spec.source_pitches[a + 1] : 0;
    pass_.digit_weight[a] = std::exchange(weight, weight * uint32_t(map.axis.radix()));
    if (!scans || !spec.axes[a].pools) {
      segment_axis(a);
      continue;
    }
    segments_[a + 1].emplace_back();
    pass_.axis = a, pass_.result_pitch = spec.result_pitches[a + 1];
    stack_bytes_ = map.max_taps() * kUnroll * kernels.layout.lanes * kernels.layout.partial_bytes;
    for (int64_t i = 0; i < spec.shape[a + 1]; ++i) {
      const Segment window = position(a, i);
      windows_.push_back({int32_t(window.at.source), window.taps.count, int32_t(window.divisor)});
    }
  }
  segment_channels();

  const Loop images{spec.shape[0], {spec.source_pitches[0], spec.result_pitches[0]}};
  const bool may_share = !scans && spec.method != PassSpec::kWalk;
  const auto extent = [&](int a) {
    const PassAxis& axis = spec.axes[a];
    const int64_t results = spec.shape[a + 1];
    return axis.pools ? greater(results, axis.map->span(results)) : results;
  };
  const bool by_row =
      may_share && spec.shape[3] * spec.shape[kChannel] >= kLongRow * kernels.layout.lanes;
  const bool by_plane =
      may_share && !by_row &&
      extent(1) * extent(2) * spec.shape[kChannel] >= kLongPlane * kernels.layout.lanes;
  for (const Segment& d : segments_[1]) {
    if (by_plane) nests_.push_back({{images, d.loop, {}}, boxes_.size(), 0});
    for (const Segment& h : segments_[2]) {
      if (by_row) nests_.push_back({{images, d.loop, h.loop}, boxes_.size(), 0});
      for (const Segment& w : segments_[3]) {
        Box box{};
        box.counts[0] = d.taps.count, box.counts[1] = h.taps.count, box.counts[2] = w.taps.count;
        box.divisor = spec.divisor * double(d.divisor) * double(h.divisor) * double(w.divisor);
        if (may_share) list_taps(box, {d.taps, h.taps, w.taps});
        for (const Segment& c : segments_[kChannel]) {
          Loops loops{images, d.loop, h.loop, w.loop, c.loop};
          std::fill_n(loops.begin(), by_row ? 3 : by_plane ? 2 : 0, Loop{});
          add_boxes({box, d.at + h.at + w.at + c.at, c.width}, loops, by_row || by_plane);
        }
      }
    }
  }
}

void PassPlan::run(const Operands& operands) const {
  Pass pass = pass_;
  static_cast<Operands&>(pass) = operands;
  pass.taps = taps_.data();
  pass.windows = windows_.data(), pass.window_count = std::ssize(windows_);
  const Kernel kernel =
      spec_.method == PassSpec::kDirect ? kernels_->direct[spec_.reads][spec_.writes]
      : spec_.method == PassSpec::kScan ? kernels_->scan[spec_.reads][spec_.writes]
      : spec_.method == PassSpec::kWalk ? kernels_->walk
                                        : kernels_->gather_gradient;
  for (const LoopNest& nest : nests_) {
    const auto& [a, b, c] = nest.loops;
    for (int64_t i = 0; i < a.count; ++i) {
      for (int64_t j = 0; j < b.count; ++j) {
        for (int64_t k = 0; k < c.count; ++k) {
          const IndexPair at = a.step * i + b.step * j + c.step * k;
          for (size_t n = 0; n < nest.box_count; ++n) {
            const LocatedBox& located = boxes_[nest.first_box + n];
            pass.width = located.width;
            kernel(pass, located.box, at + located.at);
          }
        }
      }
    }
  }
}

}  // namespace jaxpool::cpu
