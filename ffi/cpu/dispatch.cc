#include "cpu/dispatch.h"

#include <algorithm>
#include <array>

#include "cpu/instruction_sets.h"
#include "cpu/ops/jobs.h"
#include "cpu/ops/region_job.h"
#include "cpu/ops/statistics/statistic_job.h"
#include "cpu/runtime/huge_pages.h"
#include "cpu/runtime/scratch.h"
#include "cpu/runtime/subnormals.h"
#include "cpu/tuning.h"

namespace jaxpool::cpu {
namespace {

Forcing forced;

struct CachedJob {
  Problem problem;  // without its arrays
  Forcing forcing;
  std::unique_ptr<WindowJob> job;
  std::unique_ptr<Worker> worker;
};

// Laying out the passes of a small call takes longer than running them, so each thread keeps its
// last few jobs.
CachedJob& cached_job(const Problem& problem, const InstructionSet& isa) {
  static thread_local std::array<CachedJob, kCachedJobs> cache;
  const Problem key = problem.without_arrays();
  auto found = std::ranges::find_if(cache, [&](const CachedJob& cached) {
    return cached.worker && &cached.job->isa == &isa && cached.problem == key &&
           cached.forcing == forced;
  });
  if (found == cache.end()) {
    *--found = {key, forced, nullptr, nullptr};
    found->job = make_job(cached_plan(problem, isa.machine, forced), problem, isa);
    found->worker = found->job->worker();
  }
  found->job->problem = problem;
  std::rotate(cache.begin(), found, found + 1);
  return cache.front();
}

// Only windows take long enough to plan for their plans to be kept.
const Plan& planned(const Problem& problem, Machine machine) {
  return cached_plan(problem, machine, forced);
}
RegionPlan planned(const RegionProblem& problem, Machine machine) { return {problem, machine}; }
StatisticPlan planned(const StatisticProblem& problem, Machine machine) {
  return {problem, machine};
}

void prepare_results(const Problem& problem) {
  ask_for_huge_pages(problem.result, int64_t(array_bytes(problem).second));
  if (!problem.algebra().finds_offsets()) return;
  ask_for_huge_pages(problem.offsets, problem.result_elements() * size_of(problem.offset_dtype));
}

void prepare_results(const RegionProblem& problem) {
  const int64_t count = problem.result_elements();
  ask_for_huge_pages(problem.is_backward() ? problem.levels[0].data : problem.y,
                     count * size_of(problem.dtype));
  if (algebra(problem.op).finds_offsets()) ask_for_huge_pages(problem.indices, count * 4);
}

void prepare_results(const StatisticProblem& problem) {
  for (int i = 0; i < problem.result_count >> problem.finds_taps; ++i) {
    ask_for_huge_pages(problem.results[i], problem.result_elements() * size_of(problem.dtype));
  }
}

}  // namespace

void force(const Forcing& forcing) { forced = forcing; }

template <class AnyProblem>
std::pair<std::string, int64_t> Dispatcher<AnyProblem>::summarize(Machine machine) const {
  if (problem_.result_elements() == 0) return {"nothing to compute", 0};
  if constexpr (kOnWindows) machine = narrowed_to_channels(problem_, machine);
  const auto& plan = planned(problem_, machine);
  return {to_string(plan, problem_), plan.scratch_bytes};
}

template <class AnyProblem>
bool Dispatcher<AnyProblem>::run_if_small(const InstructionSet& isa) const {
  if (problem_.result_elements() == 0) return true;
  if constexpr (kOnWindows) {
    if (useful_threads(problem_) > 1) return false;
    const ExactSubnormals exact;
    CachedJob& cached = cached_job(problem_, suited(problem_, isa));
    auto worker = std::move(cached.worker);  // one that throws is not kept
    for (int64_t task = 0; task < cached.job->task_count(); ++task) worker->run(task);
    cached.worker = std::move(worker);
    trim_scratch();
  }
  return kOnWindows;
}

template <class AnyProblem>
void Dispatcher<AnyProblem>::run(const InstructionSet& widest, const Threads& threads,
                                 Done done) const {
  if (problem_.result_elements() == 0) return done(nullptr);
  prepare_results(problem_);
  const InstructionSet* isa = &widest;
  if constexpr (kOnWindows) isa = &suited(problem_, widest);
  const auto& plan = planned(problem_, isa->machine);
  parallel_for(make_job(plan, problem_, *isa), plan.max_threads, threads, std::move(done));
}

template class Dispatcher<Problem>;
template class Dispatcher<RegionProblem>;
template class Dispatcher<StatisticProblem>;

}  // namespace jaxpool::cpu
