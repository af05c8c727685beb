// The host's counterpart of ffi/cuda/launch.cu.
#include "cuda/plan.h"
#include "host_device.h"

namespace jaxpool::gpu {
template void run_as<JAXPOOL_FORMAT>(test::HostDevice&, const Problem&);
}
