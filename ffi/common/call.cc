#include "common/call.h"

#include <optional>
#include <string>

namespace jaxpool {
namespace {

void require_dtype(DType dtype, DTypeSet allowed) {
  if (allowed.contains(dtype)) return;
  std::string names;
  for (const DTypeInfo& info : kDTypes) {
    if (allowed.contains(info.dtype)) names += (names.empty() ? "" : ", ") + std::string(info.name);
  }
  throw std::invalid_argument("values must be one of " + names + ", got " + name_of(dtype));
}

}  // namespace

void require(bool condition, const char* rule) {
  if (!condition) throw std::invalid_argument(rule);
}

void require_within(const char* name, int64_t value, int64_t low, int64_t high) {
  if (value >= low && value <= high) return;
  throw std::invalid_argument(std::string(name) + " must be from " + std::to_string(low) + " to " +
                              std::to_string(high) + ", got " + std::to_string(value));
}

int64_t checked_product(int64_t a, int64_t b) {
  int64_t product;
  require(!__builtin_mul_overflow(a, b, &product), "the shape has too many elements");
  return product;
}

void check_buffers(const BufferSpecs& operand_specs, const BufferSpecs& result_specs,
                   DTypeSet dtypes, std::span<const Buffer> operands,
                   std::span<const Buffer> results) {
  const int64_t operand_count = operand_specs.size(), result_count = result_specs.size();
  require_within("the number of operands", std::ssize(operands), operand_count, operand_count);
  require_within("the number of results", std::ssize(results), result_count, result_count);

  std::optional<DType> value_dtype;
  const auto check = [&](const BufferSpec& spec, const Buffer& buffer) {
    if (spec.content == Content::kIndices) {
      require(buffer.dtype == DType::kI32, "indices must be int32");
    } else if (spec.content == Content::kValues) {
      require(value_dtype.value_or(buffer.dtype) == buffer.dtype,
              "the operand and the result must have the same dtype");
      value_dtype = buffer.dtype;
    }
  };
  for (size_t i = 0; i < operands.size(); ++i) check(operand_specs[i], operands[i]);
  for (size_t i = 0; i < results.size(); ++i) check(result_specs[i], results[i]);
  if (value_dtype) require_dtype(*value_dtype, dtypes);
}

}  // namespace jaxpool
