#include "cpu/ops/passes/box_pass.h"

#include <algorithm>

#include "cpu/tuning.h"

namespace jaxpool::cpu {

BoxPass::Segment BoxPass::position(int a, int64_t i) const {
  const PassAxis& role = pass_.axes[a];
  const AxisMap& map = *role.map;
  const int64_t result = role.first_result + i;
  Segment segment{{i, i}, {}, {}};
  if (role.pools) {
    const Run sources = map.at(result);
    segment.at.source = sources.count ? sources.first - role.first_source : 0;
    segment.taps.count = int32_t(sources.count);
    if (pass_.method == Method::kGatherGradient && sources.count) {
      const int64_t digit = (result - map.axis.start(sources.first)) / map.axis.dilation;
      segment.taps.digit = int32_t(digit);
      segment.taps.digit_limit = int32_t(lesser(digit, result / map.axis.dilation));
    }
  }
  if (pass_.divisor_rule != Divisor::kConstant)
    segment.divisor = map.axis.divisor(pass_.divisor_rule, result);
  return segment;
}

void BoxPass::segment_axis(int a) {
  const PassAxis& role = pass_.axes[a];
  const AxisMap& map = *role.map;
  const int64_t size = pass_.shape[a + 1];
  // Going backward at a long stride, neighbours are alike too, and they may make fewer segments.
  const bool is_coarse =
      role.pools && map.period() >= kUnroll && map.period() * map.period() > size;
  const bool has_digits = pass_.method == Method::kGatherGradient;
  const int64_t period = role.pools && !is_coarse ? map.period() : 1;
  const IndexPair regular_step{role.pools ? map.shift() : 1, period};
  const bool has_edges = role.pools || pass_.divisor_rule != Divisor::kConstant;
  const Run regular = has_edges ? map.regular : Run{role.first_result, size};
  const int64_t regular_first = regular.first - role.first_result;
  const int64_t regular_end = lesser(size, regular_first + regular.count);

  auto& segments = segments_[a + 1];
  for (int64_t phase = 0; phase < lesser(period, size); ++phase) {
    for (int64_t i = phase; i < size;) {
      Segment next = position(a, i);
      if (!is_coarse && i >= regular_first && i < regular_end) {
        next.loop = {ceil_div(regular_end - i, period), regular_step};
      } else if (role.pools && period == 1 && !has_digits) {
        next.loop = {lesser(size - i, map.identical_from(role.first_result + i)), {0, 1}};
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
      *place = {place->source * pass_.source_pitches[a + 1],
                place->result * pass_.result_pitches[a + 1]};
    }
  }
}

// The last vector overlaps the one before it. A gradient's partial results have their lanes in no
// order, so there it takes a place of its own.
void BoxPass::segment_channels() {
  const int lanes = kernels_->layout.lanes;
  const int64_t channels = pass_.shape[kChannel], last = greater(0, channels - lanes);
  auto& segments = segments_[kChannel];
  if (channels >= lanes) segments.push_back({{}, {channels / lanes, {lanes, lanes}}, {}});
  const auto place = [&](Storage storage) {
    const bool is_apart = pass_.method == Method::kGatherGradient && storage == kPartials;
    return is_apart ? channels / lanes * lanes : last;
  };
  if (channels % lanes != 0)
    segments.push_back({{place(pass_.reads), place(pass_.writes)}, {}, {}});
}

// Dilated windows are listed phase by phase, so that those which share taps come together.
void BoxPass::list_windows(int a) {
  const PassAxis& role = pass_.axes[a];
  const AxisMap& map = *role.map;
  const int64_t size = pass_.shape[a + 1], longest = max_block(pass_.method, map, size);
  const int64_t phases = longest > 1 ? map.phases() : 1;
  const int64_t channels = pass_.shape[kChannel];
  const bool has_adjacent_results = pass_.result_pitches[a + 1] == channels;
  const bool repeats =
      is_narrow_ && longest == 1 && has_adjacent_results && repeats_results(map, size);
  int64_t listed = repeats ? 0 : size;
  for (int64_t i = 0; repeats && i < size; i += map.identical_from(role.first_result + i)) ++listed;
  if (std::ssize(windows_) < listed) windows_.resize(listed), blocks_.resize(listed);

  // Listing can take as long as a narrow pass, so what its stores might alias is copied first.
  const PassAxis where = role;
  const bool divides = pass_.divisor_rule != Divisor::kConstant;
  const int64_t step = map.step;
  Window* window = windows_.data();
  Block* block = blocks_.data();
  int64_t steps = 0;  // one for each window, and for each further tap of a block's first
  int64_t block_first = 0, block_taps = 0;
  const auto add = [&](int64_t i, Run taps, int64_t copies = 1) __attribute__((always_inline)) {
    int64_t first = taps.first - block_first;
    if (step > 1) first /= step;
    if (longest > 1 && taps.count > 0 && first < block_taps && block_taps > 0 &&
        block[-1].window_count < longest) {
      ++block[-1].window_count, ++steps;
    } else {
      block_first = taps.first, block_taps = taps.count, first = 0;
      steps += greater(1, taps.count);
      *block++ = {int32_t(taps.count ? taps.first - where.first_source : 0), 1};
    }
    *window++ = {int32_t(first), int32_t(first + taps.count), int32_t(i - where.first_result),
                 divides ? pass_.divisor_of(a, i, taps.count) : 1, int32_t(copies)};
  };
  if (repeats) {
    for (int64_t i = role.first_result, end = i + size; i < end; i += window[-1].copies) {
      add(i, map.at(i), lesser(end - i, map.identical_from(i)));
    }
  } else {
    for (int64_t phase = 0; phase < lesser(phases, size); ++phase, block_taps = 0) {
      map.for_each(role.first_result + phase, ceil_div(size - phase, phases), phases, add);
    }
  }
  arguments_.blocks = {blocks_.data(), block}, arguments_.windows = windows_.data();

  const LaneLayout layout = kernels_->layout;
  arguments_.axis_pitch = pass_.loop(a + 1).step;
  arguments_.tap_pitch = tap_pitches_[a];
  arguments_.plain_run = pass_.plain_run;
  arguments_.channels = int(lesser(pass_.shape[kChannel], layout.lanes));
  arguments_.taps_per_vector =
      arguments_.tap_pitch == channels ? layout.lanes / arguments_.channels : 1;
  arguments_.has_short_windows =
      longest == 1 && map.max_taps() <= lesser(kMaxShortWindow, pass_.plain_run);
  arguments_.writes_partials = pass_.writes == kPartials;
  if (phases == 1 && is_narrow_ && has_adjacent_results) {
    arguments_.spilling_results = int32_t(size - ceil_div(layout.lanes, arguments_.channels));
  }
  scratch_bytes_ = suffix_bytes(longest, is_narrow_, layout);
  if (!is_direct_) prefetch_steps_ = prefetch_steps_ / size * steps;
}

void BoxPass::list_taps(Box& box, TapShape shape) {
  box.tap_count = shape[0].count * shape[1].count * shape[2].count;
  if (box.tap_count == 0) return;
  const bool is_gradient = pass_.method == Method::kGatherGradient;
  // Along the leading axis, the list of the longest window starts with that of any other.
  const auto* leading = std::ranges::find_if(pass_.axes, &PassAxis::pools);
  if (!is_gradient && leading != std::end(pass_.axes)) {
    shape[leading - pass_.axes].count = int32_t(leading->map->max_taps());
  }
  for (const auto& [listed, first] : tap_lists_) {
    if (listed == shape) return void(box.first_tap = first);
  }
  tap_lists_.emplace_back(shape, box.first_tap = int32_t(taps_.size()));

  const auto digit = [&](int a, int64_t tap) {
    const AxisMap& map = *pass_.axes[a].map;
    if (is_gradient) {
      const int64_t fall = map.step * map.axis.stride / map.axis.dilation;
      tap = lesser(shape[a].digit - tap * fall, shape[a].digit_limit);
    }
    return uint32_t(tap) * digit_weights_[a];
  };
  for (int d = 0; d < shape[0].count; ++d) {
    for (int h = 0; h < shape[1].count; ++h) {
      for (int w = 0; w < shape[2].count; ++w) {
        taps_.push_back({d * tap_pitches_[0] + h * tap_pitches_[1] + w * tap_pitches_[2],
                         digit(0, d) + digit(1, h) + digit(2, w)});
      }
    }
  }
}

// The innermost loop that is long enough is unrolled. What it leaves over looks for another.
void BoxPass::add_boxes(LocatedBox like, Loops loops, bool shares_nest) {
  for (int outer = kDims - 2, inner = kDims - 1; outer >= 0; --outer) {
    if (loops[inner].count == 1 || loops[outer].step == loops[inner].step * loops[inner].count) {
      if (loops[inner].count == 1) loops[inner].step = loops[outer].step;
      loops[inner].count *= std::exchange(loops[outer], {}).count;
    } else if (loops[outer].count > 1) {
      std::swap(loops[--inner], loops[outer]);
    }
  }
  const int unroll = is_narrow_ ? 1 : kUnroll;
  int unrolled = kDims - 1;
  for (int dim = kDims - 2; dim >= 0 && loops[unrolled].count < unroll; --dim) {
    if (loops[dim].count > loops[unrolled].count) unrolled = dim;
  }
  LocatedBox located = like;
  if (pass_.slides && !is_narrow_ && like.box.tap_count >= kMinSlidingTaps) {
    const auto sliding = std::ranges::find_if(loops, [&](const Loop& loop) {
      return loop.count >= kUnroll && loop.step.source == taps_[like.box.first_tap + 1].at;
    });
    located.box.slides = sliding != loops.end();
    if (located.box.slides) unrolled = int(sliding - loops.begin());
  }
  const auto [count, step] = loops[unrolled];
  const int64_t groups = greater(1, count / unroll);

  for (int i = 0; i < unroll; ++i) located.box.unrolled[i] = step * lesser(i, count - 1);
  Loops rest = loops;
  rest[unrolled] = {groups, step * unroll};
  if (groups == 1) std::rotate(rest.begin(), rest.begin() + unrolled, rest.begin() + unrolled + 1);
  if (is_direct_ && arguments_.windows) {  // the table's axis has left the first loop unused
    std::shift_left(rest.begin(), rest.end() - 1, 1);
    rest[kDims - 2] = {std::ssize(arguments_.blocks), {}};
  }
  located.box.outer = rest[kDims - 2], located.box.inner = rest[kDims - 1];
  if (!shares_nest) {
    nests_.push_back({{rest[0], rest[1], std::exchange(rest[2], {})}, boxes_.size(), 0});
  }
  // A box runs two loops, and a shared plane can leave a third.
  for (int64_t i = 0; i < rest[2].count; ++i, located.at = located.at + rest[2].step) {
    boxes_.push_back(located);
    ++nests_.back().box_count;
  }

  if (count > groups * unroll) {
    like.at = like.at + step * (groups * unroll);
    loops[unrolled].count = count - groups * unroll;
    add_boxes(like, loops, shares_nest);
  }
}

void BoxPass::plan(const Kernels& kernels, const SizedPass& pass) {
  pass_ = pass, kernels_ = &kernels.reduction, arguments_ = {},
  scratch_bytes_ = prefetch_steps_ = 0;
  for (auto& segments : segments_) segments.clear();
  taps_.clear(), tap_lists_.clear(), boxes_.clear(), nests_.clear();
  if (volume(pass.shape) == 0) return;

  const int lanes = kernels_->layout.lanes;
  is_narrow_ = pass.shape[kChannel] < lanes && !pass.permutes_lanes;
  if (is_narrow_ && pass.method != Method::kScan) pass_.method = Method::kTable;
  const bool uses_table = pass_.method == Method::kTable || pass_.method == Method::kScan;
  const auto has_long_windows = [&](const PassAxis& axis) {
    return axis.pools && axis.map->max_taps() > pass.plain_run;
  };
  is_direct_ =
      pass_.method == Method::kDirect || (pass_.method == Method::kTable && !is_narrow_ &&
                                          std::ranges::none_of(pass.axes, has_long_windows));
  prefetch_steps_ =
      ceil_div(volume(pass.shape), is_narrow_ ? pass.shape[kChannel] : lanes * kUnroll);

  uint32_t weight = 1;
  for (int a = kLastAxis; a >= 0; --a) {
    const AxisMap& map = *pass.axes[a].map;
    tap_pitches_[a] = map.max_taps() > 1 ? map.step * pass.source_pitches[a + 1] : 0;
    digit_weights_[a] = std::exchange(weight, weight * uint32_t(map.axis.radix()));
    if (pass.axes[a].pools) arguments_.digit_weight = digit_weights_[a];
    if (uses_table && pass.axes[a].pools) {
      segments_[a + 1].emplace_back().taps.count = int32_t(map.max_taps());
      list_windows(a);
    } else if (pass.permutes_lanes && a == kLastAxis) {  // the kernel walks each row by itself
      segments_[a + 1].emplace_back();
      permutations_.plan(kernels, pass);
      prefetch_steps_ = ceil_div(row_count(pass.shape), kUnroll) * permutations_.group_count();
    } else {
      segment_axis(a);
    }
  }
  segment_channels();

  const Loop images = pass.loop(0);
  const auto extent = [&](int a) {
    const PassAxis& axis = pass.axes[a];
    const int64_t results = pass.shape[a + 1];
    return axis.pools ? greater(results, axis.map->span(results)) : results;
  };
  const bool slides_down = pass.slides && !pass.axes[kLastAxis].pools;
  const bool by_row = !uses_table && !slides_down && !pass.permutes_lanes &&
                      pass.shape[3] * pass.shape[kChannel] >= kLongRow * lanes;
  const bool by_plane =
      pass.permutes_lanes ? pass.shape[2] >= kManyRows
                          : !uses_table && !by_row && !slides_down &&
                                extent(1) * extent(2) * pass.shape[kChannel] >= kLongPlane * lanes;
  for (const Segment& d : segments_[1]) {
    if (by_plane) nests_.push_back({{images, d.loop, {}}, boxes_.size(), 0});
    for (const Segment& h : segments_[2]) {
      if (by_row) nests_.push_back({{images, d.loop, h.loop}, boxes_.size(), 0});
      for (const Segment& w : segments_[3]) {
        Box box{};
        box.divisor = pass.divisor * double(d.divisor) * double(h.divisor) * double(w.divisor);
        if (!uses_table || is_direct_) list_taps(box, {d.taps, h.taps, w.taps});
        for (const Segment& c : segments_[kChannel]) {
          Loops loops{images, d.loop, h.loop, w.loop, c.loop};
          std::fill_n(loops.begin(), by_row ? 3 : by_plane ? 2 : 0, Loop{});
          add_boxes({box, d.at + h.at + w.at + c.at}, loops, by_row || by_plane);
        }
      }
    }
  }
}

Kernel BoxPass::kernel(const Reduction& reduction) const {
  if (pass_.method == Method::kGatherGradient) {
    return pass_.permutes_lanes ? reduction.permuted_gather_gradient
                                : reduction.gather_gradient[pass_.reads][pass_.writes];
  }
  if (pass_.permutes_lanes) return reduction.permuted_direct[pass_.reads][pass_.writes];
  if (is_narrow_) return reduction.narrow_scan[pass_.reads];
  return (is_direct_ ? reduction.direct : reduction.scan)[pass_.reads][pass_.writes];
}

void BoxPass::run(const Operands& operands) const {
  if (nests_.empty()) return;
  KernelArguments arguments = arguments_;
  static_cast<Operands&>(arguments) = operands;
  arguments.taps = taps_.data();
  if (pass_.permutes_lanes) permutations_.lend_to(arguments);
  const Kernel run_box = kernel(*operands.reduction);
  for (const LoopNest& nest : nests_) {
    const auto& [a, b, c] = nest.loops;
    for (int64_t i = 0; i < a.count; ++i) {
      for (int64_t j = 0; j < b.count; ++j) {
        for (int64_t k = 0; k < c.count; ++k) {
          const IndexPair at = a.step * i + b.step * j + c.step * k;
          for (size_t n = 0; n < nest.box_count; ++n) {
            const LocatedBox& located = boxes_[nest.first_box + n];
            run_box(arguments, located.box, at + located.at);
          }
        }
      }
    }
  }
}

}  // namespace jaxpool::cpu
