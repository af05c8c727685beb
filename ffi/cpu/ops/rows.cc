// Pools over whole contiguous rows, which need no transposing: a task is a run of rows.
#include "cpu/ops/jobs.h"
#include "cpu/plan/layout.h"

namespace jaxpool::cpu {
namespace {

class Rows : public WindowJob {
 public:
  Rows(const RowsPlan& plan, const Problem& problem, const InstructionSet& isa)
      : WindowJob(problem, isa), length_(problem.geometry.axes[2].size), plan_(plan) {}

  int64_t task_count() const override { return plan_.tasks; }

  std::unique_ptr<Worker> worker() const override { return worker_for(*this); }

  void run(int64_t task, std::monostate) const {
    const bool spreads = problem.writes_input_shape();
    const int bytes = size_of(problem.dtype);
    const int64_t taps = problem.geometry.axes[2].divisor(problem.divisor_rule, 0);
    const int64_t first = task * plan_.rows_per_task;
    const int64_t rows = lesser(plan_.rows_per_task, problem.geometry.outer - first);
    Operands operands{};
    operands.source.values = advanced(problem.source, spreads ? first : first * length_, bytes);
    operands.result.values = advanced(problem.result, spreads ? first * length_ : first, bytes);
    operands.offset_bytes = size_of(problem.offset_dtype);
    operands.result.offsets = advanced(problem.offsets, first, operands.offset_bytes);
    operands.dtype = problem.dtype, operands.minimum = problem.minimum;
    const auto kernel = isa.reduction(problem).whole_rows[spreads];
    kernel(operands, rows, length_, problem.divisor * double(taps));
    if (problem.activation == Activation::kNone) return;
    const auto activate = isa.conversions(problem.dtype).activate;
    activate(problem.activation, operands.result.values, operands.result.offsets,
             operands.offset_bytes, rows);
  }

 private:
  const int64_t length_;
  const RowsPlan plan_;
};

}  // namespace

std::unique_ptr<WindowJob> make_job(const RowsPlan& plan, const Problem& problem,
                                    const InstructionSet& isa) {
  return std::make_unique<Rows>(plan, problem, isa);
}

}  // namespace jaxpool::cpu
