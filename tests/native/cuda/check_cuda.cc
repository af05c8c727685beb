// The compiled CUDA kernels and their planners, against the reference: check_cuda [cases] [seed].
#include "call_arrays.h"
#include "cuda/plan/shapes.h"
#include "interpreted_gpu.h"
#include "ptx/runtime.h"
#include "reference.h"
#include "regions.h"

using namespace jaxpool;
using namespace jaxpool::test;
using gpu::kAnyScratch;

const gpu::Card kH100 = gpu::nominal_card(90), kT4 = gpu::nominal_card(75);

// Lower limits split calls into parts, and send small arrays down the 64-bit paths.
gpu::Card limited(gpu::Card card, int64_t max_elements) {
  card.max_elements = max_elements;
  return card;
}

Backend interpreted(gpu::Card card, int64_t max_scratch_bytes, bool goes_backwards) {
  return [=](const Problem& problem) {
    const bool takes_indices = problem.algebra().follows_indices();
    InterpretedGpu{card, goes_backwards}.run(
        problem, make_plan(problem, card, takes_indices ? kAnyScratch : max_scratch_bytes));
  };
}

template <class Call>
using Groups = std::vector<std::vector<std::function<void(const Call&)>>>;

// Adds runs at odd addresses. Each of the first three arrays is moved alone, or a plan that checked
// only one of them would pass. Then all three move by half a vector, which narrower packs can use,
// and any others by one element.
template <class Call>
Groups<Call> with_odd_addresses(Groups<Call> groups) {
  const auto backend = groups[0][0];
  for (const int odd : {0, 1, 2}) {
    groups.push_back({skewed(backend, [=](int array, DType) { return int(array == odd); })});
  }
  groups.push_back({skewed(
      backend, [](int array, DType dtype) { return array > 2 ? 1 : gpu::full_lanes(dtype) / 2; })});
  return groups;
}

// Chance alone would miss some of the kernels.
void check_every_variant(const std::vector<std::vector<Backend>>& groups) {
  const struct {
    int64_t outer, inner;
    std::vector<Axis> axes;
  } rare[] = {
      {1, 1, {sliding(17000, 17000)}},
      {1, 1, {sliding(17001, 17001)}},
      {4, 1, {bins(130, 1), bins(260, 2)}},
      {1, 8, {bins(130, 1), bins(130, 1)}},
      {1, 2, {sliding(260, 130, 1, 129, 129, 2)}},
      {1, 1, {sliding(20, 17, 1, 8, 8), sliding(20, 17, 1, 8, 8)}},
  };
  Random random(0);
  for (int number = 0; number <= int(DType::kI32); ++number) {
    const auto dtype = DType(number);
    const auto check = [&](int64_t outer, int64_t inner, const std::vector<Axis>& axes) {
      const Divisor rule = Divisor(is_float(dtype) ? random() % 3 : 0);
      const Case c{outer, inner, axes, dtype, bool(random() % 2), Activation::kNone, rule, 1, 0};
      Checker(c, random, groups).check_every_op();
    };
    for (const auto& [outer, inner] : {std::pair{1, 1}, {5, 1}, {1, 8}}) {
      check(outer, inner, {sliding(96, 96)});
      check(outer, inner, {bins(9, 2), bins(33, 2)});
      check(outer, inner, {bins(5, 3)});
      check(outer, inner, {sliding(14, 4, 4)});
      check(outer, inner, {sliding(8, 7, 1, 3, 3), sliding(7, 5, 1, 2, 1)});
    }
    check(1, 3, {bins(16, 1)});
    for (const auto& [outer, inner, axes] : rare) {
      if (gpu::kTunedDTypes.contains(dtype) || outer * inner < 4) check(outer, inner, axes);
    }
    for (const gpu::StripShape& shape : gpu::kStripShapes) {
      if (!shape.exists_for(dtype)) continue;
      const auto axis = [&](int size) {
        return sliding(size, shape.window, shape.stride, shape.pad, shape.pad);
      };
      const Axis width = axis(shape.is_along_row() ? 16 + lane_count(shape.lanes, dtype) : 16);
      const int inner = shape.is_along_row() ? 1 : shape.lanes == gpu::Lanes::kOne ? 3 : 8;
      if (shape.rank == 3) check(2, inner, {sliding(6, 3, 2, 1, 1), axis(4), width});
      check(2, inner, shape.rank == 1 ? std::vector{width} : std::vector{axis(7), width});
    }
  }
}

// Windows that overlap enough for a scan, with every kind of axis beside them.
void check_scans(const std::vector<std::vector<Backend>>& groups) {
  Random random(1);
  for (int count = 0; count < 60;) {
    Case c = random_case(random, 600);
    const int64_t window = between(random, 110, 150), stride = one_of(random, {1, 1, 2, 3});
    const int64_t dilation = between(random, 1, 4);
    c.axes[random() % c.axes.size()] = sliding(
        window * stride * dilation, window * stride, stride, between(random, -3, 300 * stride),
        between(random, 100, 300 * stride), dilation, random() % 2);
    c.outer = between(random, 1, 2);
    c.inner = between(random, 1, 2);
    const Problem problem =
        c.problem(Op::kExtremum, c.dtype, nullptr, nullptr, DType::kU8, nullptr);
    const gpu::Plan plan = make_plan(problem, kH100, kAnyScratch);
    if (!std::holds_alternative<gpu::ScanPlan>(plan.kernel) ||
        c.out_pixels() * c.offset_count() > 400'000) {
      continue;
    }
    Checker(c, random, groups).check_every_op();
    ++count;
  }
}

// Some kernels wait until an array is much larger than the card, so here the card is tiny.
void check_kernels_for_large_arrays() {
  const gpu::Card card{1, gpu::kWarp, 64 << 10, 64 << 10};
  const auto groups = with_odd_addresses<Problem>(
      {{interpreted(card, kAnyScratch, false), interpreted(card, kAnyScratch, true)}});
  Random random(2);
  const auto strided = [&] {
    const int64_t size = between(random, 9, 17), stride = between(random, 2, 4);
    if (random() % 3 == 0) return bins(size, between(random, 2, 8));
    return sliding(size, between(random, stride, 2 * stride), stride, between(random, -1, 4),
                   between(random, -1, 4), 1, random() % 2);
  };
  const auto overlapping = [&](int64_t size) {
    const int64_t window = between(random, 5, 7);
    return sliding(size, window, 1, between(random, 0, window - 1), between(random, 0, window - 1));
  };
  for (int i = 0; i < 36; ++i) {
    const DType dtype = std::array{DType::kF32, DType::kBF16, DType::kF16}[i % 3];
    Case c{one_of(random, {43, 64, 136}),
           one_of(random, {1, 1, 3}),
           {strided(), strided()},
           dtype,
           bool(random() % 2),
           Activation(random() % 3),
           Divisor(random() % 3),
           1,
           0};
    if (i % 4 == 0) {
      c.outer = 1;
      c.axes = {overlapping(between(random, 230, 250)), overlapping(11)};
    }
    Checker(c, random, groups).check_every_op();
  }
  // Rows that do not divide into slices. Only some draws of data have sums that round.
  for (int i = 0; i < 6; ++i) {
    const Case c{1,
                 1,
                 {sliding(240, 5, 1, 2, 2), sliding(11, 5, 1, 2, 2)},
                 DType::kF32,
                 false,
                 Activation::kNone,
                 Divisor(i % 3),
                 1,
                 0};
    Checker(c, random, groups).check_every_op();
  }
}

// The runtime checks each grid. Nothing is allocated, and no kernel runs.
void check_huge_plans() {
  const Axis stem = sliding(112, 3, 2, 1, 1), vast = sliding(70000, 3, 2, 1, 1);
  const struct {
    int64_t outer, inner;
    std::vector<Axis> axes;
    bool needs_wide_indices;
  } plans[] = {
      {6000, 64, {stem, stem}, false},
      {400000, 1, {stem, stem}, false},
      {1, 70000, {stem, stem}, false},
      {70000, 512, {sliding(20, 13, 1, 6, 6), sliding(20, 13, 1, 6, 6)}, false},
      {100000000, 1, {sliding(7, 7), sliding(7, 7)}, false},
      {1, 1, {vast, vast}, true},
      {1, 3, {sliding(INT32_MAX, 2, 2)}, true},
      {2, 1000, {bins(3000, 7), bins(3000, 7)}, true},
  };
  alignas(16) static char buffers[3][16];
  for (const auto& [outer, inner, axes, needs_wide_indices] : plans) {
    const Case c{outer, inner, axes, DType::kF32, false, Activation::kNone, Divisor::kRealTaps,
                 1,     0};
    for (const Op op : {Op::kExtremumOffsets, Op::kGather, Op::kScatter, Op::kSum, Op::kSpread}) {
      const Problem problem = c.problem(op, c.dtype, buffers[0], buffers[1],
                                        offset_type_for(c.offset_count()), buffers[2]);
      const gpu::Plan plan = make_plan(problem, kH100, kAnyScratch);
      InterpretedGpu{.only_admits = true}.run(problem, plan);
      if (plan.has_wide_indices == needs_wide_indices) continue;
      std::fprintf(stderr, "op %d has the wrong index width for %s\n", int(op), c.text().c_str());
      std::exit(1);
    }
  }
}

RegionBackend interpreted_regions(bool goes_backwards) {
  return [=](const RegionProblem& problem) {
    InterpretedGpu{.goes_backwards = goes_backwards}.run(problem);
  };
}

int main(int argc, char** argv) {
  check_huge_plans();
  // Two orders of threads must give the same bits, or there is a race.
  const std::vector<Backend> both_orders = {interpreted(kH100, kAnyScratch, false),
                                            interpreted(kH100, kAnyScratch, true)};
  const std::vector<std::vector<Backend>> groups = {
      both_orders,
      {interpreted(limited(kT4, 3000), 0, false)},
      {interpreted(limited(kH100, 4), kAnyScratch, true)}};
  check_every_variant(with_odd_addresses(groups));
  check_scans({both_orders, with_odd_addresses(groups).back()});
  check_kernels_for_large_arrays();
  check_cases(argc, argv, groups);
  check_regions(
      argc > 2 ? std::atoi(argv[2]) : 0,
      with_odd_addresses<RegionProblem>({{interpreted_regions(false), interpreted_regions(true)}}));

  size_t run = 0;
  const std::map<std::string, bool> kernels = ptx::kernels_run();
  for (const auto& [name, has_run] : kernels) {
    run += has_run;
    if (!has_run) std::fprintf(stderr, "never launched: %s\n", name.c_str());
  }
  std::printf("%zu of %zu kernels ran\n", run, kernels.size());
  return run == 0 || run < kernels.size();
}
