"""A pytest plugin that runs the CUDA module on the host, with its kernels' PTX interpreted.

Its handlers take the place of the CPU's, under the same targets, and JAX's CPU platform lowers as a
GPU does. This is not a GPU run: docs/gpu-checks.md says what it cannot show.
"""

import ctypes
import importlib.util
import pathlib
import sys
from unittest import mock

import jax

BUILD = pathlib.Path(__file__).parents[2] / "build/cuda-host"

_spec = importlib.util.spec_from_file_location("jaxpool._cuda", BUILD / "_cuda.so")
sys.modules[_spec.name] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(sys.modules[_spec.name])

_bridge = ctypes.CDLL(BUILD / "libxla_bridge.so")
_bridge.bridged.restype = ctypes.c_void_p
_bridge.kernels_never_run.restype = ctypes.c_char_p
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def load_folder(folder):
    """The kernels in its .ptx files replace those of the same names."""
    _bridge.load_folder(bytes(folder))


def kernels_never_run():
    return _bridge.kernels_never_run().decode().splitlines()


def _register_on_cpu(target, stages, platform, register=jax.ffi.register_ffi_target):
    if platform == "CUDA":
        handlers = (
            ctypes.c_void_p(_pointer_in(stages[s], None)) for s in ("initialize", "execute")
        )
        bridged = _bridge.bridged(*handlers, target.endswith("_with_scratch_result"))
        register(target, jax.ffi.pycapsule(ctypes.c_void_p(bridged)), platform="cpu")


with mock.patch.object(jax.ffi, "register_ffi_target", _register_on_cpu):
    from jaxpool._backends import choose, extension, site

# Every choice is made as for a GPU, but the XLA path must know that it runs on a CPU.
_xla = choose._xla
site.Site.platforms = ("cuda",)


def _xla_on_cpu(*args, **options):
    with mock.patch.object(site.Site, "platforms", ("cpu",)):
        return _xla(*args, **options)


choose._xla = _xla_on_cpu

extension.cpu.instruction_sets = lambda: [extension.cpu.instruction_set()]  # no kernel is the CPU's
