#include "ptx/runtime.h"

#include <cuda_runtime_api.h>
#include <cxxabi.h>

#include <cstdlib>
#include <optional>
#include <sstream>

#include "ptx/grid.h"
#include "ptx/parse.h"

namespace ptx {
namespace {

using std::string, std::to_string;

constexpr int kDefaultSharedBytes = 48 << 10, kMaxParameterBytes = 4096;

struct Function {
  const char* mangled_name;
  int max_shared_bytes = kDefaultSharedBytes;
  bool has_run = false;
};

// By the address of the host's stub. They are registered before `main`, in any order.
std::map<const void*, Function>& functions() {
  static std::map<const void*, Function> functions;
  return functions;
}

struct Code {
  Source source;
  std::optional<Kernel> parsed;
};
std::map<string, Code> code_by_mangled_name;

[[maybe_unused]] const bool are_folders_loaded = [] {
  const char* list = std::getenv("JAXPOOL_TEST_PTX");
  std::istringstream folders(list ? list : "");
  for (string folder; std::getline(folders, folder, ':');) load_folder(folder);
  return true;
}();

jaxpool::gpu::Card card = jaxpool::gpu::nominal_card(90);

string name_of(const Function& function) {
  char* text = abi::__cxa_demangle(function.mangled_name, nullptr, nullptr, nullptr);
  string name = text ? text : function.mangled_name;
  std::free(text);
  const string prefix = "jaxpool::gpu::";
  for (size_t at; (at = name.find(prefix)) != name.npos;) name.erase(at, prefix.size());
  return name.substr(0, name.rfind('('));
}

const Kernel& kernel_of(const Function& function) {
  const auto found = code_by_mangled_name.find(function.mangled_name);
  if (found == code_by_mangled_name.end()) throw Fault("JAXPOOL_TEST_PTX leads to no PTX");
  auto& [source, parsed] = found->second;
  return parsed ? *parsed : parsed.emplace(parse(source));
}

void launch(Function& function, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
            Stream& stream) {
  const Kernel& kernel = kernel_of(function);
  if (grid.x < 1 || grid.x > INT32_MAX) throw Fault("no blocks, or too many");
  if (grid.y * grid.z * block.y * block.z != 1) throw Fault("more than one dimension");
  if (block.x < 1 || block.x > unsigned(kernel.max_threads)) {
    throw Fault("threads beyond the launch bounds");
  }
  if (kernel.parameter_bytes > kMaxParameterBytes) throw Fault("parameters that are too large");
  if (shared_bytes > size_t(function.max_shared_bytes)) {
    throw Fault("more shared memory than the kernel opted in to");
  }
  if (stream.only_admits) return;
  function.has_run = true;
  ++stream.launches;
  run_grid(kernel, {int(grid.x), int(block.x), int(shared_bytes), arguments, stream.goes_backwards},
           stream.memory);
}

Stream& stream_of(cudaStream_t stream) {
  return stream ? *reinterpret_cast<Stream*>(stream) : throw Fault("work on the default stream");
}

}  // namespace

void insert_card(const jaxpool::gpu::Card& new_card) {
  card = new_card;
  for (auto& [_, function] : functions()) function.max_shared_bytes = kDefaultSharedBytes;
}

void load_folder(const std::filesystem::path& folder) {
  for (const auto& file : std::filesystem::directory_iterator(folder)) {
    if (file.path().extension() != ".ptx") continue;
    for (auto& [name, source] : read_kernels(file)) {
      code_by_mangled_name[name] = {std::move(source), {}};
    }
  }
}

std::map<string, bool> kernels_run() {
  std::map<string, bool> have_run;
  for (const auto& [_, function] : functions()) {
    // One with no parameters can only be there to be loaded.
    if (function.has_run || !kernel_of(function).parameters.empty()) {
      have_run[name_of(function)] = function.has_run;
    }
  }
  return have_run;
}

extern "C" {

void** __cudaRegisterFatBinary(void*) { return nullptr; }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterFunction(void**, const char* stub, char*, const char* name, int, uint3*, uint3*,
                            dim3*, dim3*, int*) {
  functions()[stub] = {name};
}

// Only managed memory and the <<<>>> syntax reach these.
void __cudaInitModule() { std::abort(); }
void __cudaPopCallConfiguration() { std::abort(); }
void __cudaGetKernel() { std::abort(); }
void __cudaLaunchKernel() { std::abort(); }

cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return "the stand-in for the CUDA runtime refused"; }
cudaError_t cudaDriverGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaGetDevice(int* ordinal) { return *ordinal = 0, cudaSuccess; }
cudaError_t cudaSetDevice(int ordinal) { return ordinal ? cudaErrorInvalidDevice : cudaSuccess; }

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  const std::map<cudaDeviceAttr, int> values = {
      {cudaDevAttrMultiProcessorCount, card.multiprocessors},
      {cudaDevAttrMaxThreadsPerMultiProcessor, card.threads_per_multiprocessor},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, card.shared_bytes_per_multiprocessor},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, card.max_shared_bytes}};
  if (!values.contains(attribute)) return cudaErrorInvalidValue;
  return *value = values.at(attribute), cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return *stream = reinterpret_cast<cudaStream_t>(new Stream), cudaSuccess;
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return delete &stream_of(stream), cudaSuccess;
}

// What is captured does not run, and cannot be replayed.
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  return stream_of(stream).only_admits = true, cudaSuccess;
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return stream_of(stream).only_admits = false, *graph = nullptr, cudaSuccess;
}
cudaError_t cudaGraphDestroy(cudaGraph_t) { return cudaSuccess; }
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  *status =
      stream_of(stream).only_admits ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaMallocAsync(void** data, size_t bytes, cudaStream_t handle) {
  constexpr size_t kAlignment = 256;
  Stream& stream = stream_of(handle);
  *data = std::aligned_alloc(kAlignment, (bytes / kAlignment + 1) * kAlignment);
  stream.allocations.emplace_back(*data, std::free);
  stream.memory.declare("an allocation", *data, bytes, Role::kScratch);
  return cudaSuccess;
}
cudaError_t cudaFreeAsync(void* data, cudaStream_t handle) {
  Stream& stream = stream_of(handle);
  stream.memory.forget(data);
  const auto is_freed = [&](const auto& allocation) { return allocation.get() == data; };
  return std::erase_if(stream.allocations, is_freed) ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* stub) {
  *attributes = {};
  return functions().contains(stub) ? cudaSuccess : cudaErrorInvalidDeviceFunction;
}

cudaError_t cudaFuncSetAttribute(const void* stub, cudaFuncAttribute attribute, int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize || value > card.max_shared_bytes) {
    return cudaErrorInvalidValue;
  }
  functions().at(stub).max_shared_bytes = value;
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* data, int byte, size_t bytes, cudaStream_t stream) {
  if (!stream_of(stream).only_admits) stream_of(stream).memory.fill(data, byte, bytes);
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* stub, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  Function& function = functions().at(stub);
  try {
    launch(function, grid, block, arguments, shared_bytes, stream_of(stream));
  } catch (const Fault& fault) {
    throw Fault(fault.what() + ("\n  in " + name_of(function)) + " <<<" + to_string(grid.x) + ", " +
                to_string(block.x) + ", " + to_string(shared_bytes) + ">>>");
  }
  return cudaSuccess;
}

}  // extern "C"
}  // namespace ptx
