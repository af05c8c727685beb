// Global sums and means under a mask that the channels share, as of padded sequences, and their
// gradients. They cost so little that a buffer would double it, so one kernel does all in place.
#include "cpu/ops/jobs.h"
#include "cpu/runtime/scratch.h"
#include "cpu/transform_kernels.h"

namespace jaxpool::cpu {
namespace {

class MaskedSum : public WindowJob {
 public:
  MaskedSum(const MaskedSumPlan& plan, const Problem& problem, const InstructionSet& isa)
      : WindowJob(problem, isa), plan_(plan) {}

  int64_t task_count() const override { return plan_.tasks; }
  std::unique_ptr<Worker> worker() const override { return worker_for(*this); }

  void run(int64_t task, std::monostate) const {
    const bool is_backward = problem.writes_input_shape();
    const Transform& x = *(is_backward ? problem.store : problem.load);
    const auto& y = is_backward ? problem.load : problem.store;
    const int64_t pixels = problem.geometry.in_pixels(), inner = problem.geometry.inner;
    const int bytes = size_of(x.dtype);
    Scratch scratch;
    scratch.claim(plan_.sum_bytes);
    MaskedImage image{.pixels = pixels, .channels = inner, .scratch = scratch.data()};
    const MaskedSumKernel kernel = isa.transforms.masked_sum(x.dtype, is_backward);

    const int64_t first = task * plan_.images_per_task;
    for (int64_t i = first; i < lesser(first + plan_.images_per_task, problem.geometry.outer);
         ++i) {
      const int64_t shared = i / x.images_per_entry;
      image.x = advanced(is_backward ? problem.result : problem.source, i * pixels * inner, bytes);
      image.y = advanced(is_backward ? problem.source : problem.result, i * inner, bytes);
      image.mask = static_cast<const uint8_t*>(x.entry_data) + shared * pixels;
      image.divisor = problem.divisor;
      if (y) {
        image.divisor *= bytes == 8 ? static_cast<const double*>(y->entry_data)[shared]
                                    : static_cast<const float*>(y->entry_data)[shared];
      }
      kernel(image);
    }
  }

 private:
  const MaskedSumPlan plan_;
};

}  // namespace

std::unique_ptr<WindowJob> make_job(const MaskedSumPlan& plan, const Problem& problem,
                                    const InstructionSet& isa) {
  return std::make_unique<MaskedSum>(plan, problem, isa);
}

}  // namespace jaxpool::cpu
