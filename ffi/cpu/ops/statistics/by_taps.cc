// The tangent of an order statistic and its gradient, which follow one tap of each window.
#include <vector>

#include "cpu/ops/statistics/canvas.h"

namespace jaxpool::cpu {
namespace {

// These two take a run of windows whose first taps are neighbours. Inlined, they would spill.
template <class T, class Tap>
[[gnu::noinline]] void take(void* canvas, T* y, const void* taps, int64_t count,
                            std::span<const int64_t> distances) {
  for (int64_t i = 0; i < count; ++i) {
    const size_t tap = static_cast<const Tap*>(taps)[i];
    y[i] = tap < distances.size() ? static_cast<const T*>(canvas)[i + distances[tap]] : 0;
  }
}

// Neighbours often name the same element, and would wait for each other. So quarters take turns.
template <class T, class Tap>
[[gnu::noinline]] void put(void* canvas, const T* dy, const void* taps, int64_t count,
                           std::span<const int64_t> distances) {
  const auto add = [=](int64_t i) {
    const size_t tap = static_cast<const Tap*>(taps)[i];
    if (tap < distances.size()) [[likely]]
      static_cast<T*>(canvas)[i + distances[tap]] += dy[i];
  };
  const int64_t quarter = count / 4;
  for (int64_t i = 0; i < quarter; ++i)
    add(i), add(i + quarter), add(i + 2 * quarter), add(i + 3 * quarter);
  for (int64_t i = 4 * quarter; i < count; ++i) add(i);
}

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
      return follow<take<T, Tap>>(canvas, tile, static_cast<T*>(problem.results[0]), distances);
    }
    // The canvas holds the whole of every window that reaches the tile.
    const Section positions = with_margins(problem, tile),
                  starts = with_reach(problem.geometry, positions);
    const Canvas canvas(*this, {starts.first, with_reach(problem.geometry, starts).shape}, 1);
    canvas.clear(0);
    follow<put<T, Tap>>(canvas, windows_starting_in(problem.geometry, starts),
                        static_cast<const T*>(problem.operands[0]), distances);
    const int64_t first =
        index_of(positions.first, canvas.pitches) - index_of(starts.first, canvas.pitches);
    canvas.fold_and_store(advanced(canvas.plane(0), first, sizeof(T)), problem.results[0], tile);
  }

  template <auto kMove, class T>
  void follow(const Canvas& canvas, const Section& windows, T* values, Distances& distances) const {
    if (volume(windows.shape) == 0) return;
    distances.clear();
    for_each_tap(problem, canvas.pitches, [&](int64_t, int64_t at) { distances.push_back(at); });
    const int tap_bytes = size_of(problem.tap_dtype());
    char* const first = advanced(canvas.plane(0), canvas.index_of_window(windows.first), sizeof(T));
    const Dims& pitches = y.pitches;
    Dims counts = windows.shape;
    const Dims steps = canvas.windows(counts).steps;
    if (steps[3] == counts[kChannel] && pitches[3] == counts[kChannel]) {
      counts[kChannel] *= std::exchange(counts[3], 1);
    }
    const int64_t length = std::exchange(counts[kChannel], 1),
                  corner = index_of(windows.first, pitches);
    for_each_position(counts, [&](const Dims& at) {
      const int64_t i = corner + index_of(at, pitches);
      kMove(advanced(first, index_of(at, steps), sizeof(T)), values + i,
            advanced(problem.operands[1], i, tap_bytes), length, distances);
    });
  }
};

}  // namespace

std::unique_ptr<Job> make_tap_job(const StatisticPlan& plan, const StatisticProblem& problem,
                                  const InstructionSet& isa) {
  return std::make_unique<TapJob>(plan, problem, isa);
}

}  // namespace jaxpool::cpu
