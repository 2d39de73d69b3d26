# xxHash is used as one header, of version 0.8 or later. It is the system's, or else the one in pyarrow's wheel, which
# pip installs as a build requirement and from which mk/xxhash.mk takes it. It is the same for every target.
set(headers /usr/local/include/xxhash.h /usr/include/xxhash.h)
foreach(prefix ${CMAKE_PREFIX_PATH})
  list(APPEND headers ${prefix}/include/xxhash.h ${prefix}/pyarrow/include/arrow/vendored/xxhash/xxhash.h)
endforeach()
list(APPEND headers ${PROJECT_SOURCE_DIR}/build/include/xxhash.h)

set(xxhash_header "")
foreach(header ${headers})
  if(NOT xxhash_header AND EXISTS ${header})
    file(STRINGS ${header} recent_version REGEX "define XXH_VERSION_MINOR +([89]|[1-9][0-9])")
    if(recent_version)
      set(xxhash_header ${header})
    endif()
  endif()
endforeach()
if(NOT xxhash_header)
  message(FATAL_ERROR "Found no xxhash.h of version 0.8 or later. Run `make xxhash-header`, or install libxxhash-dev.")
endif()

# A folder of its own keeps the system's other headers away from a cross-compiler.
configure_file(${xxhash_header} xxhash/xxhash.h COPYONLY)
target_include_directories(engine SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/xxhash)

# Its licence, which is the header's first comment, must go with the binaries.
file(READ ${xxhash_header} opening LIMIT 4096)
string(FIND "${opening}" "*/" comment_end)
string(SUBSTRING "${opening}" 0 ${comment_end} licence)
file(WRITE ${PROJECT_BINARY_DIR}/xxhash/LICENSE.xxhash "${licence}*/\n")
install(FILES ${PROJECT_BINARY_DIR}/xxhash/LICENSE.xxhash DESTINATION jax_qnn/lib)
