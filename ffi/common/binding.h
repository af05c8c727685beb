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
  using enum ffi::DataType;
  static constexpr ffi::DataType kByDType[] = {F64, F32, BF16, F16, F8E4M3FN, F8E5M2,
                                               S8,  U8,  S32,  S16, U16,      U32};
  static_assert(std::size(kByDType) == size_t(DType::kOther));
  return DType(std::ranges::find(kByDType, type) - kByDType);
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

template <class T>
void read_attribute(const ffi::Dictionary& values, std::string_view name, T& attribute) {
  auto value = values.get<T>(name);
  if (value.has_error()) {
    throw std::invalid_argument(std::string(name) + ": " + value.error().message());
  }
  attribute = *value;
}

// XLA hands over an array in a span of its own.
template <class T>
void read_attribute(const ffi::Dictionary& values, std::string_view name,
                    std::span<const T>& attribute) {
  ffi::Span<const T> value;
  read_attribute(values, name, value);
  attribute = {value.begin(), value.size()};
}

template <class Family>
typename Family::Attributes attributes_of(const ffi::Dictionary& values) {
  return std::apply(
      [&](auto... each) {
        typename Family::Attributes attributes{};
        int missing = (!each.is_optional + ...);
        for (const std::string_view name : values) {
          const auto read = [&](auto attribute) {
            if (name != attribute.name) return false;
            read_attribute(values, name, attributes.*attribute.member);
            missing -= !attribute.is_optional;
            return true;
          };
          if (!(read(each) || ...))
            throw std::invalid_argument("it has no attribute " + std::string(name));
        }
        require(missing == 0, "an attribute is missing");
        return attributes;
      },
      Family::kAttributes);
}

// A Platform provides, for the op and the problem of each family that it runs,
//   Context                 what to ask XLA for: a thread pool, a stream
//   traits(op)
//   run(context, problem)   which may throw, and whose result an ffi::Error converts to
template <class Platform, class Family, size_t kRow>
XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame) {
  static constexpr auto& kOperation = Family::kOperations[kRow];
  const auto call = [](auto context, ffi::RemainingArgs operands, ffi::RemainingRets results,
                       ffi::Dictionary values) {
    const auto run = [&] {
      const Buffers in(operands), out(results);
      require_no_overlap(in, out);
      return Platform::run(context,
                           Family::describe(kOperation.op, attributes_of<Family>(values), in, out));
    };
    try {
      return run();
    } catch (...) {
      return decltype(run())(error_of(kOperation.target, std::current_exception()));
    }
  };
  static const ffi::Ffi* handler = ffi::Ffi::Bind()
                                       .Ctx<typename Platform::Context>()
                                       .RemainingArgs()
                                       .RemainingRets()
                                       .Attrs()
                                       .To(call, {Platform::traits(kOperation.op)})
                                       .release();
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
