// A task turns its sources into terms, sums them over the windows, and turns the sums into results.
#include "cpu/ops/norms.h"

#include "cpu/ops/plain_calls.h"

namespace jaxpool::cpu {
namespace {

class Norms : public Job {
 public:
  struct State {
    PlainCalls calls;
    SlabMemory terms, sums;
  };

  Norms(const NormPlan& plan, const NormProblem& problem, const InstructionSet& isa)
      : plan_(plan),
        problem_(problem),
        isa_(isa),
        kernels_(isa.norm_kernels(problem.plain.dtype)),
        source_pitches_(pitches_of(in_shape(problem.plain.geometry))),
        result_pitches_(pitches_of(out_shape(problem.plain.geometry))) {
    if (problem.op == NormOp::kGradient) std::swap(source_pitches_, result_pitches_);
  }

  int64_t task_count() const override { return plan_.tiling.count(); }
  std::unique_ptr<Worker> worker() const override { return worker_for<State>(*this); }

  void run(int64_t task, State& state) const {
    const Tile tile = plan_.tiling[task];
    const IndexPair origin = tile.origin(0, source_pitches_, result_pitches_);
    const Dims sources = tile.source_shape(), results = tile.result_shape();
    double* sums = reserve(state.sums, results);
    if (const std::optional<Problem> sum = plan_.plain_problem(tile)) {
      double* terms = reserve(state.terms, sources);
      for_each_run(sources, source_pitches_, [&](int64_t at, int64_t rank, int64_t count) {
        make_terms(origin.source + at, terms + rank, count);
      });
      const PlainCalls::Call& call = state.calls.prepare(*sum, isa_, terms, sums);
      for (int64_t part = 0; part < call.job->task_count(); ++part) call.worker->run(part);
    } else {
      std::fill_n(sums, volume(results), 0);
    }
    for_each_run(results, result_pitches_, [&](int64_t at, int64_t rank, int64_t count) {
      make_results(sums + rank, origin.result + at, count);
    });
  }

 private:
  static double* reserve(SlabMemory& memory, const Dims& shape) {
    return reinterpret_cast<double*>(memory.reserve(volume(shape) * sizeof(double)));
  }

  void make_terms(int64_t at, double* terms, int64_t count) const {
    const Problem& plain = problem_.plain;
    if (problem_.op == NormOp::kNorm) {
      kernels_.powers(advanced(plain.source, at, size_of(plain.dtype)), terms, count, problem_.p);
    } else {
      const auto* dy = static_cast<const float*>(plain.source);
      kernels_.weights(dy + at, problem_.y + at, terms, count, problem_.p);
    }
  }

  void make_results(const double* sums, int64_t at, int64_t count) const {
    const Problem& plain = problem_.plain;
    const int bytes = size_of(plain.dtype);
    if (problem_.op == NormOp::kNorm) {
      kernels_.roots(sums, static_cast<float*>(plain.result) + at, count, problem_.p);
    } else {
      kernels_.slopes(sums, advanced(problem_.x, at, bytes), advanced(plain.result, at, bytes),
                      count, problem_.p);
    }
  }

  const NormPlan plan_;
  const NormProblem problem_;
  const InstructionSet& isa_;
  const NormKernels& kernels_;
  Dims source_pitches_, result_pitches_;
};

}  // namespace

std::unique_ptr<Job> make_job(const NormPlan& plan, const NormProblem& problem,
                              const InstructionSet& isa) {
  return std::make_unique<Norms>(plan, problem, isa);
}

}  // namespace jaxpool::cpu
