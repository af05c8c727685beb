#include "cuda/runtime.h"

#include <algorithm>
#include <atomic>
#include <tuple>

namespace jaxpool::gpu {
namespace {

namespace ffi = xla::ffi;

cudaStream_t stream_of(const ffi::Context& context) {
  auto found = context.get<ffi::PlatformStream<cudaStream_t>>();
  if (found.has_error()) throw std::runtime_error(found.error().message());
  return *found;
}

// XLA has made its device current. The ordinal that it offers counts its own devices, not CUDA's.
int current_device() {
  int ordinal = 0;
  check(cudaGetDevice(&ordinal), "asking for the current GPU");
  return ordinal;
}

std::atomic<int64_t> captures;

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

}  // namespace

void load_kernels() { load_kernels_on(current_device()); }

void load_cudnn(const cudnn::Call& call) {
  // Each thread keeps its own list, and so needs no lock.
  thread_local std::vector<std::tuple<int, bool, cudnn::Call>> rehearsed;
  const std::tuple kind{current_device(), call.dx != nullptr,
                        cudnn::Call{call.geometry, call.dtype, call.mode, 1, nullptr, nullptr}};
  if (std::ranges::count(rehearsed, kind)) return;
  rehearse(call, current_device());
  rehearsed.push_back(kind);
}

Device device_of(const ffi::Context& context) {
  const cudaStream_t stream = stream_of(context);
  cudaStreamCaptureStatus capture;
  check(cudaStreamIsCapturing(stream, &capture), "asking about the stream");
  if (capture == cudaStreamCaptureStatusActive) ++captures;
  return {ask_card(current_device()), stream};
}

std::shared_ptr<void> allocate(const Device& device, int64_t bytes) {
  void* memory;
  check(cudaMallocAsync(&memory, bytes, device.stream), "allocating scratch");
  return {memory, [stream = device.stream](void* memory) { cudaFreeAsync(memory, stream); }};
}

void run_cudnn(const ffi::Context& context, const cudnn::Call& call) {
  const cudaStream_t stream = stream_of(context);
  cudnn::run(cudnn::installed(), current_device(), stream, call);
}

int64_t captured_calls() { return captures; }

}  // namespace jaxpool::gpu
