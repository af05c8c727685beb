// The handlers of our kernels and of cuDNN.
#pragma once

#include "common/binding.h"
#include "cuda/dispatch.h"
#include "cuda/runtime.h"

namespace jaxpool::gpu {

struct ProblemWithScratch {
  Problem problem;
  void* scratch;
  int64_t scratch_bytes;
};

// The window family with one more result, which is scratch. XLA keeps that for the call as it does
// any buffer: on every stream, and in a CUDA graph.
struct ScratchResultFamily : WindowFamily {
  static constexpr char kSuffix[] = "_with_scratch_result";

  static ProblemWithScratch describe(Op op, const Attributes& attributes,
                                     std::span<const Buffer> operands,
                                     std::span<const Buffer> results) {
    require(!results.empty() && results.back().dtype == DType::kU8 &&
                is_aligned(results.back().data, kVectorBytes),
            "the last result must be scratch: uint8, and aligned to 16 bytes");
    int64_t bytes = 1;
    for (const int64_t size : results.back().shape) bytes *= size;
    return {jaxpool::describe(op, attributes, operands, results.first(results.size() - 1)),
            results.back().data, bytes};
  }
};

struct Platform {
  using Context = ffi::Context;

  static constexpr ffi::Traits traits(auto) { return ffi::Traits::kCmdBufferCompatible; }

  static ffi::Error run(const ffi::Context& context, const ProblemWithScratch& call) {
    Device device = device_of(context);
    const Plan plan = make_plan(call.problem, device.card, call.scratch_bytes);
    gpu::run(device, call.problem, plan, call.scratch);
    return ffi::Error::Success();
  }

  static ffi::Error run(const ffi::Context& context, const Problem& problem) {
    return run(context, ProblemWithScratch{problem, nullptr, 0});
  }

  static ffi::Error run(const ffi::Context& context, const RegionProblem& problem) {
    Device device = device_of(context);
    gpu::run(device, problem);
    return ffi::Error::Success();
  }
};

// An exported module has no result for scratch. Its calls allocate some, which keeps them out of
// CUDA graphs.
struct AllocatingPlatform {
  using Context = ffi::Context;

  static constexpr const char* suffix(Op op) {
    return algebra(op).follows_indices() ? "" : "_with_scratch";
  }

  static constexpr ffi::Traits traits(Op) { return {}; }

  static ffi::Error run(const ffi::Context& context, const Problem& problem) {
    Device device = device_of(context);
    const Plan plan = make_plan(problem, device.card, kAnyScratch);
    const auto scratch = allocate(device, greater(1, plan.scratch_bytes));
    gpu::run(device, problem, plan, scratch.get());
    return ffi::Error::Success();
  }
};

ffi::Error guarded(const char* target, auto action) {
  try {
    action();
    return ffi::Error::Success();
  } catch (...) {
    return error_of(target, std::current_exception());
  }
}

inline XLA_FFI_Error* initialize_kernels(XLA_FFI_CallFrame* frame) {
  static const auto* handler = ffi::Ffi::Bind<ffi::ExecutionStage::kInitialize>()
                                   .To([] { return guarded("jaxpool", load_kernels); })
                                   .release();
  return handler->Call(frame);
}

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

// These are not marked for graphs, so a cuDNN handle is never made during XLA's capture.
template <bool kBackward, ffi::ExecutionStage kStage>
XLA_FFI_Error* handle_cudnn(XLA_FFI_CallFrame* frame) {
  const auto handle = [](ffi::Context context, ffi::RemainingArgs operands,
                         ffi::RemainingRets results, int64_t first_axis,
                         ffi::Span<const int64_t> axes, int32_t mode, double scale) {
    return guarded("jaxpool_cudnn", [&] {
      const Attributes attributes{first_axis, {axes.begin(), axes.size()}, false, 0, 0, 1};
      const Buffers in(operands), out(results);
      const cudnn::Call call = describe_cudnn(kBackward, attributes, mode, scale, in, out);
      if (kStage == ffi::ExecutionStage::kInitialize) return load_cudnn(call);
      require_no_overlap(in, out);
      for (const void* array : std::array<const void*, 4>{call.x, call.y, call.dy, call.dx}) {
        require(is_aligned(array, cudnn::kAlignment), "cuDNN's arrays must be aligned to 16 bytes");
      }
      run_cudnn(context, call);
    });
  };
  static const auto* handler = ffi::Ffi::Bind<kStage>()
                                   .template Ctx<ffi::Context>()
                                   .RemainingArgs()
                                   .RemainingRets()
                                   .template Attr<int64_t>("first_axis")
                                   .template Attr<ffi::Span<const int64_t>>("axes")
                                   .template Attr<int32_t>("mode")
                                   .template Attr<double>("scale")
                                   .To(handle)
                                   .release();
  return handler->Call(frame);
}

// Target name -> stage -> capsule, for jax.ffi.register_ffi_target.
inline nanobind::dict handlers() {
  const auto capsule = [](XLA_FFI_Handler* handler) {
    return nanobind::capsule(reinterpret_cast<void*>(handler));
  };
  nanobind::dict table;
  const auto add = [&](const std::string& target, nanobind::handle execute,
                       XLA_FFI_Handler* initialize = initialize_kernels) {
    nanobind::dict stages;
    stages["initialize"] = capsule(initialize);
    stages["execute"] = execute;
    table[target.c_str()] = stages;
  };

  const auto plain = handler_table<Platform, WindowFamily, RegionFamily>();
  for (const auto [target, execute] : plain) add(nanobind::str(target).c_str(), execute);

  const auto with_result = handler_table<Platform, ScratchResultFamily>();
  const auto allocating = handler_table<AllocatingPlatform>();
  for (const auto& row : kWindowOps) {
    const std::string target = row.target;
    add(target + ScratchResultFamily::kSuffix, with_result[row.target]);
    add(target + AllocatingPlatform::suffix(row.op), allocating[row.target]);
  }

  using enum ffi::ExecutionStage;
  add("jaxpool_cudnn_forward", capsule(handle_cudnn<false, kExecute>),
      handle_cudnn<false, kInitialize>);
  add("jaxpool_cudnn_backward", capsule(handle_cudnn<true, kExecute>),
      handle_cudnn<true, kInitialize>);
  return table;
}

}  // namespace jaxpool::gpu
