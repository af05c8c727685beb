// The CPU kernels without XLA, for sanitizers and other compilers: check_cpu [cases] [seed].
#include <thread>

#include "cpu/dispatch.h"
#include "cpu/instruction_sets.h"
#include "cpu/ops/jobs.h"
#include "cpu/ops/norms.h"
#include "cpu/ops/staged.h"
#include "cpu/runtime/scratch.h"
#include "norms.h"
#include "overlap.h"
#include "reference.h"
#include "regions.h"
#include "staged.h"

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
    if (count == 0 && cpu::run_if_small(problem, isa)) return;
    run_on(count, [&](auto threads, auto done) { cpu::run(problem, isa, threads, done); });
  };
}

// Tiny slabs cut even small arrays into bands.
test::StagedBackend in_tiny_slabs(const cpu::InstructionSet& isa) {
  return [&isa](const StagedProblem& problem) {
    const cpu::StagedPlan plan(problem, isa.machine, 16);
    run_on(2, [&](auto threads, auto done) {
      cpu::parallel_for(cpu::make_job(plan, problem, isa), 2, threads, done);
    });
  };
}

// The same for norms, by a model in which a tile costs the square of its size.
test::NormBackend in_tiny_tiles(const cpu::InstructionSet& isa) {
  return [&isa](const NormProblem& problem) {
    if (problem.plain.result_elements() == 0) return;
    const cpu::NormPlan plan(problem, [](const cpu::TileShape& tile) {
      const auto size = double(cpu::volume(tile.results));
      return cpu::TileCosts{1e4 * (size * size + 1000), 2 * cpu::kTileBytes};
    });
    run_on(2, [&](auto threads, auto done) {
      cpu::parallel_for(cpu::make_job(plan, problem, isa), 2, threads, done);
    });
  };
}

// Runs the tasks backwards on a fresh thread, whose scratch shows whether the plan was truthful.
test::Backend within_planned_scratch(const cpu::InstructionSet& widest) {
  return [&widest](const Problem& problem) {
    const cpu::InstructionSet& isa = cpu::suited(problem, widest);
    if (problem.result_elements() == 0) return;
    std::jthread([&] {
      const cpu::Plan plan = cpu::plan(problem, isa.machine);
      const auto job = cpu::make_job(plan, problem, isa);
      const auto worker = job->worker();
      for (int64_t task = job->task_count() - 1; task >= 0; --task) worker->run(task);
      if (cpu::Scratch::capacity() <= plan.scratch_bytes) return;
      std::fprintf(stderr, "%s took %.0f bytes of scratch, not %.0f\n",
                   to_string(plan, problem).c_str(), double(cpu::Scratch::capacity()),
                   double(plan.scratch_bytes));
      std::abort();
    });
  };
}

int main(int argc, char** argv) {
  auto sets = cpu::instruction_sets();
#ifdef JAXPOOL_WIDE
  sets.push_back(&cpu::wide::kKernels);
#endif
  std::vector<std::vector<test::Backend>> groups;
  std::vector<std::vector<test::RegionBackend>> region_groups;
  std::vector<test::StagedBackend> staged;
  std::vector<test::NormBackend> norms;
  for (const cpu::InstructionSet* isa : sets) {
    std::printf("group %zu: %s\n", groups.size(), isa->name);
    region_groups.push_back({on_threads(*isa, 0), on_threads(*isa, 5)});
    staged.insert(staged.end(), {on_threads(*isa, 0), in_tiny_slabs(*isa)});
    norms.insert(norms.end(), {on_threads(*isa, 0), in_tiny_tiles(*isa)});
    groups.push_back({on_threads(*isa, 0), on_threads(*isa, 5), within_planned_scratch(*isa)});
  }
  test::check_overlaps();
  test::check_cases(argc, argv, groups);
  const int cases = argc > 1 ? std::atoi(argv[1]) : 400, seed = argc > 2 ? std::atoi(argv[2]) : 0;
  test::check_regions(seed, region_groups);
  test::check_staged(1 + cases / 40, seed, staged);
  test::check_norms(cases / 3, seed, norms);
}
