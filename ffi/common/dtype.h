// The element types that kernels see.
#pragma once

#include <cstdint>

namespace jaxpool {

enum class DType : uint8_t {
  kF64,
  kF32,
  kBF16,
  kF16,
  kF8E4M3FN,
  kF8E5M2,
  kI8,
  kU8,
  kI32,
  kU16,  // offsets only
  kU32,  // offsets only
  kOther,
};

constexpr bool is_float(DType type) { return type <= DType::kF8E5M2; }

constexpr int size_of(DType type) {
  switch (type) {
    case DType::kF64:
      return 8;
    case DType::kF32:
    case DType::kI32:
    case DType::kU32:
      return 4;
    case DType::kBF16:
    case DType::kF16:
    case DType::kU16:
      return 2;
    default:
      return 1;
  }
}

// Calls `use` with a zero of the unsigned type of that size, for code that only moves elements.
template <class Use>
void visit_bits(int bytes, Use use) {
  if (bytes == 1) return use(uint8_t{});
  if (bytes == 2) return use(uint16_t{});
  if (bytes == 4) return use(uint32_t{});
  use(uint64_t{});
}

// The narrowest type that holds `count` offsets and "no winner".
constexpr DType offset_type_for(int64_t count) {
  return count <= UINT8_MAX    ? DType::kU8
         : count <= UINT16_MAX ? DType::kU16
         : count <= UINT32_MAX ? DType::kU32
                               : DType::kOther;
}

}  // namespace jaxpool
