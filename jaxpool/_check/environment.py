"""Versions, and what each backend can do."""

import os
import platform

import jax
import jaxlib.version
import numpy as np

import jaxpool
from jaxpool._backends import choose, extension
from jaxpool._backends.choose import Backend


def _backend_state(backend: Backend) -> str:
    """Tries the backend on JAX's default device, since only a call can tell."""
    x = np.arange(4, dtype=np.float32).reshape(1, 2, 2, 1)
    pool = jax.value_and_grad(lambda x: jaxpool.max_pool(x, (2, 2), backend=backend).sum())
    try:
        maximum, gradient = jax.device_get(pool(x))
    except (ValueError, RuntimeError) as error:
        # Only a backend that is not meant for this kind of device is refused with a ValueError.
        verdict = "unavailable" if isinstance(error, ValueError) else "broken"
        return f"{verdict}: {str(error).splitlines()[0].removeprefix('jaxpool: ')}"
    if maximum != 3 or gradient.ravel().tolist() != [0, 0, 0, 1]:
        return (
            f"broken: the maximum of 0 to 3 came out as {maximum}, with gradient {gradient.ravel()}"
        )
    if backend.startswith("cudnn") and extension.cuda:
        return f"works, with cuDNN {extension.cuda.cudnn_version()}"
    return "works"


def _cuda_module() -> str:
    if not extension.cuda:
        return extension.MISSING_CUDA
    major, minor = divmod(extension.cuda.runtime_version // 10, 100)
    return f"built with CUDA {major}.{minor} for architectures: {extension.cuda.architectures}"


def versions() -> dict[str, str]:
    cpu, devices = extension.cpu, jax.devices()
    lines = {
        "jaxpool": jaxpool.__version__,
        "jax, jaxlib": f"{jax.__version__}, {jaxlib.version.__version__}",
        "Python": platform.python_version(),
        "devices": f"{len(devices)} x {devices[0].device_kind}",
        "CPU instruction set": f"{cpu.instruction_set()} (of {', '.join(cpu.instruction_sets())})",
        "CUDA module": _cuda_module(),
    }
    return lines | {
        name: os.environ.get(name) or "not set" for name in ("JAXPOOL_BACKEND", "XLA_FLAGS")
    }


def backends() -> dict[str, str]:
    return {f"backend {name}": _backend_state(name) for name in choose.BACKENDS}
