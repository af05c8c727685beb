// Counts the memory traffic of the commonest calls. Each is planned for an H100 and a large batch,
// of which a few images run.
#include <cstdio>

#include "cases.h"
#include "interpreted_gpu.h"

using namespace jaxpool;
using namespace jaxpool::test;

constexpr int kPlannedBatch = 256;

struct Call {
  const char* name;
  Op op;
  int channels;
  Axis axis;
};

double ratio(double a, double b) { return b > 0 ? a / b : 0; }

double moved_for_used(const ptx::GlobalTraffic& traffic) {
  return ratio(traffic.sectors * ptx::kSectorBytes, traffic.used_bytes);
}

void count(const Call& call, bool is_channels_last, DType dtype) {
  const int planes = is_channels_last ? 1 : call.channels, images = call.axis.out == 1 ? 4 : 1;
  const bool is_mean = call.op == Op::kSum || call.op == Op::kSpread;
  const Case few{images * planes,
                 call.channels / planes,
                 {call.axis, call.axis},
                 dtype,
                 false,
                 Activation::kNone,
                 is_mean ? Divisor::kRealTaps : Divisor::kConstant,
                 1,
                 0};
  Case many = few;
  many.outer = kPlannedBatch * planes;

  Array x(dtype, few.outer * few.in_pixels() * few.inner);
  Array y(dtype, few.outer * few.out_pixels() * few.inner);
  Array offsets(offset_type_for(few.offset_count()), y.size);
  for (Array* array : {&x, &y, &offsets}) array->poison(0);
  const bool is_backward = operation(call.op).direction == Direction::kBackward;
  const auto problem = [&](const Case& c) {
    return c.problem(call.op, dtype, (is_backward ? y : x).data(), (is_backward ? x : y).data(),
                     offsets.dtype, offsets.data());
  };

  ptx::Traffic traffic;
  const InterpretedGpu h100{.traffic = &traffic};
  const gpu::Plan plan = make_plan(problem(many), h100.card, gpu::kAnyScratch);
  h100.run(problem(few), plan);
  std::printf("%-21s %s %-8s %6.2f %6.2f %6.2f  %s\n", call.name,
              is_channels_last ? "NHWC" : "NCHW", name_of(dtype), moved_for_used(traffic.loads),
              moved_for_used(traffic.stores),
              ratio(traffic.shared.passes, traffic.shared.passes_without_conflicts),
              to_string(plan, problem(many)).c_str());
}

int main() {
  std::puts(
      "Bytes of sectors for each byte used, and passes through shared memory for each one needed.");
  std::printf("%35s %6s %6s %6s\n", "", "loads", "stores", "shared");
  const Call calls[] = {{"max 3x3/2", Op::kExtremumOffsets, 64, sliding(112, 3, 2, 1, 1)},
                        {"max 3x3/2 backward", Op::kScatter, 64, sliding(112, 3, 2, 1, 1)},
                        {"max 2x2/2", Op::kExtremumOffsets, 128, sliding(112, 2, 2)},
                        {"max 2x2/2 backward", Op::kScatter, 128, sliding(112, 2, 2)},
                        {"global mean", Op::kSum, 2048, sliding(7, 7)},
                        {"global mean backward", Op::kSpread, 2048, sliding(7, 7)}};
  for (const Call& call : calls) {
    for (const bool is_channels_last : {true, false}) {
      for (const DType dtype : {DType::kF32, DType::kBF16}) count(call, is_channels_last, dtype);
    }
  }
}
