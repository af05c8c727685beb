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

struct CachedJob {
  std::unique_ptr<WindowJob> job;
  std::unique_ptr<Worker> worker;
};

// Laying out the passes of a small call takes longer than running them, so each thread keeps its
// last few jobs.
CachedJob& cached_job(const Problem& problem, const InstructionSet& isa) {
  static thread_local std::array<CachedJob, kCachedJobs> cache;
  auto found = std::ranges::find_if(cache, [&](CachedJob& cached) {
    if (!cached.worker || &cached.job->isa != &isa) return false;
    Problem& known = cached.job->problem;
    known.source = problem.source, known.result = problem.result, known.offsets = problem.offsets;
    return known == problem;
  });
  if (found == cache.end()) {
    *--found = {};
    found->job = make_job(cached_plan(problem, isa.machine), problem, isa);
    found->worker = found->job->worker();
  }
  std::rotate(cache.begin(), found, found + 1);
  return cache.front();
}

}  // namespace

std::pair<std::string, int64_t> summarize(const Problem& problem, Machine machine) {
  if (problem.result_elements() == 0) return {"nothing to compute", 0};
  const Plan planned = plan(problem, narrowed_to_channels(problem, machine));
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
  Scratch::trim();
  return true;
}

void run(const Problem& problem, const InstructionSet& widest, const Threads& threads, Done done) {
  const int64_t results = problem.result_elements();
  if (results == 0) return done(nullptr);
  ask_for_huge_pages(problem.result, results * size_of(problem.dtype));
  if (problem.algebra().finds_offsets()) {
    ask_for_huge_pages(problem.offsets, results * size_of(problem.offset_dtype));
  }
  const InstructionSet& isa = suited(problem, widest);
  const Plan& planned = cached_plan(problem, isa.machine);
  parallel_for(make_job(planned, problem, isa), planned.max_threads, threads, std::move(done));
}

}  // namespace jaxpool::cpu
