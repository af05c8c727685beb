// What the job of norms asks of the vector code: work on `count` neighbouring elements, on the way
// into a sum in float64 and out of it.
#pragma once

#include <cstdint>

namespace jaxpool::cpu {

struct NormKernels {
  // |x|^p, and then sum^(1/p)
  void (*powers)(const void* x, double* terms, int64_t count, double p);
  void (*roots)(const double* sums, float* y, int64_t count, double p);
  // dy / y^(p-1), and then sum * sign(x) |x|^(p-1)
  void (*weights)(const float* dy, const float* y, double* terms, int64_t count, double p);
  void (*slopes)(const double* sums, const void* x, void* dx, int64_t count, double p);
};

}  // namespace jaxpool::cpu
