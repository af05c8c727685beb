// Lets XLA's CPU platform call the CUDA module's handlers, by giving them the interpreter's stream.
// tests/gpu/interpreter.py loads it.
#include <array>
#include <cfenv>
#include <mutex>
#include <utility>

#include "ptx/runtime.h"
#include "xla/ffi/api/ffi.h"

namespace {

namespace ffi = xla::ffi;

struct Target {
  XLA_FFI_Handler *initialize, *execute;
  bool has_scratch_result;
};
std::vector<Target> targets;

std::mutex one_call_at_a_time;
ptx::Stream* current_stream;

// XLA's CPU threads flush subnormal numbers to zero, and a GPU does not.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

void declare_arrays(ptx::GlobalMemory& memory, const XLA_FFI_CallFrame& frame,
                    bool has_scratch_result) {
  const auto declare = [&](const char* kind, int i, void* described, ptx::Role role) {
    const ffi::AnyBuffer buffer(static_cast<XLA_FFI_Buffer*>(described));
    memory.declare(kind + std::to_string(i), buffer.untyped_data(), buffer.size_bytes(), role);
  };
  for (int i = 0; i < frame.args.size; ++i) {
    declare("operand ", i, frame.args.args[i], ptx::Role::kInput);
  }
  for (int i = 0; i < frame.rets.size; ++i) {
    const bool is_scratch = has_scratch_result && i == frame.rets.size - 1;
    declare("result ", i, frame.rets.rets[i],
            is_scratch ? ptx::Role::kScratch : ptx::Role::kOutput);
  }
}

XLA_FFI_Error* error_of(const XLA_FFI_Api& api, const ptx::Fault& fault) {
  XLA_FFI_Error_Create_Args error{XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr, fault.what(),
                                  XLA_FFI_Error_Code_INTERNAL};
  return api.XLA_FFI_Error_Create(&error);
}

XLA_FFI_Error* call(const Target& target, XLA_FFI_CallFrame frame) {
  if (frame.extension_start && frame.extension_start->type == XLA_FFI_Extension_Metadata) {
    return target.execute(&frame);
  }
  const std::lock_guard lock(one_call_at_a_time);
  const DefaultFloatEnvironment environment;
  ptx::Stream stream;
  current_stream = &stream;
  declare_arrays(stream.memory, frame, target.has_scratch_result);

  XLA_FFI_Api api = *frame.api;
  api.XLA_FFI_Stream_Get = [](XLA_FFI_Stream_Get_Args* request) -> XLA_FFI_Error* {
    request->stream = current_stream;
    return nullptr;
  };
  frame.api = &api;
  frame.stage = XLA_FFI_ExecutionStage_INITIALIZE;
  if (XLA_FFI_Error* error = target.initialize(&frame)) return error;
  frame.stage = XLA_FFI_ExecutionStage_EXECUTE;
  if (XLA_FFI_Error* error = target.execute(&frame)) return error;
  try {
    // cuDNN's stand-in launches nothing, so its writes are not seen.
    if (stream.launches > 0) stream.memory.check_outputs_are_written();
    return nullptr;
  } catch (const ptx::Fault& fault) {
    return error_of(api, fault);
  }
}

// A handler is a bare function, so each target needs one of its own.
template <size_t... i>
constexpr std::array<XLA_FFI_Handler*, sizeof...(i)> make_handlers(std::index_sequence<i...>) {
  return {[](XLA_FFI_CallFrame* frame) { return call(targets[i], *frame); }...};
}
constexpr auto kHandlers = make_handlers(std::make_index_sequence<100>());

}  // namespace

extern "C" {

XLA_FFI_Handler* bridged(XLA_FFI_Handler* initialize, XLA_FFI_Handler* execute,
                         bool has_scratch_result) {
  targets.push_back({initialize, execute, has_scratch_result});
  return kHandlers.at(targets.size() - 1);
}

void load_folder(const char* folder) { ptx::load_folder(folder); }

// One on each line.
const char* kernels_never_run() {
  static std::string names;
  names.clear();
  for (const auto& [name, has_run] : ptx::kernels_run()) names += has_run ? "" : name + "\n";
  return names.c_str();
}

}  // extern "C"
