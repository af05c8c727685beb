# Enables the CUDA language if there is an nvcc of CUDA 12 or later, and chooses the architectures.

# CUDACXX, or else nvcc on PATH, or else the one from PyPI that ffi/build_backend.py asks for.
if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  execute_process(COMMAND "${Python_EXECUTABLE}" -c "import sys; print(*sys.path, sep=';', end='')"
                  OUTPUT_VARIABLE python_path COMMAND_ERROR_IS_FATAL ANY)
  find_program(nvcc nvcc PATHS ${python_path} PATH_SUFFIXES nvidia/cu13/bin NO_CACHE
               NO_CMAKE_PATH NO_CMAKE_ENVIRONMENT_PATH NO_CMAKE_SYSTEM_PATH)
  if(nvcc)
    set(CMAKE_CUDA_COMPILER "${nvcc}" CACHE FILEPATH "CUDA compiler" FORCE)
  endif()
endif()
if(CMAKE_CUDA_COMPILER MATCHES "(.*/nvidia/cu13)/bin/nvcc$")
  string(APPEND CMAKE_CUDA_FLAGS " \"-L${CMAKE_MATCH_1}/lib\"")  # nvcc itself looks in lib64
endif()
include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  return()
endif()

# An nvcc that is too old, for C++20 or for this system's headers, must not cost the CPU kernels.
separate_arguments(flags NATIVE_COMMAND "$ENV{CUDAFLAGS}")
if(DEFINED ENV{CUDAHOSTCXX})
  list(APPEND flags -ccbin "$ENV{CUDAHOSTCXX}")
endif()
file(WRITE "${CMAKE_BINARY_DIR}/probe.cu" "#include <cuda_fp16.h>\n#include <cmath>\n")
execute_process(COMMAND "${CMAKE_CUDA_COMPILER}" ${flags} -std=c++20 -c probe.cu
                WORKING_DIRECTORY "${CMAKE_BINARY_DIR}" RESULT_VARIABLE fails ERROR_VARIABLE cause)
if(fails)
  message(WARNING "${CMAKE_CUDA_COMPILER} cannot compile here:\n${cause}")
  return()
endif()

# CUDAARCHS, or else the GPUs at hand, or else each generation that this nvcc knows; and PTX of the
# last for later cards. CMake's own "native" would fail on a driver that is older than nvcc.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  execute_process(COMMAND "${CMAKE_CUDA_COMPILER}" --list-gpu-code OUTPUT_VARIABLE supported)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE cards ERROR_QUIET)
  string(REPLACE "." "" cards "${cards}")
  string(REGEX MATCHALL "[0-9]+" cards "${cards}")
  list(REMOVE_DUPLICATES cards)
  foreach(wanted IN ITEMS "${cards}" "70;75;80;90;100;120")
    foreach(architecture IN LISTS wanted)
      if(supported MATCHES "sm_${architecture}\n")
        list(APPEND architectures ${architecture}-real)
      endif()
    endforeach()
    if(architectures)
      break()
    endif()
  endforeach()
  string(REGEX REPLACE "-real$" "" CMAKE_CUDA_ARCHITECTURES "${architectures}")
endif()
enable_language(CUDA)
