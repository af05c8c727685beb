// Random calls on regions, against a reference that takes one sample at a time in double.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>

#include "arrays.h"
#include "common/regions.h"

namespace jaxpool::test {

using RegionBackend = std::function<void(const RegionProblem&)>;

class RegionChecker {
 public:
  // The backends of one group must agree bit for bit.
  RegionChecker(Random& random, RegionOp op, DType dtype, int64_t planes, int64_t inner,
                int64_t boxes)
      : random_(random),
        problem_(shapes(random, op, dtype, planes, inner, boxes)),
        y_(dtype, problem_.y_elements()),
        indices_(DType::kI32, y_.size),
        shapes_(!problem_.is_sampled() ? DType::kI32
                : dtype == DType::kF64 ? dtype
                                       : DType::kF32,
                count() * (problem_.is_sampled() ? 4 : 2 * (problem_.out[0] + problem_.out[1]))),
        maps_(DType::kI32, count()) {
    for (int level = 0; level < problem_.level_count; ++level) {
      const int64_t pixels = problem_.levels[level].pixels();
      Array& x =
          levels_.emplace_back(dtype, problem_.batch * problem_.images * planes * pixels * inner);
      fill(x, random, true);
      problem_.levels[level].data = x.data();
    }
    fill(y_, random, true);
    problem_.y = y_.data();
    if (operation(op).uses(Content::kIndices))
      problem_.indices = static_cast<int32_t*>(indices_.data());
    problem_.shapes = shapes_.data();
    problem_.maps = static_cast<const int32_t*>(maps_.data());
    for (int64_t box = 0; box < count(); ++box) place(box);
  }

  void check(const std::vector<std::vector<RegionBackend>>& groups) {
    const std::vector<Sum> wanted = reference();
    Array& result = problem_.is_backward() ? levels_[0] : y_;
    const std::vector<char> winners = indices_.copy();
    for (const auto& group : groups) {
      std::vector<char> first;
      for (const RegionBackend& backend : group) {
        result.poison(0x5a);
        if (problem_.op == RegionOp::kMaximumIndices) indices_.poison(0x5a);
        backend(problem_);
        for (int64_t i = 0; i < result.size; ++i)
          expect(is_close(result[i], wanted[i]), "a value", i);
        expect(indices_.copy() == winners, "an index", 0);
        if (first.empty()) first = result.copy();
        expect(first == result.copy(), "the last bit", 0);
      }
    }
    // Whatever the boxes and the indices hold, no kernel may leave its arrays or take long.
    for (Array* array : {&shapes_, &indices_}) {
      for (int64_t i = 0; i < array->size; ++i) {
        if (random_() % 3 == 0) array->set_bits(i, random_());
      }
    }
    for (const auto& group : groups) group[0](problem_);
  }

 private:
  struct Sum {
    double value = 0, magnitude = 0;
  };
  using Weights = std::map<int, double>;

  static RegionProblem shapes(Random& random, RegionOp op, DType dtype, int64_t planes,
                              int64_t inner, int64_t boxes) {
    RegionProblem problem{};
    problem.op = op, problem.dtype = dtype;
    problem.batch = between(random, 1, 2), problem.images = between(random, 1, 2);
    problem.boxes = boxes, problem.planes = planes, problem.inner = inner;
    for (int& out : problem.out) out = int(between(random, 1, 3));
    problem.sampling_ratio = one_of(random, {0, 0, 1, 2, 7});
    problem.level_count = op == RegionOp::kAlign ? int(between(random, 1, 3)) : 1;
    for (auto& level : problem.levels) {
      for (int& size : level.size) size = one_of(random, {1, 2, 5, 9, 21});
    }
    return problem;
  }

  int64_t count() const { return problem_.batch * problem_.boxes; }
  bool is_read(int64_t box) const {
    return maps_[box] >= 0 && maps_[box] < double(problem_.level_count * problem_.images);
  }
  const RegionProblem::Level& level_of(int64_t box) const {
    return problem_.levels[is_read(box) ? int64_t(maps_[box]) / problem_.images : 0];
  }
  int64_t edge_at(int64_t box, int which, int bin) const {
    return 2 * (box * (problem_.out[0] + problem_.out[1]) + which * problem_.out[0] + bin);
  }

  // In eighths of a pixel, so that float and double agree on every edge.
  void place(int64_t box) {
    const int64_t maps = problem_.level_count * problem_.images;
    maps_.set_bits(box,
                   random_() % 8 ? between(random_, 0, maps - 1) : between(random_, -2, maps + 1));
    for (const int which : {0, 1}) {
      const int64_t size = level_of(box).size[which], out = problem_.out[which];
      const int64_t start = between(random_, -24, 8 * size + 8);
      const int64_t extent = between(random_, -8, one_of<int64_t>(random_, {8, 8 * size, 300}));
      for (const auto& [at, eighths] : {std::pair{which, start}, {2 + which, extent}}) {
        if (!problem_.is_sampled()) break;
        const double number = double(eighths) / 8;
        shapes_.set_bits(4 * box + at, shapes_.dtype == DType::kF64
                                           ? std::bit_cast<uint64_t>(number)
                                           : std::bit_cast<uint32_t>(float(number)));
      }
      for (int bin = 0; !problem_.is_sampled() && bin < out; ++bin) {
        const int64_t whole = greater(1, extent / 8), at = edge_at(box, which, bin);
        shapes_.set_bits(at, lesser(size, greater(0, start / 8 + bin * whole / out)));
        shapes_.set_bits(at + 1,
                         lesser(size, greater(0, start / 8 + ceil_div((bin + 1) * whole, out))));
      }
    }
  }

  Weights weights(int64_t box, int which, int bin) const {
    Weights weights;
    if (!is_read(box)) return weights;
    if (!problem_.is_sampled()) {
      const int64_t at = edge_at(box, which, bin);
      for (int pixel = int(shapes_[at]); pixel < shapes_[at + 1]; ++pixel) weights[pixel] = 1;
      return weights;
    }
    const double start = shapes_[4 * box + which], extent = shapes_[4 * box + 2 + which];
    const double out = problem_.out[which], size = level_of(box).size[which];
    const double samples =
        problem_.sampling_ratio ? problem_.sampling_ratio : std::ceil(extent / out);
    for (int sample = 0; sample < samples; ++sample) {
      const double at = start + (bin * samples + sample + 0.5) * extent / (samples * out);
      if (at < -1 || at > size) continue;
      const double inside = std::fmin(std::fmax(at, 0), size - 1), low = std::floor(inside);
      weights[int(low)] += (1 - (inside - low)) / samples;
      if (inside > low) weights[int(low) + 1] += (inside - low) / samples;
    }
    return weights;
  }

  // It also sets the indices to those of the maxima.
  std::vector<Sum> reference() {
    std::vector<Sum> sums(problem_.result_elements());
    const int64_t planes = problem_.planes, inner = problem_.inner;
    for (int64_t box = 0; box < count(); ++box) {
      const RegionProblem::Level& level = level_of(box);
      const Array& x = levels_[&level - problem_.levels];
      const int64_t image =
          box / problem_.boxes * problem_.images + int64_t(maps_[box]) % problem_.images;
      for (int bin = 0; bin < problem_.bins(); ++bin) {
        std::vector<std::pair<int, double>> taps;
        for (const auto& [row, down] : weights(box, 0, bin / problem_.out[1])) {
          for (const auto& [column, across] : weights(box, 1, bin % problem_.out[1])) {
            taps.emplace_back(row * level.size[1] + column, down * across);
          }
        }
        for (int64_t channel = 0; channel < planes * inner; ++channel) {
          const int64_t plane = channel / inner, c = channel % inner;
          const int64_t y_at = ((box * planes + plane) * problem_.bins() + bin) * inner + c;
          const auto x_at = [&](int pixel) {
            return ((image * planes + plane) * level.pixels() + pixel) * inner + c;
          };
          int winner = -1;
          for (const auto& [pixel, weight] : taps) {
            if (problem_.is_sampled()) break;
            const double best = winner < 0 ? 0 : x[x_at(winner)];
            if (winner < 0 || (!std::isnan(best) && !(x[x_at(pixel)] <= best))) winner = pixel;
          }
          indices_.set_bits(y_at, uint32_t(winner));
          for (const auto& [pixel, weight] : taps) {
            if (!problem_.is_sampled() && pixel != winner) continue;
            const double value = problem_.is_backward() ? y_[y_at] : x[x_at(pixel)];
            Sum& sum = sums[problem_.is_backward() ? x_at(pixel) : y_at];
            sum.value += weight * value;
            sum.magnitude += std::abs(value);
          }
        }
      }
    }
    return sums;
  }

  bool is_close(double found, Sum wanted) const {
    const bool adds = problem_.is_sampled() || problem_.is_backward();
    return is_rounded_sum(found, wanted.value, adds ? wanted.magnitude : 0, problem_.dtype);
  }

  void expect(bool holds, const char* what, int64_t at) const {
    if (holds) return;
    std::fprintf(stderr, "%s is wrong at %lld: %s on %s, %lld planes of %lld\n", what,
                 (long long)at, operation(problem_.op).target, name_of(problem_.dtype),
                 (long long)problem_.planes, (long long)problem_.inner);
    std::exit(1);
  }

  Random& random_;
  RegionProblem problem_;
  std::vector<Array> levels_;
  Array y_, indices_, shapes_, maps_;
};

// Every op on every dtype, in each arrangement of channels.
inline void check_regions(uint64_t seed, const std::vector<std::vector<RegionBackend>>& groups) {
  Random random(seed);
  for (const auto& row : kRegionOps) {
    for (const DTypeInfo& info : kDTypes) {
      if (!row.dtypes.contains(info.dtype)) continue;
      for (const auto& [planes, inner] : {std::pair{1, 1}, {2, 3}, {1, 72}, {5, 1}, {67, 1}}) {
        RegionChecker(random, row.op, info.dtype, planes, inner, between(random, 1, 5))
            .check(groups);
      }
    }
    RegionChecker(random, row.op, DType::kF32, 1, 532, 2).check(groups);
    RegionChecker(random, row.op, DType::kF32, 4, 1, 2100).check(groups);
  }
}

}  // namespace jaxpool::test
