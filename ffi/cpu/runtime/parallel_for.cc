#include "cpu/runtime/parallel_for.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <vector>

#include "cpu/runtime/scratch.h"
#include "cpu/runtime/subnormals.h"

namespace jaxpool::cpu {
namespace {

// Each thread starts on a range of its own, so that no two fault in the same page, and then helps
// with the others. One that starts late finds nothing left, and never touches the buffers.
class SharedTasks {
 public:
  SharedTasks(std::unique_ptr<Job> job, int64_t threads, Done done)
      : job_(std::move(job)),
        ranges_(threads),
        unfinished_(job_->task_count()),
        done_(std::move(done)) {
    const int64_t tasks = job_->task_count();
    for (int64_t i = 0; i < threads; ++i) {
      ranges_[i].next = tasks * i / threads, ranges_[i].end = tasks * (i + 1) / threads;
    }
  }

  void work(size_t thread) {
    int64_t taken = 0;
    size_t visited = 0;
    const auto next = [&]() -> std::optional<int64_t> {
      for (; visited < ranges_.size(); ++visited) {
        Range& range = ranges_[(thread + visited) % ranges_.size()];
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
    trim_scratch();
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
  Done done_;
};

}  // namespace

void parallel_for(std::unique_ptr<Job> job, int64_t max_threads, const Threads& threads,
                  Done done) {
  const int64_t count = greater(1, std::min({threads.count, job->task_count(), max_threads}));
  const auto tasks = std::make_shared<SharedTasks>(std::move(job), count, std::move(done));
  try {
    for (int64_t i = 1; i < count; ++i) threads.start([tasks, i] { tasks->work(i); });
  } catch (const std::bad_alloc&) {  // those that did start, and this thread, do it all
  }
  tasks->work(0);
}

}  // namespace jaxpool::cpu
