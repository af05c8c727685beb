// The element types that kernels see.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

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
  kI16,
  kU16,
  kU32,  // offsets only
  kOther,
};

class DTypeSet {
 public:
  constexpr DTypeSet(std::initializer_list<DType> dtypes = {}) {
    for (const DType dtype : dtypes) bits_ |= 1u << int(dtype);
  }
  constexpr bool contains(DType dtype) const { return bits_ >> int(dtype) & 1; }
  constexpr DTypeSet operator|(DTypeSet other) const {
    other.bits_ |= bits_;
    return other;
  }

 private:
  uint32_t bits_ = 0;
};

inline constexpr DTypeSet kFloatDTypes = {DType::kF64, DType::kF32,      DType::kBF16,
                                          DType::kF16, DType::kF8E4M3FN, DType::kF8E5M2};
inline constexpr DTypeSet kSummableDTypes = kFloatDTypes | DTypeSet{DType::kI32};
inline constexpr DTypeSet kOrderedDTypes = kSummableDTypes | DTypeSet{DType::kI8, DType::kU8};
// Only the CPU takes these as values, and only for extrema with no offsets and no activation.
inline constexpr DTypeSet kShortIntegerDTypes = {DType::kI16, DType::kU16};

constexpr bool is_float(DType type) { return kFloatDTypes.contains(type); }

struct DTypeInfo {
  DType dtype;
  const char* name;  // NumPy's
};

inline constexpr DTypeInfo kDTypes[] = {
    {DType::kF64, "float64"},
    {DType::kF32, "float32"},
    {DType::kBF16, "bfloat16"},
    {DType::kF16, "float16"},
    {DType::kF8E4M3FN, "float8_e4m3fn"},
    {DType::kF8E5M2, "float8_e5m2"},
    {DType::kI8, "int8"},
    {DType::kU8, "uint8"},
    {DType::kI32, "int32"},
    {DType::kI16, "int16"},
    {DType::kU16, "uint16"},
    {DType::kU32, "uint32"},
};

constexpr const char* name_of(DType dtype) {
  for (const DTypeInfo& info : kDTypes) {
    if (info.dtype == dtype) return info.name;
  }
  return "another dtype";
}

constexpr DType dtype_named(std::string_view name) {
  for (const DTypeInfo& info : kDTypes) {
    if (info.name == name) return info.dtype;
  }
  return DType::kOther;
}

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
    case DType::kI16:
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
