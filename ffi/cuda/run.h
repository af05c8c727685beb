// The way in to the kernels. It only declares them, so that each type can compile on its own.
#pragma once

#include "common/problem.h"

namespace jaxpool::gpu {

struct F64;
struct F32;
struct BF16;
struct F16;
struct F8E4M3FN;
struct F8E5M2;
struct I8;
struct U8;
struct I32;
struct Indexing;  // stands for the ops that only move elements, of any type

template <class T, class Device>
void run_as(Device& device, const Problem& problem);

template <class Device>
void run(Device& device, const Problem& problem) {
  if (problem.result_elements() == 0) return;
  if (problem.op == Op::kGather || problem.op >= Op::kLocate)
    return run_as<Indexing>(device, problem);
  constexpr void (*kByDType[])(Device&, const Problem&) = {
      run_as<F64>,    run_as<F32>, run_as<BF16>, run_as<F16>, run_as<F8E4M3FN>,
      run_as<F8E5M2>, run_as<I8>,  run_as<U8>,   run_as<I32>};
  kByDType[int(problem.dtype)](device, problem);
}

}  // namespace jaxpool::gpu
