// The table of one instruction set's loads and stores. CMake compiles this file once for each.
#include "cpu/simd/maps.h"
#include "cpu/simd/masked_sums.h"
#include "cpu/simd/prologue.h"

namespace jaxpool::cpu::JAXPOOL_ISA {
namespace {

// `describe` has refused the dtypes that these functions leave out.
TransferKernel conversion(DType from, DType to) {
  using Single = Native<float>;
  if (from == to) {
    return size_of(to) == 8   ? convert<Native<double>, Native<double>>
           : size_of(to) == 4 ? convert<Single, Single>
           : size_of(to) == 2 ? convert<Native<uint16_t>, Native<uint16_t>>
                              : convert<Native<uint8_t>, Native<uint8_t>>;
  }
  if (!is_float(from)) {
    return with_byte_format(from, [&]<class Format>(Format) -> TransferKernel {
      return to == DType::kF32 ? convert<Format, Single> : convert<Format, Native<int32_t>>;
    });
  }
  return with_format_up_to_float32(
      to == DType::kF32 ? from : to, [&]<class Format>(Format) -> TransferKernel {
        return to == DType::kF32 ? convert<Format, Single> : convert<Single, Format>;
      });
}

TransferKernel tie_settler(int value_bytes, int offset_bytes) {
  TransferKernel kernel = nullptr;
  visit_bits(value_bytes, [&]<class Value>(Value) {
    visit_offsets(nullptr, offset_bytes,
                  [&]<class Offset>(Offset*) { kernel = settle_ties<Value, Offset>; });
  });
  return kernel;
}

MaskedSumKernel masked_sum(DType dtype, bool is_backward) {
  return with_float_format(dtype, [&]<class Format>(Format) -> MaskedSumKernel {
    return is_backward ? MaskedSums<Format>::spread : MaskedSums<Format>::sum;
  });
}

}  // namespace

extern const TransformKernels kTransformKernels = {conversion, map_kernel, tie_settler, masked_sum,
                                                   run_prologue};

}  // namespace jaxpool::cpu::JAXPOOL_ISA
