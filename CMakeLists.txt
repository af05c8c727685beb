cmake_minimum_required(VERSION 3.26)
project(jaxpool LANGUAGES CXX)

set(JAXPOOL_CUDA AUTO CACHE STRING "Build the CUDA module: ON, OFF, or AUTO if nvcc is found")
option(JAXPOOL_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
             ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import jaxlib; print(jaxlib.__path__[0])"
  OUTPUT_VARIABLE JAXLIB_DIR OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

add_subdirectory(ffi/common)

# An extension module of the jaxpool package.
function(jaxpool_add_module name)
  nanobind_add_module(${name} STABLE_ABI NB_SUPPRESS_WARNINGS NOMINSIZE ${ARGN})
  target_include_directories(${name} SYSTEM PRIVATE "${JAXLIB_DIR}/include")
  target_link_libraries(${name} PRIVATE jaxpool_common)
  install(TARGETS ${name} LIBRARY DESTINATION jaxpool COMPONENT ${name})
endfunction()

add_subdirectory(ffi/cpu)
jaxpool_add_module(_cpu ffi/cpu/module.cc)
target_link_libraries(_cpu PRIVATE jaxpool_cpu)

add_subdirectory(ffi/cuda/plan)
jaxpool_add_module(_cuda_plans ffi/cuda/plan/module.cc)
target_link_libraries(_cuda_plans PRIVATE jaxpool_cuda_plan)

if(JAXPOOL_CUDA)
  include(ffi/cuda/toolkit.cmake)
endif()
if(JAXPOOL_CUDA AND CMAKE_CUDA_COMPILER_LOADED)
  add_subdirectory(ffi/cuda)
elseif(JAXPOOL_CUDA AND NOT JAXPOOL_CUDA STREQUAL "AUTO")
  message(FATAL_ERROR "JAXPOOL_CUDA=ON, but no working nvcc of CUDA 12 or later was found. Put it "
                      "on PATH, or name it in CUDACXX, or let pip fetch it by leaving build "
                      "isolation on, or set JAXPOOL_CUDA=OFF.")
endif()
