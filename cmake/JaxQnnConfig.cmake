# find_package(JaxQnn) gives the target JaxQnn::jaxqnn. jax_qnn.get_cmake_dir() names this folder, for -DJaxQnn_DIR.
if(NOT TARGET JaxQnn::jaxqnn)
  get_filename_component(_jax_qnn_folder "${CMAKE_CURRENT_LIST_DIR}/../.." ABSOLUTE)
  add_library(JaxQnn::jaxqnn SHARED IMPORTED)
  set_target_properties(JaxQnn::jaxqnn PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${_jax_qnn_folder}/include")
  if(WIN32)
    set_target_properties(JaxQnn::jaxqnn PROPERTIES IMPORTED_LOCATION "${_jax_qnn_folder}/libjaxqnn.dll"
                                                    IMPORTED_IMPLIB "${_jax_qnn_folder}/libjaxqnn.dll.a")
  else()
    set_target_properties(JaxQnn::jaxqnn PROPERTIES IMPORTED_LOCATION "${_jax_qnn_folder}/libjaxqnn.so"
                                                    IMPORTED_SONAME libjaxqnn.so)
  endif()
  unset(_jax_qnn_folder)
endif()
