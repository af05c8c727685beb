// What a handler is given, with nothing of XLA in it, and the checks that all families share.
//
// A *family* tells the bindings about its operations. It is a struct with
//   kOperations                                  its table in ops.h
//   Attributes, kAttributes                      a struct, and a tuple that names its members
//   describe(op, attributes, operands, results)  checks a call and returns its problem
#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>
#include <string_view>

#include "common/ops.h"

namespace jaxpool {

struct Buffer {
  DType dtype;
  std::span<const int64_t> shape;
  void* data;  // null in a call that is only planned
};

// A number, a bool, or a std::span of numbers.
template <class Attributes, class T>
struct Attribute {
  std::string_view name;
  T Attributes::* member;
  bool is_optional = false;  // then the member keeps its default
};
template <class Attributes, class T>
Attribute(const char*, T Attributes::*, bool = false) -> Attribute<Attributes, T>;

// These throw std::invalid_argument.
void require(bool condition, const char* rule);
void require_within(const char* name, int64_t value, int64_t low, int64_t high);
int64_t checked_product(int64_t a, int64_t b);

// Holds the number of buffers, and the dtypes of values and indices, against the table.
void check_buffers(const BufferSpecs& operand_specs, const BufferSpecs& result_specs,
                   DTypeSet dtypes, std::span<const Buffer> operands,
                   std::span<const Buffer> results);

template <class Enum>
void check_buffers(const Operation<Enum>& operation, std::span<const Buffer> operands,
                   std::span<const Buffer> results) {
  check_buffers(operation.operands, operation.results, operation.dtypes, operands, results);
}

}  // namespace jaxpool
