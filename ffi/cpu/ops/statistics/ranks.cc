// Medians and quantiles.
#include "cpu/ops/statistics/sliding_ranks.h"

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
        ranks_(kernels.ranks(plan.dtype)),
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
    Network network(count, false);
    const Network::Wires sorted = network.sorted(0, count);
    Network::Wires wanted;
    for (int rounding = 0; rounding < roundings_; ++rounding) {
      std::vector<Sorting::Rank>& ranks = selected_[rounding];
      for (int n = 1; n <= count; ++n) {
        const int64_t rank = problem.rank(rounding, n);
        if (n > 1 && rank == problem.rank(rounding, n - 1)) continue;
        ranks.push_back({sorted[rank], uint8_t(n)}), wanted.push_back(sorted[rank]);
      }
      sorting_.ranks[rounding] = ranks;
    }
    network.keep_only(wanted);
    exchanges_ = std::move(network.exchanges);
    sorting_.exchanges = exchanges_, sorting_.taps = taps_.data();
  }

  void select(const Section& windows, State& state) const {
    const int side = int(problem.geometry.axes[1].window);
    const bool may_share = plan.method == StatisticPlan::kMedianNetwork;
    const Canvas canvas(*this, span_of(problem.geometry, windows), 1 + roundings_,
                        {problem.finds_taps * roundings_, may_share ? median_rows(side) : 0});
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
      if (shares) {
        const int64_t rows = (grid.counts[2] - 1) * problem.geometry.axes[1].stride + 1;
        Grid groups = grid;
        groups.counts[2] = ceil_div(rows, median_rows(side));
        groups.steps[2] = median_rows(side) * canvas.pitches[2];
        canvas.sweep(ranks_.medians[side == 5], sweep, groups);
      } else {
        canvas.sweep(ranks_.sort, sweep, grid);
      }
      for (int i = 0; i < distinct && problem.finds_taps; ++i) {
        sweep.other_planes = canvas.plane(1 + i);
        sweep.taps = reinterpret_cast<uint8_t*>(canvas.tap_plane(i));
        canvas.sweep(ranks_.find_taps, sweep, grid);
      }
    }

    for (int i = 0; i < roundings_; ++i) {
      canvas.store_windows(canvas.plane(1 + i % distinct), problem.results[i], windows);
      if (!problem.finds_taps) continue;
      canvas.store_windows(canvas.tap_plane(i % distinct), problem.results[roundings_ + i], windows,
                           true);
    }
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
