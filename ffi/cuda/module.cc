// jaxpool._cuda: the handlers of our kernels and of cuDNN, on XLA's stream.
#include "common/binding.h"
#include "cuda/cudnn/pooling.h"
#include "cuda/device.h"
#include "cuda/run.h"

namespace jaxpool::gpu {
namespace {

using Stream = ffi::PlatformStream<cudaStream_t>;

template <class T>
auto from(const ffi::Context& context) {
  auto found = context.get<T>();
  if (found.has_error()) throw std::runtime_error(found.error().message());
  return std::move(*found);
}

struct Platform {
  using Context = ffi::Context;

  // Unpooling borrows memory from XLA for the length of the call, which a graph would outlive.
  static constexpr ffi::Traits traits(Op op) {
    return op == Op::kUnpool || op == Op::kPick ? ffi::Traits{} : ffi::Traits::kCmdBufferCompatible;
  }

  static ffi::Error run(const ffi::Context& context, const Problem& problem) {
    ffi::DiagnosticEngine diagnostic;  // which the allocator keeps, so `from` cannot make one
    auto allocator =
        ffi::CtxDecoding<ffi::ScratchAllocator>::Decode(context.api(), context.ctx(), diagnostic);
    Device device{from<Stream>(context), [&](size_t bytes) {
                    const auto memory = allocator->Allocate(bytes, 16);
                    return memory ? *memory : throw std::bad_alloc();
                  }};
    gpu::run(device, problem);
    return ffi::Error::Success();
  }
};

// Operands x and results y; or operands x, y, dy and results dx. These handlers are not marked for
// graphs, so a cuDNN handle is never made during a capture.
template <bool kBackward>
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
              const Buffers given(operands), wanted(results);
              const std::span<const Buffer> in = given, out = wanted;
              if (in.size() != (kBackward ? 3 : 1))
                throw std::invalid_argument("wrong operand count");
              const Problem forward =
                  check_call(Op::kSum, attributes, in.first(1), kBackward ? in.subspan(1, 1) : out);
              cudnn::Call call{forward.geometry, forward.dtype, cudnn::Mode{mode}, scale,
                               forward.source,   forward.result};
              if (kBackward) {
                check_call(Op::kSum, attributes, in.first(1), in.last(1));
                call.dx = check_call(Op::kSpread, attributes, in.last(1), out).result;
                call.dy = in.back().data;
              }
              const cudaStream_t stream = from<Stream>(context);
              cudnn::run(cudnn::installed(), from<ffi::DeviceOrdinal>(context), stream, call);
              return ffi::Error::Success();
            } catch (...) {
              return error_of("jaxpool_cudnn", std::current_exception());
            }
          })
          .release();
  return handler->Call(frame);
}

}  // namespace

NB_MODULE(_cuda, module) {
  module.def("handlers", [] {
    nanobind::dict table = handler_table<Platform>();
    table["jaxpool_cudnn_forward"] =
        nanobind::capsule(reinterpret_cast<void*>(handle_cudnn<false>));
    table["jaxpool_cudnn_backward"] =
        nanobind::capsule(reinterpret_cast<void*>(handle_cudnn<true>));
    return table;
  });
  module.def("cudnn_version", [] { return cudnn::installed().cudnnGetVersion(); });
  module.attr("runtime_version") = CUDART_VERSION;
  module.attr("architectures") = JAXPOOL_ARCHITECTURES;
}

}  // namespace jaxpool::gpu
