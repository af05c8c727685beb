#include "cpu/crew.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>
#include <optional>
#include <vector>

#include "cpu/job.h"
#include "cpu/scratch.h"

#ifdef __SSE__
#include <xmmintrin.h>
#endif

namespace jaxpool::cpu {
namespace {

constexpr int64_t kBytesPerThread = 256 << 10;  // less is done before another thread wakes

// XLA's threads flush subnormal numbers to zero, which would make them tie with it.
class ExactSubnormals {
 public:
#ifdef __SSE__
  ExactSubnormals() : saved_(_mm_getcsr()) { _mm_setcsr(saved_ & ~0x8040u); }
  ~ExactSubnormals() { _mm_setcsr(saved_); }

 private:
  unsigned saved_;
#else
  ExactSubnormals() { std::fegetenv(&saved_), std::fesetenv(FE_DFL_ENV); }
  ~ExactSubnormals() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
#endif
};

// Faulting in a fresh result 4 KB at a time takes longer than computing it.
void ask_for_huge_pages([[maybe_unused]] void* array, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr int64_t kHugePage = 2 << 20;
  if (bytes < 2 * kHugePage) return;
  const int64_t skipped = -reinterpret_cast<uintptr_t>(array) % kHugePage;
  madvise(static_cast<char*>(array) + skipped, (bytes - skipped) / kHugePage * kHugePage,
          MADV_HUGEPAGE);
#endif
}

// Each member starts on a range of its own, so that no two fault in the same page, and then helps
// with the others. One that starts late finds nothing left, and never touches the buffers.
class Crew {
 public:
  Crew(std::unique_ptr<Job> job, int64_t members, std::function<void(std::exception_ptr)> done)
      : job_(std::move(job)),
        ranges_(members),
        unfinished_(job_->task_count()),
        done_(std::move(done)) {
    const int64_t tasks = job_->task_count();
    for (int64_t i = 0; i < members; ++i) {
      ranges_[i].next = tasks * i / members, ranges_[i].end = tasks * (i + 1) / members;
    }
  }

  void work(size_t member) {
    int64_t taken = 0;
    size_t visited = 0;
    const auto next = [&]() -> std::optional<int64_t> {
      for (; visited < ranges_.size(); ++visited) {
        Range& range = ranges_[(member + visited) % ranges_.size()];
        if (const int64_t task = range.next++; task < range.end) return ++taken, task;
      }
      return std::nullopt;
    };
    try {
      const ExactSubnormals exact;
      const auto worker = job_->worker();
      while (const auto task = next()) worker->run(*task);
    } catch (...) {
      while (next()) continue;
      if (taken > 0 && !has_failed_.exchange(true)) error_ = std::current_exception();
    }
    Scratch::trim();
    if (taken > 0 && (unfinished_ -= taken) == 0) done_(error_);
  }

 private:
  struct alignas(64) Range {
    std::atomic<int64_t> next;
    int64_t end;
  };

  std::unique_ptr<Job> job_;
  std::vector<Range> ranges_;
  std::atomic<int64_t> unfinished_;
  std::atomic<bool> has_failed_ = false;
  std::exception_ptr error_;
  std::function<void(std::exception_ptr)> done_;
};

int64_t useful_threads(const Problem& problem) {
  const int64_t elements = problem.geometry.in_elements() + problem.geometry.out_elements();
  return elements / (kBytesPerThread / greater(size_of(problem.dtype), 2));
}

// Planning a small call takes longer than running it, so each thread keeps its last few plans.
struct Plan {
  std::unique_ptr<Job> job;
  std::unique_ptr<Worker> worker;
};

Plan& recent_plan(const Problem& problem, const InstructionSet& isa) {
  static thread_local std::array<Plan, 8> plans;
  auto found = std::ranges::find_if(plans, [&](Plan& plan) {
    if (!plan.worker || &plan.job->isa != &isa) return false;
    Problem& known = plan.job->problem;
    known.source = problem.source, known.result = problem.result, known.offsets = problem.offsets;
    return known == problem;
  });
  if (found == plans.end()) {
    *--found = {};
    found->job = plan(problem, isa), found->worker = found->job->worker();
  }
  std::rotate(plans.begin(), found, found + 1);
  return plans.front();
}

}  // namespace

bool run_if_small(const Problem& problem, const InstructionSet& isa) {
  if (problem.result_elements() == 0) return true;
  if (useful_threads(problem) > 1) return false;
  const ExactSubnormals exact;
  Plan& plan = recent_plan(problem, isa);
  auto worker = std::move(plan.worker);  // one that throws is not kept
  for (int64_t task = 0; task < plan.job->task_count(); ++task) worker->run(task);
  plan.worker = std::move(worker);
  Scratch::trim();
  return true;
}

void run(const Problem& problem, const InstructionSet& isa, const Threads& threads,
         std::function<void(std::exception_ptr)> done) {
  const int64_t results = problem.result_elements();
  if (results == 0) return done(nullptr);
  ask_for_huge_pages(problem.result, results * size_of(problem.dtype));
  if (problem.op == Op::kExtremumOffsets) {
    ask_for_huge_pages(problem.offsets, results * size_of(problem.offset_dtype));
  }

  auto job = plan(problem, isa);
  const int64_t members =
      greater(1, std::min({threads.count, job->task_count(), useful_threads(problem)}));
  const auto crew = std::make_shared<Crew>(std::move(job), members, std::move(done));
  try {
    for (int64_t i = 1; i < members; ++i) threads.start([crew, i] { crew->work(i); });
  } catch (const std::bad_alloc&) {  // those that did start, and this thread, do it all
  }
  crew->work(0);
}

}  // namespace jaxpool::cpu
