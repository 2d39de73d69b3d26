# faults_test stands between our code and these functions, to make them fail.
if(TARGET faults_test)
  target_link_options(faults_test PRIVATE
    LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=strdup,--wrap=pthread_create,--wrap=posix_spawn)
endif()
