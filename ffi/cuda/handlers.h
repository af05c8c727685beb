// The handlers of our kernels and of cuDNN. A Runtime says what they run on:
//   with_device(context, use)   calls use(device); see cuda/kernels/portable.h
//   run_cudnn(context, call)
#pragma once

#include "common/binding.h"
#include "cuda/cudnn/pooling.h"
#include "cuda/dispatch.h"

namespace jaxpool::gpu {

// Scratch is borrowed from XLA for the length of a call, which a CUDA graph would outlive. So an
// op's own target plans without scratch and can be captured, and its twin with this suffix is the
// reverse. Ops that take indices always need scratch, and have no twin.
inline constexpr char kScratchSuffix[] = "_with_scratch";

template <class Runtime, Scratch kScratch>
struct Platform {
  using Context = ffi::Context;

  static constexpr bool needs_scratch(Op op) { return op == Op::kUnpool || op == Op::kPick; }

  static constexpr ffi::Traits traits(Op op) {
    const bool borrows = kScratch == Scratch::kAllowed || needs_scratch(op);
    return borrows ? ffi::Traits{} : ffi::Traits::kCmdBufferCompatible;
  }

  static ffi::Error run(const ffi::Context& context, const Problem& problem) {
    Runtime::with_device(context, [&](auto& device) {
      gpu::run(device, problem, make_plan(problem, device.card, kScratch));
    });
    return ffi::Error::Success();
  }

  static constexpr ffi::Traits traits(RegionOp) { return ffi::Traits::kCmdBufferCompatible; }

  static ffi::Error run(const ffi::Context& context, const RegionProblem& problem) {
    Runtime::with_device(context, [&](auto& device) { gpu::run(device, problem); });
    return ffi::Error::Success();
  }
};

// Operands x and results y; or operands x, y, dy and results dx.
inline cudnn::Call describe_cudnn(bool is_backward, const Attributes& attributes, int32_t mode,
                                  double scale, std::span<const Buffer> in,
                                  std::span<const Buffer> out) {
  require(in.size() == (is_backward ? 3 : 1), "wrong operand count");
  const Problem forward =
      check_call(Op::kSum, attributes, in.first(1), is_backward ? in.subspan(1, 1) : out);
  cudnn::Call call{forward.geometry, forward.dtype, cudnn::Mode{mode}, scale,
                   forward.source,   forward.result};
  if (is_backward) {
    check_call(Op::kSum, attributes, in.first(1), in.last(1));
    call.dx = check_call(Op::kSpread, attributes, in.last(1), out).result;
    call.dy = in.back().data;
  }
  return call;
}

// These are not marked for graphs, so a cuDNN handle is never made during a capture.
template <class Runtime, bool kBackward>
XLA_FFI_Error* handle_cudnn(XLA_FFI_CallFrame* frame) {
  static const auto* handler =
      ffi::Ffi::Bind()
          .Ctx<ffi::Context>()
          .RemainingArgs()
          .RemainingRets()
          .Attr<int64_t>("first_axis")
          .Attr<ffi::Span<const int64_t>>("axes")
          .Attr<int32_t>("mode")
          .Attr<double>("scale")
          .To([](ffi::Context context, ffi::RemainingArgs operands, ffi::RemainingRets results,
                 int64_t first_axis, ffi::Span<const int64_t> axes, int32_t mode, double scale) {
            try {
              const Attributes attributes{first_axis, {axes.begin(), axes.size()}, false, 0, 0, 1};
              const Buffers in(operands), out(results);
              require_no_overlap(in, out);
              Runtime::run_cudnn(context,
                                 describe_cudnn(kBackward, attributes, mode, scale, in, out));
              return ffi::Error::Success();
            } catch (...) {
              return error_of("jaxpool_cudnn", std::current_exception());
            }
          })
          .release();
  return handler->Call(frame);
}

// Target name -> capsule, for jax.ffi.register_ffi_target.
template <class Runtime>
nanobind::dict handlers() {
  using Borrowing = Platform<Runtime, Scratch::kAllowed>;
  nanobind::dict table =
      handler_table<Platform<Runtime, Scratch::kForbidden>, WindowFamily, RegionFamily>();
  const nanobind::dict twins = handler_table<Borrowing>();
  for (const auto& row : kWindowOps) {
    if (Borrowing::needs_scratch(row.op)) continue;
    table[(std::string(row.target) + kScratchSuffix).c_str()] = twins[row.target];
  }
  table["jaxpool_cudnn_forward"] =
      nanobind::capsule(reinterpret_cast<void*>(handle_cudnn<Runtime, false>));
  table["jaxpool_cudnn_backward"] =
      nanobind::capsule(reinterpret_cast<void*>(handle_cudnn<Runtime, true>));
  return table;
}

}  // namespace jaxpool::gpu
