// Weighted sums, variances and their derivatives. A tile's elements become *states*, which are
// merged along one axis after another. Going backward, the windows' states lie among zeros, and are
// merged by the mirrored window.
#include <bit>
#include <cmath>
#include <functional>
#include <vector>

#include "cpu/ops/statistics/canvas.h"
#include "cpu/plan/passes.h"

namespace jaxpool::cpu {
namespace {

uint64_t bits_of(double weight, DType dtype) {
  if (dtype == DType::kF64) return std::bit_cast<uint64_t>(weight);
  if (dtype == DType::kF32) return std::bit_cast<uint32_t>(float(weight));
  return std::abs(weight) < 0x1p63 ? uint32_t(int64_t(weight)) : 0;
}

class FoldJob : public StatisticJob {
 public:
  using Terms = std::vector<Term>;
  struct State {
    Terms terms;
    bool has_run = false;
  };

  FoldJob(const StatisticPlan& plan, const StatisticProblem& problem, const InstructionSet& isa)
      : StatisticJob(plan, problem, isa), folds_(isa.statistics.folds(plan.dtype)) {
    for (int a = 0; a < kMaxAxes; ++a) {
      levels_[a] = levels_of(a);
      if (!levels_[a].empty()) last_dim_ = a + 1;
    }
  }

  std::unique_ptr<Worker> worker() const override { return worker_for<State>(*this); }

  void run(int64_t task, State& state) const {
    auto& [terms, has_run] = state;
    const Section tile = plan.tile(task);
    const Section box = problem.is_backward()
                            ? with_reach(problem.geometry, with_margins(problem, tile))
                            : span_of(problem.geometry, tile);
    const Canvas canvas(*this, box, planes_);
    // Spare lanes compute on what an earlier call left there. Subnormal numbers would be slow.
    if (!std::exchange(has_run, true)) {
      for (int plane = 0; plane < planes_; ++plane) canvas.clear(plane);
    }
    if (plan.state_planes == 1) return weighted_sums(canvas, tile, terms);
    problem.is_backward() ? deviations(canvas, tile, terms) : moments(canvas, tile, terms);
  }

 private:
  // A window as some shorter windows, those of the level before, and some single taps.
  struct Level {
    int64_t window;
    Terms shorter, taps;  // at distances in taps
  };

  // The canvas has room for two states. These are the first planes of each.
  struct Halves {
    int state, other;
  };

  std::vector<Level> levels_of(int axis) const {
    const int64_t window = problem.geometry.axes[axis].window;
    const std::span<const double> weights = problem.weights[axis];
    const uint64_t one = bits_of(1, plan.dtype);
    if (window == 1 && (weights.empty() || weights[0] == 1)) return {};
    std::vector<Level> levels;
    if (weights.empty()) {
      int64_t shorter = 1;
      for (const auto [length, copies] : doubling_levels(window, true)) {
        Level& level = levels.emplace_back(Level{length, {}, {}});
        const int64_t whole = shorter > 1 ? copies : 0;
        for (int64_t i = 0; i < whole; ++i) level.shorter.push_back({i * shorter, one});
        for (int64_t t = whole * shorter; t < length; ++t) level.taps.push_back({t, one});
        shorter = length;
      }
      return levels;
    }
    Level level{window, {}, {}};
    for (int64_t t = 0; t < window; ++t) {
      const double weight = weights[problem.is_backward() ? window - 1 - t : t];
      if (weight != 0) level.taps.push_back({t, bits_of(weight, plan.dtype)});
    }
    return {level};
  }

  void weighted_sums(const Canvas& canvas, const Section& tile, Terms& terms) const {
    const bool is_backward = problem.is_backward();
    const Section positions = is_backward ? with_margins(problem, tile) : canvas.box;
    const Grid results =
        is_backward ? Grid{positions.shape, canvas.pitches} : canvas.windows(tile.shape);
    if (is_backward) {
      const Section windows = windows_starting_in(problem.geometry, canvas.box);
      canvas.spread_windows(problem.operands[0], 0, windows);
      char* first =
          advanced(canvas.plane(0), canvas.index_of_window(windows.first), size_of(plan.dtype));
      divide_edges(first, canvas.windows(windows.shape).steps, windows);
    } else {
      canvas.load_elements(problem.operands[0], canvas.plane(0), positions);
    }

    // Where a store would only copy, the last level writes to the result itself.
    const Dims pitches = pitches_of(plan.shape);
    char* const result =
        advanced(problem.results[0], index_of(tile.first, pitches), size_of(problem.dtype));
    const bool only_copies =
        problem.dtype == plan.dtype &&
        (!is_backward || (positions.shape == tile.shape && canvas.is_real(tile)));
    if (only_copies && last_dim_ > 0 && canvas.has_long_runs(results, pitches)) {
      fold(canvas, folds_.add, results, terms, [&](Sweep sweep) {
        sweep.other_planes = result;
        canvas.sweep_into_array(folds_.add, sweep, results, pitches);
      });
      if (!is_backward) divide_edges(result, pitches, tile);
      return;
    }
    char* const sums = canvas.plane(fold(canvas, folds_.add, results, terms).state);
    if (is_backward) return canvas.fold_and_store(sums, problem.results[0], tile);
    divide_edges(sums, results.steps, tile);
    canvas.store_windows(sums, problem.results[0], tile);
  }

  void moments(const Canvas& canvas, const Section& tile, Terms& terms) const {
    const bool has_tangent = problem.op == StatisticOp::kComoment;
    canvas.load_elements(problem.operands[has_tangent], canvas.plane(kAnchor), canvas.box);
    if (has_tangent) {
      canvas.load_elements(problem.operands[0], canvas.plane(kTotal), canvas.box);
      canvas.clear(kExcess);
    }
    canvas.sweep(has_tangent ? folds_.begin_shares : folds_.begin_moments,
                 {canvas.plane(0), canvas.load_validity(canvas.box)}, canvas.whole());
    const Grid windows = canvas.windows(tile.shape);
    const Halves halves =
        fold(canvas, has_tangent ? folds_.merge_shares : folds_.merge_moments, windows, terms);
    if (has_tangent) {
      canvas.load_windows(problem.operands[2], canvas.plane(halves.other + kAnchor), tile);
      canvas.load_windows(problem.operands[3], canvas.plane(halves.other + kShift), tile);
      finish(canvas, folds_.finish_comoment, halves, windows);
    } else {
      finish(canvas, folds_.finish_variance, halves, windows);
    }
    const int first = halves.state + kMomentPlanes - problem.result_count;
    for (int i = 0; i < problem.result_count; ++i) {
      canvas.store_windows(canvas.plane(first + i), problem.results[i], tile);
    }
  }

  void deviations(const Canvas& canvas, const Section& tile, Terms& terms) const {
    const Section positions = with_margins(problem, tile);
    const Section windows = windows_starting_in(problem.geometry, canvas.box);
    canvas.spread_windows(problem.operands[0], kTotal, windows);
    canvas.spread_windows(problem.operands[2], kAnchor, windows);
    canvas.spread_windows(problem.operands[3], kExcess, windows);
    canvas.sweep(folds_.begin_shares, {canvas.plane(0)}, canvas.whole());
    const Grid elements{positions.shape, canvas.pitches};
    const Halves halves = fold(canvas, folds_.merge_shares, elements, terms);
    canvas.load_elements(problem.operands[1], canvas.plane(halves.other + kAnchor), positions);
    finish(canvas, folds_.finish_deviations, halves, elements, canvas.load_validity(positions));
    canvas.fold_and_store(canvas.plane(halves.state + kExcess), problem.results[0], tile);
  }

  // From the state of each position in the first planes, to that of each window in `results`. If
  // there is a `last`, it runs the very last level.
  Halves fold(const Canvas& canvas, SweepKernel merge, const Grid& results, Terms& terms,
              const std::function<void(Sweep)>& last = {}) const {
    Halves halves{0, plan.state_planes};
    Grid grid = canvas.whole();
    for (int dim = 1; dim < kChannel; ++dim) {
      const std::vector<Level>& levels = levels_[dim - 1];
      const int64_t dilation = problem.geometry.axes[dim - 1].dilation;
      // Later levels still read single taps, so only a lone level works in place.
      const int from = halves.state;
      if (levels.size() > 1) std::swap(halves.state, halves.other);
      for (const Level& level : levels) {
        const int64_t tap = dilation * canvas.pitches[dim],
                      to = (halves.state - from) * canvas.plane_pitch;
        terms.clear();
        for (const auto [at, weight] : level.shorter) terms.push_back({to + at * tap, weight});
        for (const auto [at, weight] : level.taps) terms.push_back({at * tap, weight});
        const bool is_whole = &level == &levels.back();
        grid.counts[dim] =
            is_whole ? results.counts[dim] : canvas.box.shape[dim] - (level.window - 1) * dilation;
        if (is_whole) grid.steps[dim] = results.steps[dim];
        const Sweep sweep{.planes = canvas.plane(from),
                          .terms = terms,
                          .other_planes = canvas.plane(halves.state)};
        last && is_whole && dim == last_dim_ ? last(sweep) : canvas.sweep(merge, sweep, grid);
      }
      grid.counts[dim] = results.counts[dim], grid.steps[dim] = results.steps[dim];
    }
    return halves;
  }

  void finish(const Canvas& canvas, SweepKernel kernel, Halves halves, const Grid& results,
              const uint8_t* valid = nullptr) const {
    canvas.sweep(kernel,
                 {.planes = canvas.plane(halves.state),
                  .valid = valid,
                  .other_planes = canvas.plane(halves.other),
                  .ddof = double(problem.ddof),
                  .min_count = double(problem.min_count),
                  .takes_root = problem.takes_root},
                 results);
  }

  // The weight of the taps that a window counts along an axis, unless it counts all.
  std::optional<double> counted_weight(int a, int64_t window) const {
    const Axis& axis = problem.geometry.axes[a];
    const Run real = problem.real(a);
    const bool counts_padding = problem.counted == Divisor::kPaddedTaps;
    const int64_t start = axis.start(window), low = counts_padding ? start : real.first;
    const int64_t stop = counts_padding ? axis.size + axis.pad_high : real.first + real.count;
    if (start >= low && start + axis.extent() <= stop) return {};
    double total = 0;
    const int64_t last = lesser(axis.window, ceil_div(stop - start, axis.dilation));
    for (int64_t t = greater(0, ceil_div(low - start, axis.dilation)); t < last; ++t) {
      total += problem.weights[a][t];
    }
    return total;
  }

  // The weights of a mean add up to 1 along each axis, so only windows that lose some are divided.
  void divide_edges(char* first, const Dims& steps, const Section& windows) const {
    if (problem.counted == Divisor::kConstant || volume(windows.shape) == 0) return;
    for (int dim = 1; dim < kChannel; ++dim) {
      Dims slab = windows.shape;
      slab[dim] = 1;
      const auto divide = [&](int64_t i) {
        const std::optional<double> total = counted_weight(dim - 1, windows.first[dim] + i);
        const auto divide_all = [&]<class T>(T* values) {
          for_each_run(slab, steps, [&](int64_t at, int64_t, int64_t count) {
            for (T& value : std::span(values + i * steps[dim] + at, count))
              value = T(value / *total);
          });
        };
        if (total > 0) {
          plan.dtype == DType::kF64 ? divide_all(reinterpret_cast<double*>(first))
                                    : divide_all(reinterpret_cast<float*>(first));
        }
        return total.has_value();
      };
      int64_t low = 0, high = windows.shape[dim] - 1;
      while (low <= high && divide(low)) ++low;
      while (low < high && divide(high)) --high;
    }
  }

  const FoldKernels& folds_;
  std::vector<Level> levels_[kMaxAxes];
  // A weighted sum works in place. Other states have two halves.
  const int planes_ =
      plan.state_planes == 1 && !problem.weights[kMaxAxes - 1].empty() ? 1 : 2 * plan.state_planes;
  int last_dim_ = 0;  // that has any
};

}  // namespace

std::unique_ptr<Job> make_fold_job(const StatisticPlan& plan, const StatisticProblem& problem,
                                   const InstructionSet& isa) {
  return std::make_unique<FoldJob>(plan, problem, isa);
}

}  // namespace jaxpool::cpu
