// The bins of one box, tap by tap. A lane is a channel.
#pragma once

#include "cpu/region_kernels.h"
#include "cpu/simd/formats.h"

namespace jaxpool::cpu::JAXPOOL_ISA {

// One bin, and kVectors vectors of its channels. Only a single vector may be partly filled.
template <class Format, int kVectors>
class RegionBin {
 public:
  using Bits = typename Format::Bits;
  using Number = typename Format::Number;
  using Numbers = Vec<Number>;
  using Indices = Vec<typename Format::Word>;
  static constexpr int kLanes = kLanesOf<Numbers>;

  JAXPOOL_INLINE RegionBin(const RegionOperands& box, int i, int j, int64_t vector)
      : box_(box),
        rows_{box.rows.taps + box.rows.starts[i], box.rows.taps + box.rows.starts[i + 1]},
        columns_{box.columns.taps + box.columns.starts[j],
                 box.columns.taps + box.columns.starts[j + 1]},
        x_at_(vector * box.x_vector_pitch),
        y_at_(vector * box.y_vector_pitch + i * box.y_row_pitch + j * box.y_column_pitch),
        count_(kVectors > 1 ? kLanes : box.channels - vector * kLanes) {}

  template <RegionOp op>
  JAXPOOL_INLINE void run() const {
    if constexpr (op == RegionOp::kAlign) align();
    if constexpr (op == RegionOp::kMaximum) maximum<false>();
    if constexpr (op == RegionOp::kMaximumIndices) maximum<true>();
    if constexpr (op == RegionOp::kGather) gather();
    if constexpr (op == RegionOp::kSpread || op == RegionOp::kScatter) add_to_pixels<op>();
  }

 private:
  struct Taps {
    const RegionTap *first, *stop;
    const RegionTap* begin() const { return first; }
    const RegionTap* end() const { return stop; }
  };

  // Adding each row by itself keeps the error of a large bin small.
  JAXPOOL_INLINE void align() const {
    Numbers totals[kVectors] = {};
    for (const RegionTap& row : rows_) {
      Numbers sums[kVectors] = {};
      for (const RegionTap& column : columns_) {
        each([&](int v) JAXPOOL_INLINE { sums[v] += weight(column) * pixel(row, column, v); });
      }
      each([&](int v) JAXPOOL_INLINE { totals[v] += weight(row) * sums[v]; });
    }
    write(totals);
  }

  template <bool kWritesIndices>
  JAXPOOL_INLINE void maximum() const {
    Numbers best[kVectors] = {};
    Indices winners[kVectors];
    each([&](int v) JAXPOOL_INLINE {
      winners[v] = is_empty() ? ~Indices{} : index(*rows_.first, *columns_.first);
      if (!is_empty()) best[v] = pixel(*rows_.first, *columns_.first, v);
    });
    for_each_tap([&](const RegionTap& row, const RegionTap& column, int v) JAXPOOL_INLINE {
      const Numbers values = pixel(row, column, v);
      const auto wins = ~(values <= best[v]) & (best[v] == best[v]);
      best[v] = wins ? values : best[v];
      winners[v] = wins ? index(row, column) : winners[v];
    });
    write(best);
    if constexpr (kWritesIndices) {
      each([&](int v) JAXPOOL_INLINE { store_some(indices(v), winners[v], count_); });
    }
  }

  JAXPOOL_INLINE void gather() const {
    Numbers found[kVectors] = {};
    Indices winners[kVectors];
    each([&](int v) JAXPOOL_INLINE { winners[v] = load_some<Indices>(indices(v), count_); });
    for_each_tap([&](const RegionTap& row, const RegionTap& column, int v) JAXPOOL_INLINE {
      found[v] = winners[v] == index(row, column) ? pixel(row, column, v) : found[v];
    });
    write(found);
  }

  // The sums have room for whole vectors.
  template <RegionOp op>
  JAXPOOL_INLINE void add_to_pixels() const {
    if (is_empty()) return;
    Numbers values[kVectors];
    [[maybe_unused]] Indices winners[kVectors];
    each([&](int v) JAXPOOL_INLINE {
      values[v] = read(y(v));
      if constexpr (op == RegionOp::kScatter) winners[v] = load_some<Indices>(indices(v), count_);
    });
    for_each_tap([&](const RegionTap row, const RegionTap column, int v) JAXPOOL_INLINE {
      Number* sum = static_cast<Number*>(box_.x) + x_position(row, column, v);
      if constexpr (op == RegionOp::kScatter) {
        store(sum, load<Numbers>(sum) + (winners[v] == index(row, column) ? values[v] : Numbers{}));
      } else {
        store(sum, load<Numbers>(sum) + weight(row) * weight(column) * values[v]);
      }
    });
  }

  template <class Visit>
  static JAXPOOL_INLINE void each(Visit visit) {
    JAXPOOL_FOR(v, kVectors) visit(v);
  }

  // Taps are copied, or every store would make the compiler load them again.
  template <class Visit>
  JAXPOOL_INLINE void for_each_tap(Visit visit) const {
    for (const RegionTap row : rows_) {
      for (const RegionTap column : columns_) {
        each([&](int v) JAXPOOL_INLINE { visit(row, column, v); });
      }
    }
  }

  JAXPOOL_INLINE bool is_empty() const {
    return rows_.first == rows_.stop || columns_.first == columns_.stop;
  }

  static JAXPOOL_INLINE Number weight(const RegionTap& tap) {
    return sizeof(Number) == 8 ? Number(tap.exact_weight) : Number(tap.weight);
  }
  static JAXPOOL_INLINE Indices index(const RegionTap& row, const RegionTap& column) {
    return splat<Indices>(row.index + column.index);
  }

  JAXPOOL_INLINE int64_t x_position(const RegionTap& row, const RegionTap& column, int v) const {
    return x_at_ + row.at + column.at + v * box_.x_vector_pitch;
  }
  JAXPOOL_INLINE Bits* y(int v) const {
    return static_cast<Bits*>(box_.y) + y_at_ + v * box_.y_vector_pitch;
  }
  JAXPOOL_INLINE uint32_t* indices(int v) const {
    return reinterpret_cast<uint32_t*>(box_.indices) + y_at_ + v * box_.y_vector_pitch;
  }

  JAXPOOL_INLINE Numbers read(const Bits* at) const {
    const int64_t left = kVectors > 1 ? kLanes : static_cast<const Bits*>(box_.source_end) - at;
    return Format::widen(load_some<Indices>(at, left));
  }
  JAXPOOL_INLINE Numbers pixel(const RegionTap& row, const RegionTap& column, int v) const {
    return read(static_cast<const Bits*>(box_.x) + x_position(row, column, v));
  }
  JAXPOOL_INLINE void write(const Numbers (&results)[kVectors]) const {
    each([&](int v) JAXPOOL_INLINE { store_some(y(v), Format::narrow(results[v]), count_); });
  }

  const RegionOperands& box_;
  const Taps rows_, columns_;
  const int64_t x_at_, y_at_, count_;
};

template <class Format, RegionOp op>
void pool_box(const RegionOperands& shared) {
  constexpr int kLanes = RegionBin<Format, 1>::kLanes;
  const RegionOperands box = shared;
  for (int i = box.rows.first; i < box.rows.stop; ++i) {
    for (int j = box.columns.first; j < box.columns.stop; ++j) {
      int64_t vector = 0;
      for (; (vector + kRegionVectors) * kLanes <= box.channels; vector += kRegionVectors) {
        RegionBin<Format, kRegionVectors>(box, i, j, vector).template run<op>();
      }
      for (; vector * kLanes < box.channels; ++vector) {
        RegionBin<Format, 1>(box, i, j, vector).template run<op>();
      }
    }
  }
}

// `describe` has refused the pairs that give null.
template <class Format>
RegionKernel region_kernel_as(RegionOp op) {
  using enum RegionOp;
  if (op == kMaximum) return pool_box<Format, kMaximum>;
  if constexpr (std::is_floating_point_v<typename Format::Number>) {
    if (op == kMaximumIndices) return pool_box<Format, kMaximumIndices>;
    if (op == kAlign) return pool_box<Format, kAlign>;
    if (op == kSpread) return pool_box<Format, kSpread>;
    if (op == kGather) return pool_box<Format, kGather>;
    if (op == kScatter) return pool_box<Format, kScatter>;
  }
  return nullptr;
}

inline RegionKernel region_kernel(RegionOp op, DType dtype) {
  constexpr RegionKernel (*kFloats[])(RegionOp) = {
      region_kernel_as<Native<double>>, region_kernel_as<Native<float>>,
      region_kernel_as<BFloat16>,       region_kernel_as<Float16>,
      region_kernel_as<Float8E4M3FN>,   region_kernel_as<Float8E5M2>};
  return is_float(dtype) ? kFloats[int(dtype)](op) : region_kernel_as<Native<int32_t>>(op);
}

}  // namespace jaxpool::cpu::JAXPOOL_ISA
