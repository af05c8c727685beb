// cuda_on_host: jaxpool._cuda's handlers, plans and kernels over the host's Device, for XLA's CPU
// platform. tests/gpu/on_host.py puts it in that module's place.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cfenv>

#include "cuda/handlers.h"
#include "cudnn_stand_in.h"
#include "host_device.h"

namespace jaxpool::test {
namespace {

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

struct Runtime {
  static void load_kernels() {}
  static void load_cudnn(const cudnn::Call&) {}

  template <class Use>
  static void with_device(const ffi::Context&, Use use) {
    const DefaultFloatEnvironment environment;
    HostDevice device;
    use(device);
  }

  static std::shared_ptr<void> allocate(const HostDevice&, int64_t bytes) {
    return {std::malloc(bytes), std::free};
  }

  static void run_cudnn(const ffi::Context&, const cudnn::Call& call) {
    const DefaultFloatEnvironment environment;
    cudnn::run(cudnn_stand_in(), 0, nullptr, call);
  }
};

}  // namespace

NB_MODULE(cuda_on_host, module) {
  module.def("handlers", gpu::handlers<Runtime>);
  module.def("kernels_never_run", kernels_never_run);
}

}  // namespace jaxpool::test
