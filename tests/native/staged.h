// Random calls with masks and padding modes, against a reference that takes one tap at a time.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <functional>

#include "arrays.h"
#include "common/staged.h"

namespace jaxpool::test {

using StagedBackend = std::function<void(const StagedProblem&)>;

class StagedChecker {
 public:
  StagedChecker(Random& random, StagedOp op, DType dtype)
      : problem_(shapes(random, op, dtype)),
        geometry_(problem_.plain.geometry),
        x_(problem_.source_dtype, geometry_.in_elements()),
        y_(dtype, geometry_.out_elements()),
        offsets_(problem_.plain.offset_dtype, y_.size),
        mask_(DType::kU8, shared_size(geometry_.in_pixels())),
        per_window_(op == StagedOp::kExtremumOffsets ? offsets_.dtype
                    : dtype == DType::kF64           ? dtype
                                                     : DType::kF32,
                    shared_size(geometry_.out_pixels())) {
    fill(x_, random, true);
    fill(y_, random, true);
    const uint64_t rarity = one_of(random, {2, 10});
    for (int64_t i = 0; i < mask_.size; ++i) mask_.set_bits(i, random() % rarity != 0);
    for (int64_t i = 0; i < per_window_.size; ++i) {
      const double divisor = double(between(random, 1, 9));
      per_window_.set_bits(i, dtype == DType::kF64 ? std::bit_cast<uint64_t>(divisor)
                                                   : std::bit_cast<uint32_t>(float(divisor)));
    }
    Problem& plain = problem_.plain;
    plain.source = (plain.writes_input_shape() ? y_ : x_).data();
    plain.result = (plain.writes_input_shape() ? x_ : y_).data();
    if (plain.has_offsets()) plain.offsets = offsets_.data();
    if (problem_.has_mask) problem_.mask = static_cast<const uint8_t*>(mask_.data());
    if (problem_.has_per_window) problem_.per_window = per_window_.data();
  }

  void check(const std::vector<StagedBackend>& backends) {
    const std::vector<Sum> wanted = reference();
    const std::vector<char> winners = offsets_.copy();
    Array& result = problem_.plain.writes_input_shape() ? x_ : y_;
    for (const StagedBackend& backend : backends) {
      result.poison(0x5a);
      if (problem_.op == StagedOp::kExtremumOffsets) offsets_.poison(0x5a);
      backend(problem_);
      bool is_right = offsets_.copy() == winners;
      for (int64_t i = 0; i < result.size; ++i) {
        is_right &= is_rounded_sum(result[i], wanted[i].value, wanted[i].magnitude, result.dtype);
      }
      if (is_right) continue;
      std::fprintf(stderr, "%s is wrong on %s\n", operation(problem_.op).target,
                   name_of(result.dtype));
      std::exit(1);
    }
  }

 private:
  struct Sum {
    double value = 0, magnitude = 0;
  };

  static StagedProblem shapes(Random& random, StagedOp op, DType dtype) {
    constexpr Op kPlain[] = {Op::kExtremum, Op::kExtremumOffsets, Op::kScatter,
                             Op::kSum,      Op::kSpread,          Op::kSum};
    StagedProblem problem{
        op, {.op = kPlain[int(op)], .geometry = {}, .dtype = dtype, .minimum = bool(random() % 2)}};
    if (op == StagedOp::kByteSum) problem.source_dtype = one_of(random, {DType::kI8, DType::kU8});
    Geometry& geometry = problem.plain.geometry;
    problem.images_per_mask = one_of(random, {1, 1, 5});
    geometry.outer = problem.images_per_mask * between(random, 1, 2);
    geometry.inner = one_of(random, {1, 1, 3, 19});
    const int first = int(between(random, 0, 2));
    const bool is_global = random() % 5 == 0;
    for (int a = first; a < kMaxAxes; ++a) {
      Axis& axis = geometry.axes[a];
      axis.window = between(random, 1, 3), axis.stride = between(random, 1, 3);
      axis.dilation = one_of(random, {1, 1, 2});
      axis.size = axis.extent() + between(random, 1, a == first ? 40 >> (2 - a) : 3);
      axis.pad_low = one_of(random, {-1, 0, 1, 1, 2, 7}),
      axis.pad_high = one_of(random, {0, 1, 1, 7});
      const int64_t slack = axis.size + axis.pad_low + axis.pad_high - axis.extent();
      axis.out = (random() % 2 ? slack / axis.stride : ceil_div(slack, axis.stride)) + 1;
      problem.modes[a] = PaddingMode(is_global ? 0 : random() % 5);
      if (is_global) axis = {axis.size, 1, axis.size};
    }
    problem.plain.offset_dtype = offset_type_for(geometry.offset_count());
    problem.has_mask = op != StagedOp::kScatter && op != StagedOp::kByteSum && random() % 4;
    problem.mask_has_channels = geometry.inner == 1 || random() % 3 == 0;
    const bool may_divide = op >= StagedOp::kSum && is_float(dtype);
    problem.has_per_window =
        problem.has_mask && (op == StagedOp::kExtremumOffsets || (may_divide && random() % 2));
    return problem;
  }

  int64_t mask_channels() const { return problem_.mask_has_channels ? geometry_.inner : 1; }
  int64_t shared_size(int64_t pixels) const {
    return geometry_.outer / problem_.images_per_mask * pixels * mask_channels();
  }

  // Walks from the nearest end, one element at a time.
  int64_t source(int a, int64_t position) const {
    const int64_t size = geometry_.axes[a].size;
    const PaddingMode mode = problem_.modes[a];
    int64_t at = position - problem_.margin(a);
    while (at < 0 || at >= size) {
      const int64_t end = at < 0 ? 0 : size - 1, outwards = at < 0 ? -1 : 1;
      at = mode == PaddingMode::kWrap ? at - outwards * size
           : mode == PaddingMode::kEdge
               ? end
               : 2 * end - at + (mode == PaddingMode::kSymmetric) * outwards;
    }
    return at;
  }

  // The pixel and the offset of each element of a window.
  std::vector<std::pair<int64_t, int64_t>> taps(int64_t window) const {
    std::vector<std::pair<int64_t, int64_t>> taps{{0, 0}};
    int64_t later = geometry_.out_pixels();
    for (int a = 0; a < kMaxAxes; ++a) {
      const Axis axis = problem_.padded(a);
      const Run run = axis.taps(window / (later /= axis.out) % axis.out);
      for (const auto& [pixel, offset] : std::exchange(taps, {})) {
        for (int64_t tap = 0; tap < run.count; ++tap) {
          taps.emplace_back(
              pixel * geometry_.axes[a].size + source(a, run.first + tap * axis.dilation),
              offset * axis.radix() + tap);
        }
      }
    }
    return taps;
  }

  // It also sets the offsets to those of the winners.
  std::vector<Sum> reference() {
    std::vector<Sum> sums(problem_.plain.result_elements());
    const bool is_backward = problem_.plain.writes_input_shape(),
               adds = problem_.op >= StagedOp::kSum;
    const double sign = problem_.plain.minimum ? -1 : 1;
    const int64_t inner = geometry_.inner, pixels = geometry_.in_pixels(),
                  windows = geometry_.out_pixels();
    for (int64_t window = 0; window < windows; ++window) {
      const auto members = taps(window);
      for (int64_t plane = 0; plane < geometry_.outer * inner; ++plane) {
        const int64_t image = plane / inner, c = plane % inner;
        const auto shared = [&](int64_t at, int64_t count) {
          return (image / problem_.images_per_mask * count + at) * mask_channels() +
                 c % mask_channels();
        };
        const int64_t y_at = (image * windows + window) * inner + c;
        const double divisor =
            adds && problem_.has_per_window ? per_window_[shared(window, windows)] : 1;
        const auto add = [&](int64_t x_at) {
          const double term = is_backward ? y_[y_at] / divisor : x_[x_at];
          Sum& sum = sums[is_backward ? x_at : y_at];
          sum.value += term;
          sum.magnitude += adds || is_backward ? std::abs(term) : 0;
        };
        int64_t winner = -1, winning_offset = -1, first_offset = -1;
        for (const auto& [pixel, offset] : members) {
          if (problem_.has_mask && mask_[shared(pixel, pixels)] == 0) continue;
          const int64_t x_at = (image * pixels + pixel) * inner + c;
          if (adds) add(x_at);
          if (winner < 0) first_offset = offset;
          if (winner < 0 || (!std::isnan(x_[winner]) && !(sign * x_[x_at] <= sign * x_[winner]))) {
            winner = x_at, winning_offset = offset;
          }
        }
        offsets_.set_bits(y_at, winning_offset);
        // A sum is divided as a whole: subnormal terms would each round to 0.
        if (!is_backward) sums[y_at].value /= divisor, sums[y_at].magnitude /= divisor;
        if (adds) continue;
        if (problem_.has_per_window) per_window_.set_bits(shared(window, windows), first_offset);
        if (winner >= 0) {
          add(winner);
        } else if (!is_backward) {
          sums[y_at].value = worst(sign);
        }
      }
    }
    for (Sum& sum : sums) {
      if (x_.dtype == DType::kI32) sum.value = int32_t(int64_t(sum.value));
    }
    return sums;
  }

  double worst(double sign) const {
    if (x_.dtype == DType::kU8) return sign > 0 ? 0 : 255;
    if (!is_float(x_.dtype)) return -sign * std::ldexp(1, 8 * size_of(x_.dtype) - 1) - (sign < 0);
    return -sign * (layout_of(x_.dtype).has_infinity ? INFINITY : 448);
  }

  StagedProblem problem_;
  const Geometry geometry_;
  Array x_, y_, offsets_, mask_, per_window_;
};

inline void check_staged(int rounds, uint64_t seed, const std::vector<StagedBackend>& backends) {
  Random random(seed);
  for (int round = 0; round < rounds; ++round) {
    for (const auto& row : kStagedOps) {
      for (const DTypeInfo& info : kDTypes) {
        if (row.dtypes.contains(info.dtype))
          StagedChecker(random, row.op, info.dtype).check(backends);
      }
    }
  }
}

}  // namespace jaxpool::test
