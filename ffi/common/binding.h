// The XLA side of a call, shared by the CPU and CUDA modules: handlers, attributes, buffers.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <exception>
#include <new>
#include <string>
#include <tuple>
#include <utility>

#include "common/overlap.h"
#include "common/problem.h"
#include "xla/ffi/api/ffi.h"

namespace jaxpool {

namespace ffi = xla::ffi;

inline DType dtype_of(ffi::DataType type) {
  switch (type) {
    case ffi::DataType::F64:
      return DType::kF64;
    case ffi::DataType::F32:
      return DType::kF32;
    case ffi::DataType::BF16:
      return DType::kBF16;
    case ffi::DataType::F16:
      return DType::kF16;
    case ffi::DataType::F8E4M3FN:
      return DType::kF8E4M3FN;
    case ffi::DataType::F8E5M2:
      return DType::kF8E5M2;
    case ffi::DataType::S8:
      return DType::kI8;
    case ffi::DataType::U8:
      return DType::kU8;
    case ffi::DataType::S32:
      return DType::kI32;
    case ffi::DataType::U16:
      return DType::kU16;
    case ffi::DataType::U32:
      return DType::kU32;
    default:
      return DType::kOther;
  }
}

inline Buffer buffer_of(const ffi::AnyBuffer& buffer) {
  const auto shape = buffer.dimensions();
  return {dtype_of(buffer.element_type()), {shape.begin(), shape.size()}, buffer.untyped_data()};
}
inline Buffer buffer_of(ffi::Result<ffi::AnyBuffer> buffer) { return buffer_of(*buffer); }

// A call's operands or results, without a heap allocation.
class Buffers {
 public:
  template <class Remaining>
  explicit Buffers(const Remaining& remaining) : count_(remaining.size()) {
    if (count_ > buffers_.size()) throw std::invalid_argument("too many operands or results");
    for (size_t i = 0; i < count_; ++i) {
      auto buffer = remaining.template get<ffi::AnyBuffer>(i);
      if (buffer.has_error()) throw std::invalid_argument(buffer.error().message());
      buffers_[i] = buffer_of(*buffer);
    }
  }
  operator std::span<const Buffer>() const { return {buffers_.data(), count_}; }

 private:
  std::array<Buffer, 10> buffers_;  // eight levels, and their boxes
  size_t count_;
};

// No exception may cross into XLA.
inline ffi::Error error_of(const std::string& target, std::exception_ptr exception) {
  try {
    std::rethrow_exception(exception);
  } catch (const std::invalid_argument& error) {
    return ffi::Error::InvalidArgument(target + ": " + error.what());
  } catch (const std::bad_alloc&) {
    return {ffi::ErrorCode::kResourceExhausted, target + ": out of memory for scratch space"};
  } catch (const std::exception& error) {
    return ffi::Error::Internal(target + ": " + error.what());
  }
}

// XLA hands over an array attribute in a span of its own.
template <class T>
struct FfiAttribute {
  using Type = T;
};
template <class T>
struct FfiAttribute<std::span<const T>> {
  using Type = ffi::Span<const T>;
};

template <class T>
void assign(T& attribute, T value) {
  attribute = value;
}
template <class T>
void assign(std::span<const T>& attribute, ffi::Span<const T> value) {
  attribute = {value.begin(), value.size()};
}

// Adds the attributes to a binding, and binds it to `call`.
template <class Binding, class Call>
const ffi::Ffi* bind_attributes(Binding&& binding, Call call, ffi::Traits traits) {
  return binding.To(call, {traits}).release();
}
template <class Binding, class Call, class First, class... Rest>
const ffi::Ffi* bind_attributes(Binding&& binding, Call call, ffi::Traits traits, First first,
                                Rest... rest) {
  using Type = typename FfiAttribute<typename First::Type>::Type;
  return bind_attributes(std::move(binding).template Attr<Type>(first.name), call, traits, rest...);
}

// A Platform provides, for the op and the problem of each family that it runs,
//   Context                 what to ask XLA for: a thread pool, a stream
//   traits(op)
//   run(context, problem)   which may throw, and whose result an ffi::Error converts to
template <class Platform, class Family, class Row, size_t... i>
const ffi::Ffi* make_handler(const Row& row, std::index_sequence<i...>) {
  const auto call = [&row](auto context, ffi::RemainingArgs operands, ffi::RemainingRets results,
                           auto... values) {
    typename Family::Attributes attributes{};
    (assign(attributes.*std::get<i>(Family::kAttributes).member, values), ...);
    const auto run = [&] {
      const Buffers in(operands), out(results);
      require_no_overlap(in, out);
      return Platform::run(context, Family::describe(row.op, attributes, in, out));
    };
    try {
      return run();
    } catch (...) {
      return decltype(run())(error_of(row.target, std::current_exception()));
    }
  };
  return bind_attributes(
      ffi::Ffi::Bind().Ctx<typename Platform::Context>().RemainingArgs().RemainingRets(), call,
      Platform::traits(row.op), std::get<i>(Family::kAttributes)...);
}

template <class Platform, class Family, size_t kRow>
XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame) {
  constexpr size_t kAttributeCount = std::tuple_size_v<decltype(Family::kAttributes)>;
  static const ffi::Ffi* handler = make_handler<Platform, Family>(
      Family::kOperations[kRow], std::make_index_sequence<kAttributeCount>());
  return handler->Call(frame);
}

// Target name -> capsule, for jax.ffi.register_ffi_target.
template <class Platform, class Family = WindowFamily, class... OtherFamilies>
nanobind::dict handler_table() {
  nanobind::dict table;
  if constexpr (sizeof...(OtherFamilies) > 0) table = handler_table<Platform, OtherFamilies...>();
  [&]<size_t... row>(std::index_sequence<row...>) {
    ((table[Family::kOperations[row].target] =
          nanobind::capsule(reinterpret_cast<void*>(&handle<Platform, Family, row>))),
     ...);
  }(std::make_index_sequence<std::size(Family::kOperations)>());
  return table;
}

}  // namespace jaxpool
