# Enables the CUDA language if there is an nvcc of CUDA 12 or later, and chooses the architectures.

# CUDACXX, or else nvcc on PATH, or else the one from PyPI that ffi/build_backend.py asks for.
if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  execute_process(COMMAND "${Python_EXECUTABLE}" -c "import sys; print(*sys.path, sep=';', end='')"
                  OUTPUT_VARIABLE python_path COMMAND_ERROR_IS_FATAL ANY)
  find_program(nvcc nvcc PATHS ${python_path} PATH_SUFFIXES nvidia/cu13/bin NO_CMAKE_SYSTEM_PATH NO_CACHE)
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
execute_process(COMMAND "${CMAKE_CUDA_COMPILER}" --list-gpu-code OUTPUT_VARIABLE supported)

# CUDAARCHS, or else the GPUs at hand, or else each generation that this nvcc knows, with PTX of the
# last for later ones. A card runs the code of any earlier card with the same first digits.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  execute_process(COMMAND nvidia-smi --list-gpus RESULT_VARIABLE no_gpu OUTPUT_QUIET ERROR_QUIET)
  if(no_gpu)
    foreach(architecture 70 75 80 90 100 120)
      if(supported MATCHES "sm_${architecture}\n")
        list(APPEND CMAKE_CUDA_ARCHITECTURES ${architecture}-real)
      endif()
    endforeach()
    string(REGEX REPLACE "-real$" "" CMAKE_CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}")
  else()
    set(CMAKE_CUDA_ARCHITECTURES native)
  endif()
endif()
enable_language(CUDA)
