// Pools over whole contiguous rows, which need no transposing: a task is a run of rows.
#include "cpu/job.h"
#include "cpu/layout.h"

namespace jaxpool::cpu {
namespace {

constexpr int64_t kTaskElements = 1 << 15;
constexpr int64_t kFewestVectorsToSearch = 12;  // shorter rows are faster transposed

class Rows : public Job {
 public:
  Rows(const Problem& problem, const InstructionSet& isa)
      : Job(problem, isa),
        length_(problem.geometry.axes[2].size),
        rows_per_task_(ceil_div(kTaskElements, length_)) {}

  int64_t task_count() const override { return ceil_div(problem.geometry.outer, rows_per_task_); }

  std::unique_ptr<Worker> worker() const override { return worker_for(*this); }

  void run(int64_t task, std::monostate) const {
    const bool spreads = problem.op == Op::kSpread;
    const int bytes = size_of(problem.dtype);
    const int64_t taps = problem.geometry.axes[2].divisor(problem.divisor_rule, 0);
    const int64_t first = task * rows_per_task_;
    const int64_t rows = lesser(rows_per_task_, problem.geometry.outer - first);
    Operands operands{};
    operands.source = advanced(problem.source, spreads ? first : first * length_, bytes);
    operands.result = advanced(problem.result, spreads ? first * length_ : first, bytes);
    operands.offset_bytes = size_of(problem.offset_dtype);
    operands.offsets = advanced(problem.offsets, first, operands.offset_bytes);
    operands.dtype = problem.dtype, operands.minimum = problem.minimum;
    const auto kernel = isa.reduction(problem.op, problem.dtype).whole_rows[spreads];
    kernel(operands, rows, length_, problem.divisor * double(taps));
    if (problem.activation == Activation::kNone) return;
    const auto activate = isa.conversions(problem.dtype).activate;
    activate(problem.activation, operands.result, operands.offsets, operands.offset_bytes, rows);
  }

 private:
  const int64_t length_, rows_per_task_;
};

}  // namespace

std::unique_ptr<Job> plan_whole_rows(const Problem& problem, const InstructionSet& isa) {
  const auto& [depth, height, width] = problem.geometry.axes;
  const Reduction& kernels = isa.reduction(problem.op, problem.dtype);
  const bool adds = problem.op == Op::kSum || problem.op == Op::kSpread;
  const int64_t shortest = kernels.lanes * (adds ? 1 : kFewestVectorsToSearch);
  const bool suits = kernels.whole_rows[0] && problem.geometry.inner == 1 && depth.is_identity() &&
                     height.is_identity() && width.is_global() && width.size >= shortest;
  return suits ? std::make_unique<Rows>(problem, isa) : nullptr;
}

}  // namespace jaxpool::cpu
