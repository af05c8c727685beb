// The load that takes elements through a prologue: see common/transforms.h.
#pragma once

#include <limits>

#include "cpu/simd/transfers.h"

namespace jaxpool::cpu::JAXPOOL_ISA {

// Where the vectors of a batch find their terms.
enum class TermLayout {
  kOneVector,   // for all of them
  kNextVector,  // each has the one after that of the last
  kOwnNumber,   // each has one, for all its lanes
};

// `kVectors` that lie `apart`, and stay in registers from their load to their store. So one kernel
// interprets every prologue and every dtype, and its branches cost little for each vector.
template <int kVectors, TermLayout kLayout>
class Batch {
 public:
  // `count` may be less than a vector only if there is one.
  static JAXPOOL_INLINE void run(const Transfer& transfer, Places at, Places apart, int64_t count) {
    Batch batch{at, apart, kVectors == 1 ? count : kLanesOf<Floats>};
    batch.read(transfer);
    batch.compute(*transfer.prologue, static_cast<const float*>(transfer.entry_data));
    batch.write(transfer);
  }

 private:
  Batch(Places at, Places apart, int64_t count) : at_(at), apart_(apart), count_(count) {}

  template <class Format>
  JAXPOOL_INLINE void read_as(const void* array) {
    const auto* from = static_cast<const typename Format::Bits*>(array) + at_.from;
    JAXPOOL_FOR(i, kVectors) {
      fetch_ahead(from + kVectors * apart_.from);
      values_[i] = __builtin_convertvector(Format::widen(load_some<Words>(from, count_)), Floats);
      from += apart_.from;
    }
  }

  JAXPOOL_INLINE void read(const Transfer& transfer) {
    const DType dtype = transfer.from_dtype;
    if (dtype == DType::kF32) return read_as<Native<float>>(transfer.from);
    if (dtype == DType::kBF16) return read_as<BFloat16>(transfer.from);
    if (dtype == DType::kF16) return read_as<Float16>(transfer.from);
    if (dtype == DType::kI8) return read_as<Byte<int8_t>>(transfer.from);
    read_as<Byte<uint8_t>>(transfer.from);
  }

  JAXPOOL_INLINE void compute(const Prologue& prologue, const float* terms) {
    const auto term = [&](int64_t step, int i) JAXPOOL_INLINE {
      const float* first = terms + step * prologue.term_size + at_.entry;
      if (kLayout == TermLayout::kOwnNumber) return splat<Floats>(first[i * apart_.entry]);
      if (kLayout == TermLayout::kNextVector) first += i * kLanesOf<Floats>;
      return Floats(load_some<Words>(reinterpret_cast<const uint32_t*>(first), count_));
    };
    Floats* const x = values_;
    for (int step = 0; step < prologue.step_count; ++step) {
      switch (prologue.steps[step]) {
        case Step::kAdd:
          JAXPOOL_FOR(i, kVectors) x[i] += term(step, i);
          break;
        case Step::kMultiply:
          if (step + 1 < prologue.step_count && prologue.steps[step + 1] == Step::kAdd) {
            JAXPOOL_FOR(i, kVectors) x[i] = multiply_add(x[i], term(step, i), term(step + 1, i));
            ++step;
          } else {
            JAXPOOL_FOR(i, kVectors) x[i] *= term(step, i);
          }
          break;
        case Step::kMaximum:  // of -0 and 0, it is 0
          JAXPOOL_FOR(i, kVectors) {
            const Floats bound = term(step, i);
            x[i] = x[i] <= bound ? bound : x[i];
          }
          break;
        case Step::kMinimum:
          JAXPOOL_FOR(i, kVectors) {
            const Floats bound = term(step, i);
            x[i] = bound < x[i] ? bound : x[i];
          }
          break;
        case Step::kRoundToBFloat16:  // which would carry out of some NaNs
          JAXPOOL_FOR(i, kVectors) {
            x[i] = x[i] == x[i] ? BFloat16::widen(BFloat16::narrow(x[i])) : kNan;
          }
          break;
        case Step::kRoundToFloat16:
          JAXPOOL_FOR(i, kVectors) x[i] = Float16::widen(Float16::narrow(x[i]));
          break;
      }
    }
  }

  template <class Bits, class Narrow>
  JAXPOOL_INLINE void write_as(void* array, Narrow narrow) const {
    Bits* to = static_cast<Bits*>(array) + at_.to;
    JAXPOOL_FOR(i, kVectors) {
      store_some(std::exchange(to, to + apart_.to), narrow(values_[i]), count_);
    }
  }

  JAXPOOL_INLINE void write(const Transfer& transfer) const {
    if (transfer.to_dtype == DType::kF32) {
      write_as<uint32_t>(transfer.to, [](Floats x) JAXPOOL_INLINE { return Words(x); });
    } else if (transfer.to_dtype == DType::kBF16) {  // a step has rounded them
      write_as<uint16_t>(transfer.to, [](Floats x) JAXPOOL_INLINE { return Words(x) >> 16; });
    } else {
      write_as<uint16_t>(transfer.to, [](Floats x) JAXPOOL_INLINE { return Float16::narrow(x); });
    }
  }

  static constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  const Places at_, apart_;
  const int64_t count_;
  Floats values_[kVectors];
};

inline constexpr int kBatchVectors = 8;  // AVX2 has the registers for these and their terms

// Batches of `height` runs and `width` elements. The last overlap their neighbours.
template <TermLayout kLayout>
void run_batches(const Transfer& shared, int64_t height, int64_t width, Places apart) {
  Transfer transfer = shared;
  const Transfer::Loop runs = std::exchange(transfer.runs, {});
  const Places element{1, 1, kLayout != TermLayout::kOwnNumber};
  for_each_run(transfer, [&](Places row) JAXPOOL_INLINE {
    for (int64_t run = 0; run < runs.count; run += height) {
      const Places first = row + runs.step * lesser(run, runs.count - height);
      for (int64_t i = 0; i < transfer.length; i += width) {
        const Places at = first + element * lesser(i, transfer.length - width);
        Batch<kBatchVectors, kLayout>::run(transfer, at, apart, 0);
      }
    }
  });
}

template <TermLayout kLayout>
void run_vectors(const Transfer& transfer) {
  const Places element{1, 1, kLayout != TermLayout::kOwnNumber};
  for_each_run(transfer, [&](Places at) JAXPOOL_INLINE {
    for (int64_t i = 0; i < transfer.length; i += kLanesOf<Floats>)
      Batch<1, kLayout>::run(transfer, at + element * i, {}, transfer.length - i);
  });
}

// A batch is a stretch of one long run, or else the same vector of several runs.
inline void run_prologue(const Transfer& transfer) {
  using enum TermLayout;
  constexpr int kLanes = kLanesOf<Floats>, kStretch = kBatchVectors * kLanes;
  const int64_t length = transfer.length;
  const bool shares = transfer.shares_entry;
  const Transfer::Loop runs = transfer.runs;
  const bool fits_across =
      runs.count >= kBatchVectors && length >= kLanes && (shares || runs.step.entry == 0);
  if (fits_across && length < 4 * kStretch && length % kStretch != 0) {
    (shares ? run_batches<kOwnNumber> : run_batches<kOneVector>)(transfer, kBatchVectors, kLanes,
                                                                 runs.step);
  } else if (length >= kStretch) {
    (shares ? run_batches<kOwnNumber> : run_batches<kNextVector>)(transfer, 1, kStretch,
                                                                  {kLanes, kLanes, 0});
  } else {
    (shares ? run_vectors<kOwnNumber> : run_vectors<kOneVector>)(transfer);
  }
}

}  // namespace jaxpool::cpu::JAXPOOL_ISA
