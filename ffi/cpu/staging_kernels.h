// What staged jobs ask of the vector code. Pitches count elements of their own arrays.
#pragma once

#include <cstdint>

#include "common/dtype.h"

namespace jaxpool::cpu {

// A copy of rows of pixels, on the way converted, masked and divided.
struct Transfer {
  const void* from;
  void* to;
  int64_t rows, pixels, channels;
  int64_t from_pitch, to_pitch;
  // Either may be null. They have one entry for each pixel.
  const uint8_t* mask;
  const void* divisors;
  int64_t mask_pitch;  // of both
  uint64_t fill;       // the bits of what a masked element becomes
};

// One image of a global sum. Going backward, `y` is read and `x` is written.
struct MaskedImage {
  void* x = nullptr;
  void* y = nullptr;
  const uint8_t* mask = nullptr;
  int64_t pixels, channels;
  double divisor = 1;
  void* scratch;  // for two sums for each channel, in whole vectors
};

struct StagingKernels {
  using Kernel = void (*)(const Transfer&);
  Kernel copy;           // takes no divisors
  Kernel widen;          // to the type of a sum. Null for integers
  Kernel narrow;         // and back
  Kernel from_bytes[2];  // unsigned and signed. Null but for float32 and int32
  // Wherever a value has the bits `fill`, its offset becomes that of its pixel in `firsts`.
  void (*settle_ties)(const void* values, uint64_t fill, void* offsets, const void* firsts,
                      int offset_bytes, int64_t pixels, int64_t channels);
  void (*sum_valid)(const MaskedImage&);  // these two are null for integers
  void (*spread_to_valid)(const MaskedImage&);
};

}  // namespace jaxpool::cpu
