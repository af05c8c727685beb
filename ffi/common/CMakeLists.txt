file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(jaxpool_common STATIC ${sources})
target_include_directories(jaxpool_common PUBLIC ..)
target_compile_options(jaxpool_common PUBLIC
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Werror=switch;$<$<BOOL:${JAXPOOL_WERROR}>:-Werror>>")
