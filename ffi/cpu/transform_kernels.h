// What loads and stores ask of the vector code. Positions and steps count elements.
#pragma once

#include "common/transforms.h"
#include "cpu/runtime/prefetcher.h"

namespace jaxpool::cpu {

// The same element in the array that is read, in the one that is written, and among the entries.
struct Places {
  int64_t from = 0, to = 0, entry = 0;
  constexpr Places operator+(Places other) const {
    return {from + other.from, to + other.to, entry + other.entry};
  }
  constexpr Places operator*(int64_t times) const {
    return {from * times, to * times, entry * times};
  }
  constexpr bool operator==(const Places&) const = default;
};

inline constexpr int kBatchVectors = 8;  // AVX2 has the registers for these and their terms

// A copy of rows of runs of neighbouring elements, which are transformed on the way.
struct Transfer {
  struct Loop {
    int64_t count = 1;
    Places step;
  };

  const void* from;
  void* to;
  Entries entries = Entries::kNone;
  const void* entry_data = nullptr;
  uint64_t fill = 0;             // the bits of what a masked element becomes
  const void* primal = nullptr;  // laid out as `from` in a load, and as `to` in a store
  double p = 0;
  const Prologue* prologue = nullptr;  // whose terms are the entries
  DType from_dtype = {}, to_dtype = {};
  Prefetcher* prefetcher = nullptr;  // a prologue takes a step for each `kBatchVectors` of floats

  Places first = {};
  Loop rows = {}, runs = {};
  int64_t length = 1;
  bool shares_entry = true;  // among the elements of a run, or else each has the next one
};

using TransferKernel = void (*)(const Transfer&);

// One image of a global sum. Going backward, `y` is read and `x` is written.
struct MaskedImage {
  void* x = nullptr;
  void* y = nullptr;
  const uint8_t* mask = nullptr;
  int64_t pixels, channels;
  double divisor = 1;
  void* scratch;  // for two sums for each channel, in whole vectors
};

using MaskedSumKernel = void (*)(const MaskedImage&);

struct TransformKernels {
  // Applies a mask or divisors too. With a mask and one dtype, it may work in place.
  TransferKernel (*conversion)(DType from, DType to);
  // Between an array of that dtype and the terms or sums of the reduction. It takes no entries.
  TransferKernel (*map)(Map, DType, bool is_backward, bool is_store);
  // Wherever a value in `from` has the bits `fill`, its offset in `to` becomes its entry.
  TransferKernel (*tie_settler)(int value_bytes, int offset_bytes);
  MaskedSumKernel (*masked_sum)(DType, bool is_backward);
  TransferKernel prologue;
};

}  // namespace jaxpool::cpu
