// The load that takes elements through a prologue: see common/transforms.h.
#pragma once

#include <limits>

#include "cpu/simd/transfers.h"

namespace jaxpool::cpu::JAXPOOL_ISA {

// Where the vectors of a batch lie.
enum class Batching {
  kAlong,   // one after another in a run
  kAcross,  // at the same place in runs that follow each other
};

// `kVectors` that stay in registers from their load to their store. So one kernel interprets every
// prologue and every dtype, and its branches cost little for each vector. `kSharesTerm` says that
// the elements of a run have one term, and otherwise all runs have the same terms.
template <int kVectors, Batching kBatching, bool kSharesTerm>
class Batch {
 public:
  // `count` may be less than a vector only if there is one.
  static JAXPOOL_INLINE void run(const Transfer& transfer, Places at, int64_t count = kLanes) {
    Batch batch{at, kBatching == Batching::kAlong ? Places{kLanes, kLanes} : transfer.runs.step,
                count};
    batch.read(transfer);
    batch.compute(*transfer.prologue, static_cast<const float*>(transfer.entry_data));
    batch.write(transfer);
  }

 private:
  static constexpr int kLanes = kLanesOf<Floats>;

  Batch(Places at, Places apart, int64_t count) : at_(at), apart_(apart), count_(count) {}

  // GCC would compute the addresses of all vectors ahead, and run out of registers for them.
  template <class T>
  static JAXPOOL_INLINE T* next(T*& pointer, int64_t step) {
    if (kBatching == Batching::kAcross) asm("" : "+r"(pointer));
    return std::exchange(pointer, pointer + step);
  }

  template <class Format>
  JAXPOOL_INLINE void read_as(const void* array) {
    const auto* from = static_cast<const typename Format::Bits*>(array) + at_.from;
    JAXPOOL_FOR(i, kVectors) {
      const auto* own = next(from, apart_.from);
      const bool starts_line =
          kBatching == Batching::kAcross || i * kLanes * sizeof *own % kCacheLine == 0;
      if (starts_line) fetch_ahead(own + kVectors * apart_.from);
      values_[i] = __builtin_convertvector(Format::widen(load_some<Words>(own, count_)), Floats);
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

  // Those of one vector. It moves `terms` on to those of the next.
  JAXPOOL_INLINE Floats take(const float*& terms) const {
    constexpr bool kIsAlong = kBatching == Batching::kAlong;
    if (kSharesTerm) return splat<Floats>(kIsAlong ? *terms : *next(terms, apart_.entry));
    const float* own = kIsAlong ? next(terms, kLanes) : terms;
    return Floats(load_some<Words>(reinterpret_cast<const uint32_t*>(own), count_));
  }

  JAXPOOL_INLINE void compute(const Prologue& prologue, const float* all_terms) {
    Floats* const x = values_;
    for (int step = 0; step < prologue.step_count; ++step) {
      const float* const first = all_terms + step * prologue.term_size;
      const float* terms = first + at_.entry;
      switch (prologue.steps[step]) {
        case Step::kAdd:
          JAXPOOL_FOR(i, kVectors) x[i] += take(terms);
          break;
        case Step::kMultiply:
          if (step + 1 < prologue.step_count && prologue.steps[step + 1] == Step::kAdd) {
            const float* addends = terms + prologue.term_size;
            JAXPOOL_FOR(i, kVectors) x[i] = multiply_add(x[i], take(terms), take(addends));
            ++step;
          } else {
            JAXPOOL_FOR(i, kVectors) x[i] *= take(terms);
          }
          break;
        case Step::kMaximum:  // of -0 and 0, it is 0
          JAXPOOL_FOR(i, kVectors) x[i] = x[i] <= *first ? splat<Floats>(*first) : x[i];
          break;
        case Step::kMinimum:
          JAXPOOL_FOR(i, kVectors) x[i] = *first < x[i] ? splat<Floats>(*first) : x[i];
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
    JAXPOOL_FOR(i, kVectors) { store_some(next(to, apart_.to), narrow(values_[i]), count_); }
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

// The last batch of a run, or of all runs, overlaps the one before it.
template <int kVectors, Batching kBatching, bool kSharesTerm>
void run_batches(const Transfer& shared) {
  constexpr int kHeight = kBatching == Batching::kAcross ? kVectors : 1;
  constexpr int kWidth = kVectors / kHeight * kLanesOf<Floats>;
  const Transfer transfer = shared;
  Prefetcher prefetcher = *transfer.prefetcher;
  const auto [runs, step] = transfer.runs;
  const Places element{1, 1, !kSharesTerm};
  Places row = transfer.first;
  for (int64_t rows = transfer.rows.count; rows > 0; --rows, row = row + transfer.rows.step) {
    for (int64_t run = 0; run < runs; run += kHeight) {
      const Places first = row + step * lesser(run, runs - kHeight);
      for (int64_t i = 0; i < transfer.length; i += kWidth) {
        using Vectors = Batch<kVectors, kBatching, kSharesTerm>;
        if constexpr (kVectors == 1) {
          Vectors::run(transfer, first + element * i, transfer.length - i);
        } else {
          prefetcher.step();
          Vectors::run(transfer, first + element * lesser(i, transfer.length - kWidth));
        }
      }
    }
  }
  *transfer.prefetcher = prefetcher;
}

template <bool kSharesTerm>
void run_prologue(const Transfer& transfer) {
  constexpr int kLanes = kLanesOf<Floats>, kStretch = kBatchVectors * kLanes;
  const int64_t length = transfer.length;
  const Transfer::Loop runs = transfer.runs;
  const bool fits_across =
      runs.count >= kBatchVectors && length >= kLanes && (kSharesTerm || runs.step.entry == 0);
  if (fits_across && length < 4 * kStretch && length % kStretch != 0)
    return run_batches<kBatchVectors, Batching::kAcross, kSharesTerm>(transfer);
  if (length >= kStretch)
    return run_batches<kBatchVectors, Batching::kAlong, kSharesTerm>(transfer);
  run_batches<1, Batching::kAlong, kSharesTerm>(transfer);
}

inline void run_prologue(const Transfer& transfer) {
  transfer.shares_entry ? run_prologue<true>(transfer) : run_prologue<false>(transfer);
}

}  // namespace jaxpool::cpu::JAXPOOL_ISA
