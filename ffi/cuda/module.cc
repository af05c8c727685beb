// jaxpool._cuda: the handlers, on XLA's stream.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "cuda/handlers.h"

namespace jaxpool::gpu {

NB_MODULE(_cuda, module) {
  module.def("handlers", handlers);
  module.def("obstacle", find_obstacle);
  module.def("captured_calls", captured_calls);
  module.def("cudnn_version", [] { return cudnn::installed().cudnnGetVersion(); });
  module.attr("runtime_version") = CUDART_VERSION;
  module.attr("architectures") = JAXPOOL_ARCHITECTURES;
}

}  // namespace jaxpool::gpu
