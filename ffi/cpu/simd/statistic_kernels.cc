// The table of one instruction set's window statistics. CMake compiles this file once for each.
#include "cpu/simd/folds.h"
#include "cpu/simd/ranks.h"
#include "cpu/simd/rolling.h"

namespace jaxpool::cpu::JAXPOOL_ISA {
namespace {

template <class T, class F = Folds<T>>
constexpr FoldKernels kFolds = {
    F::add,          F::begin_moments,  F::merge_moments,    F::finish_variance,
    F::begin_shares, F::merge_shares,   F::finish_comoment,  F::finish_deviations,
    load_marked<T>,  roll<MeanPart, T>, roll<MomentPart, T>, roll<SharePart, T>};

constexpr FoldKernels kIntegerFolds = [] {
  FoldKernels kernels{};
  kernels.add = Folds<uint32_t>::add;  // wraps around, as it must
  return kernels;
}();

template <class T>
constexpr RankKernels kRanks = [] {
  RankKernels kernels{Ranks<T>::sort, Ranks<T>::template find_taps<false>, {}, {}, {}};
  if constexpr (std::is_same_v<T, float> || std::is_same_v<T, uint8_t>) {
    kernels.find_plain_taps = Ranks<T>::template find_taps<true>;
    kernels.medians[0] = Ranks<T>::template medians<3>;
    kernels.medians[1] = Ranks<T>::template medians<5>;
  }
  if constexpr (std::is_floating_point_v<T>) kernels.has_nan = Ranks<T>::has_nan;
  return kernels;
}();

// `describe` has refused the dtypes that these functions leave out.
const FoldKernels& folds(DType dtype) {
  if (dtype == DType::kI32) return kIntegerFolds;
  return dtype == DType::kF64 ? kFolds<double> : kFolds<float>;
}

const RankKernels& ranks(DType dtype) {
  if (is_float(dtype)) return dtype == DType::kF64 ? kRanks<double> : kRanks<float>;
  return dtype == DType::kU8 ? kRanks<uint8_t> : kRanks<int32_t>;
}

}  // namespace

extern const StatisticKernels kStatisticKernels = {folds, ranks};

}  // namespace jaxpool::cpu::JAXPOOL_ISA
