// The XLA side of a call, shared by the CPU and CUDA modules: target names, attributes, buffers.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <exception>
#include <new>
#include <string>
#include <utility>

#include "common/problem.h"
#include "xla/ffi/api/ffi.h"

namespace jaxpool {

namespace ffi = xla::ffi;

// In the order of Op. Names and attributes live on in compilation caches: a change in their
// meaning takes a new name.
inline constexpr std::array kTargetNames = {
    "jaxpool_extremum", "jaxpool_extremum_offsets", "jaxpool_gather", "jaxpool_scatter",
    "jaxpool_sum",      "jaxpool_spread",           "jaxpool_locate", "jaxpool_unpool",
    "jaxpool_pick"};

// In the order of Attributes.
inline constexpr std::array kAttributeNames = {"first_axis", "axes",         "minimum",
                                               "activation", "divisor_rule", "divisor"};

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
  std::array<Buffer, 3> buffers_;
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

// The handler of one op. A Platform provides
//   Context                       what to ask XLA for: a thread pool, a stream
//   traits(op)
//   run(context, problem)         which may throw, and whose result an ffi::Error converts to
template <class Platform, Op op>
XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame) {
  static const auto* handler =
      ffi::Ffi::Bind()
          .Ctx<typename Platform::Context>()
          .RemainingArgs()
          .RemainingRets()
          .template Attr<int64_t>(kAttributeNames[0])
          .template Attr<ffi::Span<const int64_t>>(kAttributeNames[1])
          .template Attr<bool>(kAttributeNames[2])
          .template Attr<int32_t>(kAttributeNames[3])
          .template Attr<int32_t>(kAttributeNames[4])
          .template Attr<double>(kAttributeNames[5])
          .To(
              [](auto context, ffi::RemainingArgs operands, ffi::RemainingRets results,
                 int64_t first_axis, ffi::Span<const int64_t> axes,
                 auto... options) -> decltype(Platform::run(context, {})) {
                try {
                  const Attributes attributes{first_axis, {axes.begin(), axes.size()}, options...};
                  return Platform::run(
                      context, describe(op, attributes, Buffers(operands), Buffers(results)));
                } catch (...) {
                  return error_of(kTargetNames[size_t(op)], std::current_exception());
                }
              },
              {Platform::traits(op)})
          .release();
  return handler->Call(frame);
}

// Target name -> capsule, for jax.ffi.register_ffi_target.
template <class Platform>
nanobind::dict handler_table() {
  nanobind::dict table;
  [&]<size_t... op>(std::index_sequence<op...>) {
    ((table[kTargetNames[op]] =
          nanobind::capsule(reinterpret_cast<void*>(&handle<Platform, Op(op)>))),
     ...);
  }(std::make_index_sequence<kTargetNames.size()>());
  return table;
}

}  // namespace jaxpool
