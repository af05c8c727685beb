// jaxpool._cuda: the handlers, on XLA's stream.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <atomic>

#include "cuda/device.h"
#include "cuda/handlers.h"

namespace jaxpool::gpu {
namespace {

using Stream = ffi::PlatformStream<cudaStream_t>;

template <class T>
auto from(const ffi::Context& context) {
  auto found = context.get<T>();
  if (found.has_error()) throw std::runtime_error(found.error().message());
  return std::move(*found);
}

// XLA has made its device current. The ordinal that it offers counts its own devices, not CUDA's.
int current_device() {
  int ordinal = 0;
  check(cudaGetDevice(&ordinal), "asking for the current GPU");
  return ordinal;
}

// How many calls XLA has captured in CUDA graphs, which nothing else would tell a test.
std::atomic<int64_t> captured_calls;

struct Runtime {
  template <class Use>
  static void with_device(const ffi::Context& context, Use use) {
    const cudaStream_t stream = from<Stream>(context);
    cudaStreamCaptureStatus capture;
    check(cudaStreamIsCapturing(stream, &capture), "asking about the stream");
    if (capture == cudaStreamCaptureStatusActive) ++captured_calls;
    ffi::DiagnosticEngine diagnostic;  // which the allocator keeps, so `from` cannot make one
    auto allocator =
        ffi::CtxDecoding<ffi::ScratchAllocator>::Decode(context.api(), context.ctx(), diagnostic);
    Device device{ask_card(current_device()), stream, [&](size_t bytes) {
                    const auto memory = allocator->Allocate(bytes, kVectorBytes);
                    return memory ? *memory : throw std::bad_alloc();
                  }};
    use(device);
  }

  static void run_cudnn(const ffi::Context& context, const cudnn::Call& call) {
    const cudaStream_t stream = from<Stream>(context);
    cudnn::run(cudnn::installed(), current_device(), stream, call);
  }
};

}  // namespace

NB_MODULE(_cuda, module) {
  module.def("handlers", handlers<Runtime>);
  module.def("obstacle", find_obstacle);
  module.def("captured_calls", [] { return captured_calls.load(); });
  module.def("cudnn_version", [] { return cudnn::installed().cudnnGetVersion(); });
  module.attr("runtime_version") = CUDART_VERSION;
  module.attr("architectures") = JAXPOOL_ARCHITECTURES;
}

}  // namespace jaxpool::gpu
