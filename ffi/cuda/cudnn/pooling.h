// A pool as calls of cudnnPoolingForward or cudnnPoolingBackward.
#pragma once

#include "common/problem.h"
#include "cuda/cudnn/api.h"

namespace jaxpool::cudnn {

struct Call {
  Geometry geometry;
  DType dtype;
  Mode mode;
  double scale;  // of the result
  const void* x;
  void* y;  // read only, if there is a gradient
  const void* dy = nullptr;
  void* dx = nullptr;

  bool operator==(const Call&) const = default;
};

// cuDNN counts elements in 32 bits, and is reported to fail at a batch of 65,536.
struct Limits {
  int64_t elements = INT32_MAX, batch = 65535;
  // It is also reported to get more results than these wrong, if windows are long. The report does
  // not say how long, so only the windows of common models, up to 3x3x3, count as short.
  int64_t long_window_results = 1 << 23, short_window_taps = 27;
};

// cuDNN does not say what alignment its pooling needs, so it gets that of the widest access.
inline constexpr int kAlignment = 16;

// Makes the handle that the next call on that device will use, unless one is idle.
void make_handle(const Api& api, int device);

// Queues the call on `stream`, in as many parts as `limits` ask for. Throws if cuDNN cannot express
// it or fails.
void run(const Api& api, int device, void* stream, const Call& call, Limits limits = {});

}  // namespace jaxpool::cudnn
