// Pools over whole contiguous rows, which need no transposing: a task is a run of rows.
#include "cpu/ops/jobs.h"
#include "cpu/ops/transformer.h"

namespace jaxpool::cpu {
namespace {

class Rows : public WindowJob {
 public:
  Rows(const RowsPlan& plan, const Problem& problem, const InstructionSet& isa)
      : WindowJob(problem, isa),
        length_(problem.geometry.axes[2].size),
        steps_per_row_(ceil_div(length_, 2 * lane_layout(problem, isa.machine).lanes)),
        plan_(plan),
        transformer_(this->problem, problem, isa) {}

  int64_t task_count() const override { return plan_.tasks; }

  std::unique_ptr<Worker> worker() const override { return worker_for(*this); }

  void run(int64_t task, std::monostate) const {
    const int64_t stop = lesser((task + 1) * plan_.rows_per_task, problem.geometry.outer);
    for (int64_t row = task * plan_.rows_per_task; row < stop; row += plan_.rows_at_once) {
      reduce(row, lesser(plan_.rows_at_once, stop - row));
    }
  }

 private:
  void reduce(int64_t first, int64_t rows) const {
    const bool spreads = problem.writes_input_shape();
    const int bytes = size_of(problem.dtype);
    const int64_t taps = problem.geometry.axes[2].divisor(problem.divisor_rule, 0);
    const Section x{{first}, {rows, 1, 1, length_, 1}}, y{{first}, {rows, 1, 1, 1, 1}};
    const Section &sources = spreads ? y : x, &results = spreads ? x : y;
    Scratch scratch;
    scratch.claim(problem.load ? volume(sources.shape) * bytes : 0);
    const int64_t results_at =
        scratch.claim(buffers_results(problem) ? volume(results.shape) * bytes : 0);
    Operands operands{};
    operands.source.values =
        problem.load ? scratch.data() : advanced(problem.source, first * sources.shape[3], bytes);
    operands.result.values = buffers_results(problem)
                                 ? scratch.data() + results_at
                                 : advanced(problem.result, first * results.shape[3], bytes);
    Prefetcher prefetcher = problem.load && !spreads ? fetching_beyond(first, rows) : Prefetcher{};
    operands.prefetcher = &prefetcher;
    if (problem.load) transformer_.load(sources, operands.source, prefetcher);
    operands.offset_bytes = size_of(problem.offset_dtype);
    operands.result.offsets = advanced(problem.offsets, first, operands.offset_bytes);
    operands.dtype = problem.dtype, operands.minimum = problem.minimum;
    const auto kernel =
        isa.reduction(problem.algebra(), problem.dtype, problem.offset_dtype).whole_rows[spreads];
    kernel(operands, rows, length_, problem.divisor * double(taps));
    if (problem.activation != Activation::kNone) {
      const auto activate = isa.conversions(problem.dtype).activate;
      activate(problem.activation, operands.result.values, operands.result.offsets,
               operands.offset_bytes, rows);
    }
    if (problem.store)
      transformer_.store(results, operands.result.values, pitches_of(results.shape));
  }

  // The reduction and a prologue share the fetching, so that memory is busy during both.
  Prefetcher fetching_beyond(int64_t first, int64_t rows) const {
    const int64_t row_bytes = length_ * element_bytes(problem, problem.load);
    const int64_t steps = rows * steps_per_row_ + load_steps(problem, rows * length_, isa.machine);
    const uintptr_t start = uintptr_t(problem.source) + first * row_bytes + kRowLeadBytes;
    return {.current = {start, start + rows * row_bytes},
            .pace = ceil_div(rows * row_bytes, steps)};
  }

  const int64_t length_, steps_per_row_;
  const RowsPlan plan_;
  const Transformer transformer_;
};

}  // namespace

std::unique_ptr<WindowJob> make_job(const RowsPlan& plan, const Problem& problem,
                                    const InstructionSet& isa) {
  return std::make_unique<Rows>(plan, problem, isa);
}

}  // namespace jaxpool::cpu
