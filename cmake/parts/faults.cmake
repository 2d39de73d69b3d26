# These tests stand between our code and these functions, to make them fail.
if(TARGET faults_test)
  target_link_options(faults_test PRIVATE
    LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=strdup,--wrap=pthread_create,--wrap=posix_spawn)
endif()
if(TARGET public_api_test)
  target_link_options(public_api_test PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=strdup,--wrap=free)
  target_compile_definitions(public_api_test PRIVATE SAMPLE_BUNDLE="${PROJECT_SOURCE_DIR}/tests/library/format_1.bundle")
endif()

# wrong_pass_test spoils what this pass returns.
if(TARGET wrong_pass_test)
  target_link_options(wrong_pass_test PRIVATE LINKER:--wrap=sink_slices)
endif()
