// jaxpool._cuda: the handlers, on XLA's stream.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <atomic>
#include <memory>
#include <tuple>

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

// cuDNN loads a kernel at its first launch, and has no other way to be asked. So the call is
// captured on a stream of its own, where nothing runs, and the graph is thrown away.
void rehearse(const cudnn::Call& call, int ordinal) {
  cudnn::make_handle(cudnn::installed(), ordinal);
  cudaStream_t stream;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
  if (cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed) == cudaSuccess) {
    try {
      cudnn::run(cudnn::installed(), ordinal, stream, call);
    } catch (const std::exception&) {  // the real call will say so, if the capture was not at fault
    }
    cudaGraph_t graph;
    if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) cudaGraphDestroy(graph);
  }
  cudaStreamDestroy(stream);
  cudaGetLastError();
}

struct Runtime {
  static void load_kernels() { gpu::load_kernels(current_device()); }

  static void load_cudnn(const cudnn::Call& call) {
    // Each thread keeps its own list, and so needs no lock.
    thread_local std::vector<std::tuple<int, bool, cudnn::Call>> rehearsed;
    const std::tuple kind{current_device(), call.dx != nullptr,
                          cudnn::Call{call.geometry, call.dtype, call.mode, 1, nullptr, nullptr}};
    if (std::ranges::count(rehearsed, kind)) return;
    rehearse(call, current_device());
    rehearsed.push_back(kind);
  }

  template <class Use>
  static void with_device(const ffi::Context& context, Use use) {
    const cudaStream_t stream = from<Stream>(context);
    cudaStreamCaptureStatus capture;
    check(cudaStreamIsCapturing(stream, &capture), "asking about the stream");
    if (capture == cudaStreamCaptureStatusActive) ++captured_calls;
    Device device{ask_card(current_device()), stream};
    use(device);
  }

  // The memory is freed in the stream's order, so after the kernels that use it.
  static std::shared_ptr<void> allocate(const Device& device, int64_t bytes) {
    void* memory;
    check(cudaMallocAsync(&memory, bytes, device.stream), "allocating scratch");
    return {memory, [stream = device.stream](void* memory) { cudaFreeAsync(memory, stream); }};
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
