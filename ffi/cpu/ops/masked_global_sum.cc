// Global sums and means under a mask that the channels share, as of padded sequences, and their
// gradients. They cost so little that a copy would double it, so they are not staged.
#include "cpu/ops/staged.h"
#include "cpu/plan/layout.h"
#include "cpu/runtime/scratch.h"

namespace jaxpool::cpu {
namespace {

class MaskedGlobalSum : public Job {
 public:
  MaskedGlobalSum(const StagedPlan& plan, const StagedProblem& problem, const InstructionSet& isa)
      : plan_(plan), problem_(problem), kernels_(isa.staging_kernels(problem.plain.dtype)) {}

  int64_t task_count() const override { return plan_.tasks; }
  std::unique_ptr<Worker> worker() const override { return worker_for(*this); }

  void run(int64_t task, std::monostate) const {
    const Problem& plain = problem_.plain;
    const int64_t pixels = plain.geometry.in_pixels(), inner = plain.geometry.inner;
    const int bytes = size_of(plain.dtype), sum_bytes = std::max(bytes, 4);
    Scratch scratch;
    scratch.claim(2 * (inner + kMaxLanes) * sum_bytes);
    MaskedImage image{.pixels = pixels, .channels = inner, .scratch = scratch.data()};

    const int64_t first = task * plan_.images_per_task;
    const int64_t stop = lesser(first + plan_.images_per_task, plain.geometry.outer);
    const bool is_backward = plain.writes_input_shape();
    for (int64_t i = first; i < stop; ++i) {
      const int64_t shared = i / problem_.images_per_mask;
      image.x = advanced(is_backward ? plain.result : plain.source, i * pixels * inner, bytes);
      image.y = advanced(is_backward ? plain.source : plain.result, i * inner, bytes);
      image.mask = problem_.mask + shared * pixels;
      image.divisor = plain.divisor;
      if (problem_.has_per_window) {
        image.divisor *= bytes == 8 ? static_cast<const double*>(problem_.per_window)[shared]
                                    : static_cast<const float*>(problem_.per_window)[shared];
      }
      (is_backward ? kernels_.spread_to_valid : kernels_.sum_valid)(image);
    }
  }

 private:
  const StagedPlan plan_;
  const StagedProblem problem_;
  const StagingKernels& kernels_;
};

}  // namespace

std::unique_ptr<Job> make_global_sum_job(const StagedPlan& plan, const StagedProblem& problem,
                                         const InstructionSet& isa) {
  return std::make_unique<MaskedGlobalSum>(plan, problem, isa);
}

}  // namespace jaxpool::cpu
