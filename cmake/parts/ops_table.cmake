# docs/ops.md is what this prints. `make ops-table` brings it up to date.
if(JAX_QNN_TESTS AND NOT WIN32)
  add_executable(ops_table tools/ops_table.c)
  target_link_libraries(ops_table PRIVATE core)
  add_test(NAME ops_table_is_current COMMAND sh -c "./ops_table | diff -u \"$0\" -" ${PROJECT_SOURCE_DIR}/docs/ops.md)
endif()
