// A call as tasks that any number of threads may share. No two tasks write the same element.
#pragma once

#include <cstdint>
#include <memory>
#include <variant>

namespace jaxpool::cpu {

// What one thread keeps from task to task.
class Worker {
 public:
  virtual ~Worker() = default;
  virtual void run(int64_t task) = 0;
};

class Job {
 public:
  virtual ~Job() = default;
  virtual int64_t task_count() const = 0;
  virtual std::unique_ptr<Worker> worker() const = 0;
};

// A worker that calls job.run(task, state).
template <class State = std::monostate, class Kind>
std::unique_ptr<Worker> worker_for(const Kind& job) {
  struct Caller : Worker {
    explicit Caller(const Kind& job) : job(job) {}
    void run(int64_t task) override { job.run(task, state); }
    const Kind& job;
    State state{};
  };
  return std::make_unique<Caller>(job);
}

}  // namespace jaxpool::cpu
