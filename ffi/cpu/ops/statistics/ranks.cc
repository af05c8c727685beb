// Medians and quantiles.
#include "cpu/ops/statistics/sliding_ranks.h"
#include "cpu/statistic_tuning.h"

namespace jaxpool::cpu {
namespace {

class RankJob : public StatisticJob {
 public:
  struct State {
    std::vector<Term> terms;
    SlidingRanks sliding;
  };

  RankJob(const StatisticPlan& plan, const StatisticProblem& problem, const InstructionSet& isa)
      : StatisticJob(plan, problem, isa),
        ranks_(isa.statistics.ranks(plan.dtype)),
        roundings_(int(problem.roundings.size())) {
    if (plan.method != StatisticPlan::kSlidingRanks) prepare_sorting();
  }

  std::unique_ptr<Worker> worker() const override { return worker_for<State>(*this); }

  void run(int64_t task, State& state) const {
    const Section tile = plan.tile(task);
    if (plan.method != StatisticPlan::kMedianNetwork) return select(tile, state);
    // The windows that reach into constant padding are peeled off, one axis after another.
    Section whole = tile;
    for (int dim = 1; dim < kChannel; ++dim) {
      const Axis& axis = problem.geometry.axes[dim - 1];
      const Run real = problem.real(dim - 1);
      const int64_t first = whole.first[dim], stop = first + whole.shape[dim];
      const auto starting_from = [&](int64_t position, int64_t least) {
        return std::clamp(ceil_div(position + axis.pad_low, axis.stride), least, stop);
      };
      const int64_t low = starting_from(real.first, first);
      const int64_t high = starting_from(real.first + real.count - axis.extent() + 1, low);
      for (const auto& [from, to] : {std::pair{first, low}, {high, stop}, {low, high}}) {
        whole.first[dim] = from, whole.shape[dim] = to - from;
        if (from < to && (from != low || to != high)) select(whole, state);
      }
      if (low == high) return;
    }
    select(whole, state);
  }

 private:
  void prepare_sorting() {
    for_each_tap(problem, {}, [&](int64_t tap, int64_t) { taps_.push_back(uint8_t(tap)); });
    const int count = int(taps_.size());
    Network<kMaxSortedTaps> network(count, false);
    const auto sorted = network.sorted(0, count);
    std::vector<int> wanted;
    for (int rounding = 0; rounding < roundings_; ++rounding) {
      std::vector<Sorting::Rank>& ranks = selected_[rounding];
      for (int n = 1; n <= count; ++n) {
        const int64_t rank = problem.rank(rounding, n);
        if (n > 1 && rank == problem.rank(rounding, n - 1)) continue;
        ranks.push_back({sorted[int(rank)], uint8_t(n)}), wanted.push_back(sorted[int(rank)]);
      }
      sorting_.ranks[rounding] = ranks;
    }
    network.keep_only(wanted);
    exchanges_.assign(network.exchanges.begin(), network.exchanges.end());
    sorting_.exchanges = exchanges_, sorting_.taps = taps_.data();
  }

  void select(const Section& windows, State& state) const {
    const bool may_share = plan.method == StatisticPlan::kMedianNetwork;
    const Canvas canvas(*this, span_of(problem.geometry, windows), 1 + roundings_,
                        {problem.finds_taps * roundings_, may_share ? group_rows() : 0});
    canvas.load_elements(problem.operands[0], canvas.plane(0), canvas.box);
    const uint8_t* valid = canvas.load_validity(canvas.box);
    const bool shares = may_share && !valid && !has_nan(canvas);
    const int distinct = shares ? 1 : roundings_;

    if (plan.method == StatisticPlan::kSlidingRanks) {
      state.sliding.run(*this, canvas, valid, windows.shape);
    } else {
      state.terms.clear();
      for_each_tap(problem, canvas.pitches,
                   [&](int64_t, int64_t at) { state.terms.push_back({at, 0}); });
      Sweep sweep{
          .planes = canvas.plane(0), .valid = valid, .terms = state.terms, .sorting = &sorting_};
      const Grid grid = canvas.windows(windows.shape);
      if (!shares) {
        canvas.sweep(ranks_.sort, sweep, grid);
      } else if (writes_straight(canvas, windows)) {
        return medians_into_result(canvas, sweep, windows);
      } else {
        sweep.other_planes = canvas.plane(1), sweep.other_row_pitch = canvas.pitches[2];
        canvas.sweep(median_kernel(), sweep, groups_of(canvas, windows));
      }
      for (int i = 0; i < distinct && problem.finds_taps; ++i) {
        sweep.other_planes = canvas.plane(1 + i);
        sweep.taps = reinterpret_cast<uint8_t*>(canvas.tap_plane(i));
        canvas.sweep(shares ? ranks_.find_plain_taps : ranks_.find_taps, sweep, grid);
      }
    }

    for (int i = 0; i < roundings_; ++i) {
      canvas.store_windows(canvas.plane(1 + i % distinct), problem.results[i], windows);
      if (!problem.finds_taps) continue;
      canvas.store_windows(canvas.tap_plane(i % distinct), problem.results[roundings_ + i], windows,
                           true);
    }
  }

  int64_t group_rows() const { return median_rows(int(problem.geometry.axes[1].window)); }
  SweepKernel median_kernel() const { return ranks_.medians[problem.geometry.axes[1].window == 5]; }

  // The first rows of the groups that share a network.
  Grid groups_of(const Canvas& canvas, const Section& windows) const {
    Grid groups = canvas.windows(windows.shape);
    const int64_t rows = (windows.shape[2] - 1) * problem.geometry.axes[1].stride + 1;
    groups.counts[2] = ceil_div(rows, group_rows());
    groups.steps[2] = group_rows() * canvas.pitches[2];
    return groups;
  }

  bool writes_straight(const Canvas& canvas, const Section& windows) const {
    return roundings_ == 1 && problem.geometry.axes[1].stride == 1 &&
           windows.shape[2] >= group_rows() &&
           canvas.has_long_runs(canvas.windows(windows.shape), pitches_of(plan.shape));
  }

  void medians_into_result(const Canvas& canvas, Sweep sweep, const Section& windows) const {
    const int64_t rows = windows.shape[2], group = group_rows(), bytes = size_of(plan.dtype);
    const Dims pitches = pitches_of(plan.shape);
    const auto from_row = [&](int64_t row) {
      sweep.planes = advanced(canvas.plane(0), row * canvas.pitches[2], bytes);
      sweep.other_planes =
          advanced(problem.results[0], index_of(windows.first, pitches) + row * pitches[2], bytes);
      return sweep;
    };
    Grid groups = groups_of(canvas, windows);
    Dims group_pitches = pitches;
    sweep.other_row_pitch = pitches[2], group_pitches[2] *= group;
    groups.counts[2] = rows / group;
    canvas.sweep_into_array(median_kernel(), from_row(0), groups, group_pitches);
    if (rows % group != 0) {  // the last group overlaps the one before it
      groups.counts[2] = 1;
      canvas.sweep_into_array(median_kernel(), from_row(rows - group), groups, group_pitches);
    }
    if (!problem.finds_taps) return;
    sweep.taps = reinterpret_cast<uint8_t*>(canvas.tap_plane(0));
    canvas.sweep_into_array(ranks_.find_plain_taps, from_row(0), canvas.windows(windows.shape),
                            pitches);
    canvas.store_windows(canvas.tap_plane(0), problem.results[1], windows, true);
  }

  bool has_nan(const Canvas& canvas) const {
    bool has_any = false;
    if (!ranks_.has_nan) return false;
    for_each_run(canvas.box.shape, canvas.pitches, [&](int64_t at, int64_t, int64_t count) {
      has_any |= ranks_.has_nan(advanced(canvas.plane(0), at, size_of(plan.dtype)), count);
    });
    return has_any;
  }

  const RankKernels& ranks_;
  const int roundings_;
  Sorting sorting_{};  // of the next three
  std::vector<Exchange> exchanges_;
  std::vector<uint8_t> taps_;
  std::vector<Sorting::Rank> selected_[2];
};

}  // namespace

std::unique_ptr<Job> make_rank_job(const StatisticPlan& plan, const StatisticProblem& problem,
                                   const InstructionSet& isa) {
  return std::make_unique<RankJob>(plan, problem, isa);
}

}  // namespace jaxpool::cpu
