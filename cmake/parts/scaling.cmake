# For bench/scaling.py: our own compiler, without Qualcomm's.
if(JAX_QNN_TESTS AND NOT WIN32)
  add_executable(own_compile tests/support/own_compile.c)
  target_link_libraries(own_compile PRIVATE core)
  target_link_options(own_compile PRIVATE LINKER:--wrap=cached_graph_compile)
  if(JAX_QNN_INPLACE)
    set_target_properties(own_compile PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/build/tools)
  endif()
endif()
