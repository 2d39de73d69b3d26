# libjaxqnn, with its header and a CMake package beside it. `--target jaxqnn` builds it without the compiler.
file(GLOB library_sources CONFIGURE_DEPENDS src/library/*.c)
add_library(jaxqnn SHARED ${library_sources})
target_link_libraries(jaxqnn PRIVATE engine)
target_include_directories(jaxqnn INTERFACE include)
if(WIN32)
  target_compile_definitions(jaxqnn PRIVATE "JAX_QNN_API=__declspec(dllexport)")
else()
  target_compile_definitions(jaxqnn PRIVATE "JAX_QNN_API=__attribute__((visibility(\"default\")))")
  target_link_options(jaxqnn PRIVATE LINKER:-z,nodelete) # its threads, and Qualcomm's, last as long as the process
endif()
if(NOT JAX_QNN_SANITIZE)
  target_link_options(jaxqnn PRIVATE LINKER:--no-undefined)
endif()
# It asks QNN about a chip that it runs on, but never compiles to learn about another, so the linker can drop that.
set_source_files_properties(src/qnn/probe.c PROPERTIES COMPILE_OPTIONS -ffunction-sections)
target_link_options(jaxqnn PRIVATE LINKER:--gc-sections)
ship(jaxqnn)

install(TARGETS jaxqnn ARCHIVE DESTINATION jax_qnn/lib)
install(FILES include/jax_qnn.h DESTINATION jax_qnn/lib/include)
install(FILES cmake/JaxQnnConfig.cmake DESTINATION jax_qnn/lib/cmake/JaxQnn)
if(JAX_QNN_INPLACE)
  configure_file(include/jax_qnn.h ${PROJECT_SOURCE_DIR}/python/jax_qnn/lib/include/jax_qnn.h COPYONLY)
  configure_file(cmake/JaxQnnConfig.cmake ${PROJECT_SOURCE_DIR}/python/jax_qnn/lib/cmake/JaxQnn/JaxQnnConfig.cmake COPYONLY)
endif()

if(JAX_QNN_TESTS AND NOT WIN32)
  add_executable(library_costs tests/support/library_costs.c) # for bench/library.py
  target_link_libraries(library_costs PRIVATE engine)
  target_link_options(library_costs PRIVATE LINKER:--wrap=malloc,--wrap=calloc)
  add_library(library_client OBJECT tests/library/client.c) # which its test builds itself; this is for the linter
  target_link_libraries(library_client PRIVATE jaxqnn)
endif()
