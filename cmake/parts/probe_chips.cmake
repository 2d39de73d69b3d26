# For tests/target/test_chips.py. It stands beside the worker, which it needs.
if(JAX_QNN_TESTS AND NOT WIN32)
  add_executable(probe_chips tests/target/probe_chips.c)
  target_link_libraries(probe_chips PRIVATE core)
endif()
