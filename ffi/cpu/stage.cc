#include "cpu/stage.h"

#include <algorithm>

namespace jaxpool::cpu {
namespace {

// A row or a plane of this many vectors is finished before the next is begun, so that memory
// streams in order. Shorter ones are better taken several at once.
constexpr int64_t kLongRow = 128, kLongPlane = 1024;

}  // namespace

Stage::Stretch Stage::position(int a, int64_t i) const {
  const Treatment& treatment = spec_.axes[a];
  const Reach& reach = *treatment.reach;
  const int64_t result = treatment.first_result + i;
  Stretch stretch{{i, i}, {}, {}};
  if (treatment.pools) {
    const Run sources = reach.at(result);
    stretch.at.source = sources.count ? sources.first - treatment.first_source : 0;
    stretch.taps.count = int32_t(sources.count);
    if (spec_.method == StageSpec::kCollect && sources.count) {
      const int64_t digit = (result - reach.axis.start(sources.first)) / reach.axis.dilation;
      stretch.taps.digit = int32_t(digit);
      stretch.taps.digit_limit = int32_t(lesser(digit, result / reach.axis.dilation));
    }
  } else if (treatment.divides) {
    stretch.taps.count = reach.axis.taps(result).count > 0;
  }
  if (treatment.divides) stretch.divisor = reach.axis.divisor(spec_.divisor_rule, result);
  return stretch;
}

void Stage::stretch_axis(int a) {
  const Treatment& treatment = spec_.axes[a];
  const Reach& reach = *treatment.reach;
  const int64_t size = spec_.shape[a + 1];
  // Going backward at a long stride, neighbours are alike too, and they are better kept together.
  const bool is_coarse = treatment.pools && reach.period() >= kAbreast;
  const int64_t period = treatment.pools && !is_coarse ? reach.period() : 1;
  const Place regular_step{treatment.pools ? reach.shift() : 1, period};
  const Run regular =
      treatment.pools || treatment.divides ? reach.regular : Run{treatment.first_result, size};
  const int64_t regular_first = regular.first - treatment.first_result;
  const int64_t regular_end = lesser(size, regular_first + regular.count);

  auto& stretches = stretches_[a + 1];
  for (int64_t phase = 0; phase < lesser(period, size); ++phase) {
    for (int64_t i = phase; i < size;) {
      Stretch next = position(a, i);
      if (!is_coarse && i >= regular_first && i < regular_end) {
        next.loop = {ceil_div(regular_end - i, period), regular_step};
      }
      if (next.taps.count == 0) next.at.source = next.loop.step.source = 0;
      i += next.loop.count * period;
      if (!stretches.empty() && next.loop.count == 1) {
        Stretch& last = stretches.back();
        const Place step = last.loop.count > 1 ? last.loop.step : next.at + last.at * -1;
        if (last.taps == next.taps && last.divisor == next.divisor &&
            last.at + step * last.loop.count == next.at) {
          last.loop = {last.loop.count + 1, step};
          continue;
        }
      }
      stretches.push_back(next);
    }
  }
  for (Stretch& stretch : stretches) {
    for (Place* place : {&stretch.at, &stretch.loop.step}) {
      *place = {place->source * spec_.source_pitches[a + 1],
                place->result * spec_.result_pitches[a + 1]};
    }
  }
}

// Among elements, the last vector overlaps the one before it. Among partials it has its own place.
void Stage::stretch_channels() {
  const int lanes = kernels_->lanes;
  const int64_t channels = spec_.shape[kChannel], whole = channels / lanes * lanes;
  auto& stretches = stretches_[kChannel];
  if (whole > 0) stretches.push_back({{}, {whole / lanes, {lanes, lanes}}, {}, 1, lanes});
  if (whole == channels) return;
  const auto last = [&](Storage storage) {
    return storage == kPartials || spec_.method == StageSpec::kWalk ? whole : channels - lanes;
  };
  stretches.push_back({{last(spec_.reads), last(spec_.writes)}, {}, {}, 1, int(channels - whole)});
}

void Stage::list_taps(Box& box, TapShape shape) {
  box.tap_count = shape[0].count * shape[1].count * shape[2].count;
  if (box.tap_count == 0) return;
  const bool collects = spec_.method == StageSpec::kCollect;
  // Along the leading axis, the list of the longest window starts with that of any other.
  const auto* leading = std::ranges::find_if(spec_.axes, &Treatment::pools);
  if (!collects && leading != std::end(spec_.axes)) {
    shape[leading - spec_.axes].count = int32_t(leading->reach->most_taps());
  }
  for (const auto& [listed, first] : tap_lists_) {
    if (listed == shape) return void(box.first_tap = first);
  }
  tap_lists_.emplace_back(shape, box.first_tap = int32_t(taps_.size()));

  const auto digit = [&](int a, int64_t tap) {
    const Reach& reach = *spec_.axes[a].reach;
    if (collects) {
      const int64_t fall = reach.step * reach.axis.stride / reach.axis.dilation;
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

// The innermost loop that is long enough goes abreast. What it leaves over looks for another.
void Stage::add_boxes(PlacedBox like, Loops loops, bool share_a_sweep) {
  for (int outer = kDims - 2, inner = kDims - 1; outer >= 0; --outer) {
    if (loops[inner].count == 1 || loops[outer].step == loops[inner].step * loops[inner].count) {
      if (loops[inner].count == 1) loops[inner].step = loops[outer].step;
      loops[inner].count *= std::exchange(loops[outer], {}).count;
    } else if (loops[outer].count > 1) {
      std::swap(loops[--inner], loops[outer]);
    }
  }
  int abreast = kDims - 1;
  for (int dim = kDims - 2; dim >= 0 && loops[abreast].count < kAbreast; --dim) {
    if (loops[dim].count > loops[abreast].count) abreast = dim;
  }
  const auto [count, step] = loops[abreast];
  const int64_t groups = greater(1, count / kAbreast);

  PlacedBox placed = like;
  for (int i = 0; i < kAbreast; ++i) placed.box.abreast[i] = step * lesser(i, count - 1);
  Loops rest = loops;
  rest[abreast] = {groups, step * kAbreast};
  if (groups == 1) std::rotate(rest.begin(), rest.begin() + abreast, rest.begin() + abreast + 1);
  placed.box.outer = rest[kDims - 2], placed.box.inner = rest[kDims - 1];
  if (!share_a_sweep) {
    sweeps_.push_back({{rest[0], rest[1], std::exchange(rest[2], {})}, boxes_.size(), 0});
  }
  // A box runs two loops, and a shared plane can leave a third.
  for (int64_t i = 0; i < rest[2].count; ++i, placed.at = placed.at + rest[2].step) {
    boxes_.push_back(placed);
    ++sweeps_.back().box_count;
  }

  if (count > groups * kAbreast) {
    like.at = like.at + step * (groups * kAbreast);
    loops[abreast].count = count - groups * kAbreast;
    add_boxes(like, loops, share_a_sweep);
  }
}

void Stage::plan(const Reduction& kernels, const StageSpec& spec) {
  spec_ = spec, kernels_ = &kernels, pass_ = {}, stack_bytes_ = 0;
  for (auto& stretches : stretches_) stretches.clear();
  windows_.clear(), taps_.clear(), tap_lists_.clear(), boxes_.clear(), sweeps_.clear();
  if (volume(spec.shape) == 0) return;

  const bool scans = spec.method == StageSpec::kScan;
  uint32_t weight = 1;
  for (int a = kMaxAxes - 1; a >= 0; --a) {
    const Reach& reach = *spec.axes[a].reach;
    pass_.tap_pitch[a] = reach.most_taps() > 1 ? reach.step * spec.source_pitches[a + 1] : 0;
    pass_.digit_weight[a] = std::exchange(weight, weight * uint32_t(reach.axis.radix()));
    if (!scans || !spec.axes[a].pools) {
      stretch_axis(a);
      continue;
    }
    stretches_[a + 1].emplace_back();
    pass_.axis = a, pass_.result_pitch = spec.result_pitches[a + 1];
    stack_bytes_ = reach.most_taps() * kAbreast * kernels.lanes * kernels.partial_bytes;
    for (int64_t i = 0; i < spec.shape[a + 1]; ++i) {
      const Stretch window = position(a, i);
      windows_.push_back({int32_t(window.at.source), window.taps.count, int32_t(window.divisor)});
    }
  }
  stretch_channels();

  const Loop images{spec.shape[0], {spec.source_pitches[0], spec.result_pitches[0]}};
  const bool may_share = !scans && spec.method != StageSpec::kWalk;
  const auto extent = [&](int a) {
    const Treatment& axis = spec.axes[a];
    const int64_t results = spec.shape[a + 1];
    return axis.pools ? greater(results, axis.reach->span(results)) : results;
  };
  const bool by_row = may_share && spec.shape[3] * spec.shape[kChannel] >= kLongRow * kernels.lanes;
  const bool by_plane = may_share && !by_row &&
                        extent(1) * extent(2) * spec.shape[kChannel] >= kLongPlane * kernels.lanes;
  for (const Stretch& d : stretches_[1]) {
    if (by_plane) sweeps_.push_back({{images, d.loop, {}}, boxes_.size(), 0});
    for (const Stretch& h : stretches_[2]) {
      if (by_row) sweeps_.push_back({{images, d.loop, h.loop}, boxes_.size(), 0});
      for (const Stretch& w : stretches_[3]) {
        Box box{};
        box.counts[0] = d.taps.count, box.counts[1] = h.taps.count, box.counts[2] = w.taps.count;
        box.divisor = spec.divisor * double(d.divisor) * double(h.divisor) * double(w.divisor);
        if (may_share) list_taps(box, {d.taps, h.taps, w.taps});
        for (const Stretch& c : stretches_[kChannel]) {
          Loops loops{images, d.loop, h.loop, w.loop, c.loop};
          std::fill_n(loops.begin(), by_row ? 3 : by_plane ? 2 : 0, Loop{});
          add_boxes({box, d.at + h.at + w.at + c.at, c.width}, loops, by_row || by_plane);
        }
      }
    }
  }
}

void Stage::run(const Operands& operands) const {
  Pass pass = pass_;
  static_cast<Operands&>(pass) = operands;
  pass.taps = taps_.data();
  pass.windows = windows_.data(), pass.window_count = std::ssize(windows_);
  const Kernel kernel =
      spec_.method == StageSpec::kDirect ? kernels_->direct[spec_.reads][spec_.writes]
      : spec_.method == StageSpec::kScan ? kernels_->scan[spec_.reads][spec_.writes]
      : spec_.method == StageSpec::kWalk ? kernels_->walk
                                         : kernels_->collect;
  for (const Sweep& sweep : sweeps_) {
    const auto& [a, b, c] = sweep.loops;
    for (int64_t i = 0; i < a.count; ++i) {
      for (int64_t j = 0; j < b.count; ++j) {
        for (int64_t k = 0; k < c.count; ++k) {
          const Place at = a.step * i + b.step * j + c.step * k;
          for (size_t n = 0; n < sweep.box_count; ++n) {
            const PlacedBox& placed = boxes_[sweep.first_box + n];
            pass.width = placed.width;
            kernel(pass, placed.box, at + placed.at);
          }
        }
      }
    }
  }
}

}  // namespace jaxpool::cpu
