"""scikit-build-core's build backend, which also asks for nvcc where one is wanted and missing."""

import os
import shutil
import sys
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403

# PyPI has a whole nvcc from CUDA 13 on. The code of 13.0 runs on every CUDA 13 driver.
NVCC = "cuda-toolkit[nvcc,crt,nvvm,cudart,cccl]==13.0.*"


def cuda_requirements() -> list[str]:
    setting = (os.environ.get("JAXPOOL_CUDA") or "AUTO").upper()
    has_driver = shutil.which("nvidia-smi") or os.path.exists("/proc/driver/nvidia")
    is_wanted = has_driver if setting == "AUTO" else setting in ("ON", "1", "TRUE", "YES", "Y")
    has_nvcc = os.environ.get("CUDACXX") or shutil.which("nvcc")
    return [NVCC] if sys.platform == "linux" and is_wanted and not has_nvcc else []


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    return build.get_requires_for_build_wheel(config_settings) + cuda_requirements()


def get_requires_for_build_editable(config_settings: Any = None) -> list[str]:
    return build.get_requires_for_build_editable(config_settings) + cuda_requirements()
