# jax-qnn-run. A wheel puts it on the PATH.
file(GLOB run_sources CONFIGURE_DEPENDS tools/run/*.c)
add_executable(jax-qnn-run ${run_sources})
target_link_libraries(jax-qnn-run PRIVATE engine $<$<BOOL:${WIN32}>:shell32>)
if(SKBUILD_SCRIPTS_DIR)
  install(TARGETS jax-qnn-run RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  ship(jax-qnn-run)
endif()
