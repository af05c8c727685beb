include(formats.cmake)
jaxpool_sources_by_format(kernel_sources launch.cu)

jaxpool_add_module(_cuda module.cc runtime.cc device.cu cudnn/api.cc cudnn/pooling.cc
                   ${kernel_sources})
set_target_properties(_cuda PROPERTIES CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY Static
                      CUDA_VISIBILITY_PRESET hidden)
target_include_directories(_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_compile_definitions(_cuda PRIVATE JAXPOOL_ARCHITECTURES="$<JOIN:${CMAKE_CUDA_ARCHITECTURES}, >")
target_compile_options(_cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-Xfatbin=-compress-all>"
  "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${JAXPOOL_WERROR}>>:-Werror=all-warnings;-Xptxas=-warn-spills>")
target_link_libraries(_cuda PRIVATE jaxpool_cuda_plan ${CMAKE_DL_LIBS})
