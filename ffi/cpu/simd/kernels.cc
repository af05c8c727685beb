// The table of one instruction set's kernels. CMake compiles this file once for each.
#include "cpu/kernels.h"

#include "cpu/simd/elementwise.h"
#include "cpu/simd/passes.h"
#include "cpu/simd/regions.h"
#include "cpu/simd/rows.h"
#include "cpu/simd/staging.h"
#include "cpu/simd/transpose.h"

#define JAXPOOL_QUOTE(text) #text
#define JAXPOOL_NAME(isa) JAXPOOL_QUOTE(isa)

namespace jaxpool::cpu::JAXPOOL_ISA {
namespace {

template <class R>
constexpr Reduction kReduction = {
    .layout = {kLanesOf<typename R::Lanes>,
               sizeof(typename R::Partial) / kLanesOf<typename R::Lanes>},
    .direct = {{direct<R, kElements, kElements>, direct<R, kElements, kPartials>},
               {direct<R, kPartials, kElements>, direct<R, kPartials, kPartials>}},
    .scan = {{scan<R, kElements, kElements>, scan<R, kElements, kPartials>},
             {scan<R, kPartials, kElements>, scan<R, kPartials, kPartials>}},
    .walk = walk<R>,
    .gather_gradient = {},
    .whole_rows = {},
};

template <class Format>
constexpr Reduction kFloatSum = [] {
  Reduction sum = kReduction<Sum<Format>>;
  sum.gather_gradient = gather_gradient<Sum<Format>>;
  sum.whole_rows[0] = RowSums<Format>::sum;
  sum.whole_rows[1] = RowSums<Format>::spread;
  return sum;
}();

template <template <class> class R, class Order>
constexpr Reduction kExtremum = [] {
  Reduction extremum = kReduction<R<Order>>;
  extremum.whole_rows[0] = row_extrema<Order>;
  return extremum;
}();

// These tables are in the order of DType. `describe` has refused what is missing from them.
template <template <class> class R>
constexpr const Reduction* kExtrema[] = {
    &kExtremum<R, FloatOrder<double>>,
    &kExtremum<R, FloatOrder<float>>,
    &kExtremum<R, ShortFloatOrder<uint16_t>>,
    &kExtremum<R, ShortFloatOrder<uint16_t>>,
    &kExtremum<R, ShortFloatOrder<uint8_t>>,
    &kExtremum<R, ShortFloatOrder<uint8_t>>,
    &kExtremum<R, IntegerOrder<uint8_t, int16_t>>,
    &kExtremum<R, IntegerOrder<uint8_t, int16_t>>,
    &kExtremum<R, IntegerOrder<uint32_t, int32_t>>,
};

constexpr const Reduction* kSums[] = {
    &kFloatSum<Native<double>>,
    &kFloatSum<Native<float>>,
    &kFloatSum<BFloat16>,
    &kFloatSum<Float16>,
    &kFloatSum<Float8E4M3FN>,
    &kFloatSum<Float8E5M2>,
    nullptr,
    nullptr,
    &kReduction<Sum<Native<uint32_t>>>,  // which wraps around, as int32 must
};

template <class... Format>
constexpr Conversions kConversionsOf[] = {
    {Converter<Format>::widen, Converter<Format>::narrow, Converter<Format>::activate}...};

const Reduction& reduction(Op op, DType dtype) {
  return *(op == Op::kExtremum          ? kExtrema<Extremum>
           : op == Op::kExtremumOffsets ? kExtrema<ArgExtremum>
                                        : kSums)[int(dtype)];
}

const Conversions& conversions(DType dtype) {
  return kConversionsOf<Native<double>, Native<float>, BFloat16, Float16, Float8E4M3FN, Float8E5M2,
                        Byte<int8_t>, Byte<uint8_t>, Native<int32_t>>[int(dtype)];
}

template <int kLanes = kVectorBytes / 2, int kBytes = kVectorBytes / kLanes>
Transposes transposes(int element_bytes, int lanes) {
  if constexpr (kLanes > kVectorBytes / 8) {
    if (lanes < kLanes) return transposes<kLanes / 2>(element_bytes, lanes);
  }
  if constexpr (kBytes > 1) {
    if (element_bytes < kBytes) return transposes<kLanes, kBytes / 2>(element_bytes, lanes);
  }
  using Chosen = Transposer<Unsigned<kBytes>, kLanes>;
  return {Chosen::transpose_in, Chosen::transpose_out};
}

void decode_any_offsets(const Decoding& decoding, const void* offsets, uint32_t* positions,
                        int64_t count) {
  visit_offsets(offsets, decoding.offset_bytes,
                [&](const auto* typed) { decode_offsets(decoding, typed, positions, count); });
}

}  // namespace

extern const InstructionSet kKernels = {
    JAXPOOL_NAME(JAXPOOL_ISA), {kVectorBytes}, reduction,      conversions, transposes<>,
    decode_any_offsets,        region_kernel,  staging_kernels};

}  // namespace jaxpool::cpu::JAXPOOL_ISA
