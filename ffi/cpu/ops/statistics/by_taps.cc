// The tangent of an order statistic and its gradient, which follow one tap of each window.
#include <vector>

#include "cpu/ops/statistics/canvas.h"

namespace jaxpool::cpu {
namespace {

class TapJob : public StatisticJob {
 public:
  using Distances = std::vector<int64_t>;  // of each tap from the first

  using StatisticJob::StatisticJob;

  std::unique_ptr<Worker> worker() const override { return worker_for<Distances>(*this); }

  void run(int64_t task, Distances& distances) const {
    visit_bits(size_of(problem.tap_dtype()), [&]<class Tap>(Tap) {
      if (plan.dtype == DType::kF64) return run_as<double, Tap>(plan.tile(task), distances);
      run_as<float, Tap>(plan.tile(task), distances);
    });
  }

 private:
  template <class T, class Tap>
  void run_as(const Section& tile, Distances& distances) const {
    if (!problem.is_backward()) {
      const Canvas canvas(*this, span_of(problem.geometry, tile), 1);
      canvas.load_elements(problem.operands[0], canvas.plane(0), canvas.box);
      T* y = static_cast<T*>(problem.results[0]);
      return follow<T, Tap>(canvas, tile, distances,
                            [=](int64_t i, T* element) { y[i] = element ? *element : 0; });
    }
    // The canvas holds the whole of every window that reaches the tile.
    const Section positions = with_margins(problem, tile),
                  starts = with_reach(problem.geometry, positions);
    const Canvas canvas(*this, {starts.first, with_reach(problem.geometry, starts).shape}, 1);
    canvas.clear(0);
    const T* dy = static_cast<const T*>(problem.operands[0]);
    follow<T, Tap>(canvas, windows_starting_in(problem.geometry, starts), distances,
                   [=](int64_t i, T* element) {
                     if (element) *element += dy[i];
                   });
    const int64_t first =
        index_of(positions.first, canvas.pitches) - index_of(starts.first, canvas.pitches);
    canvas.fold_and_store(advanced(canvas.plane(0), first, sizeof(T)), problem.results[0], tile);
  }

  // Calls visit(index in `y`, element) for each window. The element is null if no tap is named.
  template <class T, class Tap, class Visit>
  void follow(const Canvas& canvas, const Section& windows, Distances& distances,
              Visit visit) const {
    if (volume(windows.shape) == 0) return;
    distances.clear();
    for_each_tap(problem, canvas.pitches, [&](int64_t, int64_t at) { distances.push_back(at); });
    const std::span<const int64_t> of_tap = distances;
    const Tap* const taps = static_cast<const Tap*>(problem.operands[1]);
    T* const first = reinterpret_cast<T*>(canvas.plane(0)) + canvas.index_of_window(windows.first);
    const Dims pitches = pitches_of(out_shape(problem.geometry));
    auto [counts, steps] = canvas.windows(windows.shape);
    if (steps[3] == counts[kChannel] && pitches[3] == counts[kChannel]) {
      counts[kChannel] *= std::exchange(counts[3], 1);
    }
    const int64_t length = std::exchange(counts[kChannel], 1),
                  corner = index_of(windows.first, pitches);
    for_each_position(counts, [&](const Dims& at) {
      T* window = first + index_of(at, steps);
      for (int64_t i = corner + index_of(at, pitches), stop = i + length; i < stop; ++i, ++window) {
        visit(i, taps[i] < of_tap.size() ? window + of_tap[taps[i]] : nullptr);
      }
    });
  }
};

}  // namespace

std::unique_ptr<Job> make_tap_job(const StatisticPlan& plan, const StatisticProblem& problem,
                                  const InstructionSet& isa) {
  return std::make_unique<TapJob>(plan, problem, isa);
}

}  // namespace jaxpool::cpu
