#include "cpu/dispatch.h"

#include <algorithm>
#include <array>

#include "cpu/instruction_sets.h"
#include "cpu/ops/jobs.h"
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

}  // namespace

void force(const Forcing& forcing) { forced = forcing; }

std::pair<std::string, int64_t> summarize(const Problem& problem, Machine machine) {
  if (problem.result_elements() == 0) return {"nothing to compute", 0};
  const Plan planned = plan(problem, narrowed_to_channels(problem, machine), forced);
  return {to_string(planned, problem), planned.scratch_bytes};
}

bool run_if_small(const Problem& problem, const InstructionSet& isa) {
  if (problem.result_elements() == 0) return true;
  if (useful_threads(problem) > 1) return false;
  const ExactSubnormals exact;
  CachedJob& cached = cached_job(problem, suited(problem, isa));
  auto worker = std::move(cached.worker);  // one that throws is not kept
  for (int64_t task = 0; task < cached.job->task_count(); ++task) worker->run(task);
  cached.worker = std::move(worker);
  trim_scratch();
  return true;
}

void run(const Problem& problem, const InstructionSet& widest, const Threads& threads, Done done) {
  const int64_t results = problem.result_elements();
  if (results == 0) return done(nullptr);
  ask_for_huge_pages(problem.result, int64_t(array_bytes(problem).second));
  if (problem.algebra().finds_offsets()) {
    ask_for_huge_pages(problem.offsets, results * size_of(problem.offset_dtype));
  }
  const InstructionSet& isa = suited(problem, widest);
  const Plan& planned = cached_plan(problem, isa.machine, forced);
  parallel_for(make_job(planned, problem, isa), planned.max_threads, threads, std::move(done));
}

}  // namespace jaxpool::cpu
