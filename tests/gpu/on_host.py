"""A pytest plugin that runs the CUDA module's handlers, plans and kernels on the host.

They take the place of the CPU kernels, under the same targets, and JAX's CPU platform lowers as a
GPU does. This is not a GPU run: docs/gpu.md says what it cannot show.
"""

from unittest import mock

import cuda_on_host
import jax

_register = jax.ffi.register_ffi_target

with mock.patch.object(jax.ffi, "register_ffi_target"):
    from jaxpool._backends import choose, extension, site

for target, handler in cuda_on_host.handlers().items():
    _register(target, handler, platform="cpu")
    jax.ffi.register_ffi_target_as_batch_partitionable(target)

# Every choice is made as for a GPU, but the XLA path must know that it runs on a CPU.
_xla = choose._xla
site.Site.platforms = ("cuda",)


def _xla_on_cpu(facts, reason):
    with mock.patch.object(site.Site, "platforms", ("cpu",)):
        return _xla(facts, reason)


choose._xla = _xla_on_cpu

extension.cuda, extension.cuda_targets = cuda_on_host, frozenset(cuda_on_host.handlers())
extension.cpu.instruction_sets = lambda: [extension.cpu.instruction_set()]  # no kernel is the CPU's
