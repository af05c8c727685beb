// The table of one instruction set's kernels. CMake compiles this file once for each.
#include "cpu/kernels.h"

#include "cpu/simd/direct.h"
#include "cpu/simd/elementwise.h"
#include "cpu/simd/gather_gradient.h"
#include "cpu/simd/permute.h"
#include "cpu/simd/positions.h"
#include "cpu/simd/regions.h"
#include "cpu/simd/rows.h"
#include "cpu/simd/scan.h"
#include "cpu/simd/transpose.h"

#define JAXPOOL_QUOTE(text) #text
#define JAXPOOL_NAME(isa) JAXPOOL_QUOTE(isa)

namespace jaxpool::cpu::JAXPOOL_ISA {
namespace {

template <class R>
constexpr bool kPermutes = permutes_lanes(kLanesOf<typename R::Lanes>, {kVectorBytes});

template <class R, Storage kReads, Storage kWrites>
constexpr Kernel kPermutedDirect = []() -> Kernel {
  if constexpr (kPermutes<R> && (kReads == kElements || R::kAdds)) {
    return permuted_direct<R, kReads, kWrites>;
  }
  return nullptr;
}();

// Each kernel takes long to compile, so reducers share those that would be the same. `Inner` has
// the same partial results as `R`. `kOwn` is what partial results are taken for.
template <class R, class Inner = R, Storage kOwn = kPartials>
constexpr Reduction kReduction = {
    .layout = {kLanesOf<typename R::Lanes>, R::kPartialBytes, 1 + R::kHasOffsets},
    .direct = {{direct<R, kElements, kElements>, direct<R, kElements, kOwn>},
               {direct<R, kOwn, kElements>, direct<Inner, kOwn, kOwn>}},
    .scan = {{scan<R, kElements, kElements>, scan<R, kElements, kOwn>},
             {scan<R, kOwn, kElements>, scan<Inner, kOwn, kOwn>}},
    .narrow_scan = {narrow_scan<R, kElements>, narrow_scan<R, kPartials>},
    .gather_gradient = {},
    .permuted_direct = {{kPermutedDirect<R, kElements, kElements>,
                         kPermutedDirect<R, kElements, kOwn>},
                        {kPermutedDirect<R, kOwn, kElements>, kPermutedDirect<Inner, kOwn, kOwn>}},
    .permuted_gather_gradient = {},
    .whole_rows = {},
    .is_ordinary = {},
    .ordinary = {},
};

// The partial sums of short floats are all alike, and other partial sums are just elements.
template <class Format>
constexpr Reduction kSum = [] {
  using R = Sum<Format>;
  if constexpr (R::kParts == 1) {
    return kReduction<R, R, kElements>;
  } else {
    return kReduction<R, Sum<BFloat16>>;
  }
}();

template <class Format>
constexpr Reduction kFloatSum = [] {
  Reduction sum = kSum<Format>;
  using Inner = std::conditional_t<Sum<Format>::kParts == 1, Sum<Format>, Sum<BFloat16>>;
  sum.gather_gradient[kElements][kElements] = gather_gradient<Sum<Format>, kElements, kElements>;
  sum.gather_gradient[kElements][kPartials] = gather_gradient<Sum<Format>, kElements, kPartials>;
  sum.gather_gradient[kPartials][kElements] = gather_gradient<Sum<Format>, kPartials, kElements>;
  sum.gather_gradient[kPartials][kPartials] = gather_gradient<Inner, kPartials, kPartials>;
  if constexpr (kPermutes<Sum<Format>>) {
    sum.permuted_gather_gradient = permuted_gather_gradient<Sum<Format>>;
  }
  sum.whole_rows[0] = RowSums<Format>::sum;
  sum.whole_rows[1] = RowSums<Format>::spread;
  return sum;
}();

template <template <class> class R, class Order, class Ordinary = void>
constexpr Reduction kExtremum = [] {
  Reduction extremum = kReduction<R<Order>>;
  extremum.whole_rows[0] = row_extrema<Order>;
  if constexpr (!std::is_void_v<Ordinary> && !R<Order>::kHasOffsets) {  // offsets dwarf the gain
    extremum.is_ordinary = is_ordinary<Ordinary>;
    extremum.ordinary = &kReduction<R<Ordinary>>;
  }
  return extremum;
}();

// 16-bit floats in lanes that hold 32-bit offsets. Whole rows keep no offsets in their lanes.
constexpr Reduction kWidenedArgExtremum = [] {
  Reduction extremum = kReduction<ArgExtremum<ShortFloatOrder<uint16_t, int32_t>>>;
  extremum.whole_rows[0] = row_extrema<ShortFloatOrder<uint16_t>>;
  return extremum;
}();

// `describe` has refused the dtypes that these functions leave out.
template <template <class> class R, class ByteKey>
const Reduction& extremum(DType dtype) {
  if (dtype == DType::kF64) return kExtremum<R, FloatOrder<double>>;
  if (dtype == DType::kF32) return kExtremum<R, FloatOrder<float>, OrdinaryFloatOrder>;
  if (dtype == DType::kI32) return kExtremum<R, IntegerOrder<uint32_t, int32_t>>;
  if (!is_float(dtype)) return kExtremum<R, IntegerOrder<uint8_t, ByteKey>>;
  if (size_of(dtype) == 2) return kExtremum<R, ShortFloatOrder<uint16_t>, OrdinaryShortFloatOrder>;
  return kExtremum<R, ShortFloatOrder<uint8_t>>;
}

const Reduction& reduction(Algebra algebra, DType dtype, DType offset_dtype) {
  switch (algebra.merge) {
    case Merge::kCompare:
      if (kShortIntegerDTypes.contains(dtype))
        return kExtremum<Extremum, IntegerOrder<uint16_t, int16_t>>;
      if (!algebra.has_offsets()) return extremum<Extremum, uint8_t>(dtype);
      if (offset_dtype == DType::kU32 && size_of(dtype) == 2) return kWidenedArgExtremum;
      return extremum<ArgExtremum, int16_t>(dtype);
    case Merge::kAdd:
      if (dtype == DType::kI32) return kSum<Native<uint32_t>>;  // wraps around, as it must
      return with_float_format(dtype,
                               []<class Format>(Format) -> auto& { return kFloatSum<Format>; });
    case Merge::kMove:  // which takes no reducer
      break;
  }
  __builtin_unreachable();
}

template <class Format>
constexpr Conversions kConversions = [] {
  using C = Converter<Format>;
  Conversions conversions{C::widen, C::narrow, C::activate, {}};
  if constexpr (std::is_floating_point_v<typename Format::Number>) {
    conversions.divide[kElements] = C::template divide<kElements>;
    conversions.divide[kPartials] = C::template divide<kPartials>;
  }
  return conversions;
}();

const Conversions& conversions(DType dtype) {
  if (dtype == DType::kI8) return kConversions<Byte<int8_t>>;
  if (dtype == DType::kU8) return kConversions<Byte<uint8_t>>;
  if (dtype == DType::kI32) return kConversions<Native<int32_t>>;
  return with_float_format(dtype,
                           []<class Format>(Format) -> auto& { return kConversions<Format>; });
}

template <int kLanes = kVectorBytes, int kBytes = kVectorBytes / kLanes>
Transposes fitting_transposes(int element_bytes, int lanes) {
  if constexpr (kLanes > kVectorBytes / 8) {
    if (lanes < kLanes) return fitting_transposes<kLanes / 2>(element_bytes, lanes);
  }
  if constexpr (kBytes > 1) {
    if (element_bytes < kBytes) return fitting_transposes<kLanes, kBytes / 2>(element_bytes, lanes);
  }
  using Chosen = Transposer<Unsigned<kBytes>, kLanes>;
  return {Chosen::transpose_in, Chosen::transpose_out};
}

Transposes transposes(int element_bytes, int lanes) {
  if (element_bytes * lanes <= kVectorBytes) return fitting_transposes(element_bytes, lanes);
  return {DoubleTransposer<uint32_t>::transpose_in, DoubleTransposer<uint32_t>::transpose_out};
}

}  // namespace

extern const TransformKernels kTransformKernels;
extern const StatisticKernels kStatisticKernels;
extern const InstructionSet kKernels = {
    JAXPOOL_NAME(JAXPOOL_ISA), {kVectorBytes}, reduction,     conversions,       transposes,
    decode_any_offsets,        join_terms,     region_kernel, kTransformKernels, kStatisticKernels};

}  // namespace jaxpool::cpu::JAXPOOL_ISA
