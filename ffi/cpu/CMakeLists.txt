file(GLOB_RECURSE sources CONFIGURE_DEPENDS ops/*.cc plan/*.cc runtime/*.cc)
add_library(jaxpool_cpu STATIC dispatch.cc instruction_sets.cc ${sources})
target_link_libraries(jaxpool_cpu PUBLIC jaxpool_common)

# The vector code, once for each instruction set. Contraction would make their sums differ.
function(jaxpool_add_instruction_set name bytes)
  set(simd ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/simd)
  add_library(jaxpool_${name} OBJECT ${simd}/kernels.cc ${simd}/transform_kernels.cc
              ${simd}/statistic_kernels.cc)
  target_link_libraries(jaxpool_${name} PRIVATE jaxpool_common)
  target_compile_definitions(jaxpool_${name} PRIVATE JAXPOOL_ISA=${name} JAXPOOL_VECTOR_BYTES=${bytes})
  target_compile_options(jaxpool_${name} PRIVATE $<$<CONFIG:Release,RelWithDebInfo>:-O2> -ffp-contract=off -Wno-psabi ${ARGN})
  target_sources(jaxpool_cpu PRIVATE $<TARGET_OBJECTS:jaxpool_${name}>)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  jaxpool_add_instruction_set(baseline 16 -msse4.2) # jaxlib itself needs AVX
  jaxpool_add_instruction_set(avx2 32 -mavx2 -mf16c -mfma)
  jaxpool_add_instruction_set(avx512 64 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mf16c)
else()
  jaxpool_add_instruction_set(baseline 16)
endif()
