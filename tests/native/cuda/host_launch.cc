// The host's counterpart of ffi/cuda/launch.cu.
#include "cuda/kernels/launch.h"
#include "host_device.h"

namespace jaxpool::gpu {
template void launch_as<JAXPOOL_FORMAT>(test::HostDevice&, const Problem&, const KernelPlan&,
                                        const Launch&);
template void launch_regions_as<JAXPOOL_FORMAT>(test::HostDevice&, const RegionProblem&);
}  // namespace jaxpool::gpu
