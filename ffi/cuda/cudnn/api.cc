#include "cuda/cudnn/api.h"

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace jaxpool::cudnn {

void Api::check(int status, const char* function) const {
  if (status == kSuccess) return;
  throw std::runtime_error(std::string(function) + " failed with " + cudnnGetErrorString(status));
}

Api load(const char* library) {
  const auto refuse = [](const std::string& cause) {
    throw std::runtime_error(
        "cuDNN 9 is needed, which `pip install 'jax[cuda13]'` or "
        "'jax[cuda12]' brings, but " +
        cause);
  };
  void* handle = dlopen(library, RTLD_LAZY);
  if (!handle) refuse(std::string("it did not load: ") + dlerror());
  const auto find = [&]<class Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(dlsym(handle, name));
    if (!function) refuse(std::string(library) + " has no " + name);
  };
  Api api;
  find(api.cudnnGetVersion, "cudnnGetVersion");
  if (const size_t version = api.cudnnGetVersion(); version < kOldestVersion) {
    refuse(std::string(library) + " is version " + std::to_string(version));
  }
#define JAXPOOL_FIND(name, ...) find(api.name, #name);
  JAXPOOL_CUDNN_FUNCTIONS(JAXPOOL_FIND)
  return api;
}

}  // namespace jaxpool::cudnn
