// The CPU kernels without XLA, for sanitizers and other compilers: check_cpu [cases] [seed].
#include <thread>

#include "cpu/dispatch.h"
#include "cpu/instruction_sets.h"
#include "cpu/ops/jobs.h"
#include "cpu/ops/statistics/statistic_job.h"
#include "cpu/runtime/scratch.h"
#include "overlap.h"
#include "reference.h"
#include "regions.h"
#include "statistics.h"
#include "techniques.h"
#include "transforms.h"

namespace jaxpool::cpu::wide {
// AVX-512's vector width in portable code, for processors that cannot run the real thing.
extern const InstructionSet kKernels;
}  // namespace jaxpool::cpu::wide

using namespace jaxpool;

// `start(threads, done)` begins a call, which must end once and with no error.
void run_on(int count, auto start) {
  int calls = 0;
  {
    std::vector<std::jthread> threads;
    start(cpu::Threads{count, [&](auto task) { threads.emplace_back(task); }},
          [&](std::exception_ptr error) { calls += error ? 2 : 1; });
  }
  if (calls != 1) std::abort();
}

auto on_threads(const cpu::InstructionSet& isa, int count) {
  return [&isa, count](const auto& problem) {
    const cpu::Dispatcher dispatcher(problem);
    if (count == 0 && dispatcher.run_if_small(isa)) return;
    run_on(count, [&](auto threads, auto done) { dispatcher.run(isa, threads, done); });
  };
}

// Runs the tasks backwards on a fresh thread, whose scratch shows whether the plan was truthful.
// Returns the plan's text.
std::string run_within_planned_scratch(const Problem& problem, const cpu::InstructionSet& widest,
                                       const cpu::Forcing& forcing) {
  if (problem.result_elements() == 0) return "";
  const cpu::InstructionSet& isa = cpu::suited(problem, widest);
  const cpu::Plan plan = cpu::plan(problem, isa.machine, forcing);
  std::jthread([&] {
    const auto job = cpu::make_job(plan, problem, isa);
    const auto worker = job->worker();
    for (int64_t task = job->task_count() - 1; task >= 0; --task) worker->run(task);
    const int64_t taken = cpu::Scratch::capacity() + cpu::TaskScratch::capacity();
    if (taken <= plan.scratch_bytes) return;
    std::fprintf(stderr, "%s took %.0f bytes of scratch, not %.0f\n",
                 to_string(plan, problem).c_str(), double(taken), double(plan.scratch_bytes));
    std::abort();
  });
  return to_string(plan, problem);
}

test::Backend as_planned(const cpu::InstructionSet& isa) {
  return [&isa](const Problem& problem) { run_within_planned_scratch(problem, isa, {}); };
}

// Each call gets other techniques, and tiles that cut even a small array.
test::Backend forced_at_random(const cpu::InstructionSet& isa, int seed) {
  return [&isa, random = test::Random(seed)](const Problem& problem) mutable {
    const auto wanted = cpu::Techniques(random() & random());
    const auto avoided = cpu::Techniques(random() & random() & ~wanted);
    run_within_planned_scratch(problem, isa,
                               {wanted, avoided, test::one_of(random, {1 << 8, 1 << 11, 1 << 14})});
  };
}

// Each task has a fresh thread, whose scratch is no larger than that task asked for.
test::StatisticBackend in_small_tiles(const cpu::InstructionSet& isa) {
  return [&isa](const StatisticProblem& problem) {
    if (problem.result_elements() == 0) return;
    const cpu::StatisticPlan plan(problem, isa.machine, problem.geometry.in_elements() / 3);
    const auto job = cpu::make_job(plan, problem, isa);
    for (int64_t task = job->task_count() - 1; task >= 0; --task) {
      std::jthread([&] { job->worker()->run(task); });
    }
  };
}

// Every technique, on every reducer that it takes.
void check_techniques(const std::vector<const cpu::InstructionSet*>& sets, int seed) {
  test::Random random(seed);
  for (const test::TechniqueCase& row : test::technique_cases()) {
    std::vector<std::vector<test::Backend>> groups;
    for (const cpu::InstructionSet* isa : sets) {
      groups.push_back({[&row, isa](const Problem& problem) {
        if (!row.applies(problem, isa->machine))
          return void(run_within_planned_scratch(problem, *isa, {}));
        const std::string text = run_within_planned_scratch(problem, *isa, {row.technique});
        if (text.find(row.words) != text.npos) return;
        std::fprintf(stderr, "%s of %s on %s is %s, not %s\n", operation(problem.op).target,
                     name_of(problem.dtype), isa->name, text.c_str(), row.words);
        std::abort();
      }});
    }
    for (const DTypeInfo& info : kDTypes) {
      if (!kOrderedDTypes.contains(info.dtype)) continue;
      const Divisor rule = is_float(info.dtype) ? Divisor::kRealTaps : Divisor::kConstant;
      const test::Case c{row.outer,         row.inner, row.axes, info.dtype, random() % 2 == 0,
                         Activation::kNone, rule,      1,        0};
      test::Checker(c, random, groups).check_every_op();
    }
  }
}

int main(int argc, char** argv) {
  auto sets = cpu::instruction_sets();
#ifdef JAXPOOL_WIDE
  sets.push_back(&cpu::wide::kKernels);
#endif
  std::vector<std::vector<test::Backend>> groups;
  std::vector<std::vector<test::RegionBackend>> region_groups;
  std::vector<test::Backend> transforming;
  std::vector<test::StatisticBackend> statistics;
  const int cases = argc > 1 ? std::atoi(argv[1]) : 400, seed = argc > 2 ? std::atoi(argv[2]) : 0;
  for (const cpu::InstructionSet* isa : sets) {
    std::printf("group %zu: %s\n", groups.size(), isa->name);
    region_groups.push_back({on_threads(*isa, 0), on_threads(*isa, 5)});
    transforming.insert(transforming.end(), {on_threads(*isa, 0), forced_at_random(*isa, seed)});
    groups.push_back({on_threads(*isa, 0), on_threads(*isa, 5), as_planned(*isa)});
    statistics.insert(statistics.end(), {on_threads(*isa, 2), in_small_tiles(*isa)});
  }
  test::check_statistics(cases / 8, seed, statistics);
  test::check_transforms(cases / 2, seed, transforming);
  check_techniques(sets, seed);
  test::check_cases(argc, argv, groups);
  test::check_regions(seed, region_groups);
}
