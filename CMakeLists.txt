cmake_minimum_required(VERSION 3.20)
project(jax_qnn C)

option(JAX_QNN_INPLACE "Put the binaries into python/jax_qnn/lib, to run from the checkout" OFF)
option(JAX_QNN_TESTS "Build the C tests" OFF)
option(JAX_QNN_WERROR "Treat warnings as errors" OFF)
set(JAX_QNN_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla -Wno-missing-field-initializers)
if(JAX_QNN_WERROR)
  add_compile_options(-Werror)
endif()
if(JAX_QNN_SANITIZE)
  add_compile_options(-g -fsanitize=${JAX_QNN_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${JAX_QNN_SANITIZE})
endif()
if(WIN32)
  if(MSVC)
    message(FATAL_ERROR "On Windows, build with MinGW-w64's gcc and Ninja; see docs/devices.md")
  endif()
  add_compile_definitions(__USE_MINGW_ANSI_STDIO=1 WIN32_LEAN_AND_MEAN NOGDI)
  add_link_options(-static) # the threads library goes in, so the binaries need only what Windows has
  if(CMAKE_C_COMPILER_ID STREQUAL "GNU")
    add_compile_options(-Wa,-muse-unaligned-vector-move) # gcc does not align Windows's stack for AVX
  endif()
endif()
find_package(Threads REQUIRED)

# Everything below the C API. Each binary links only the parts that it calls.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER core_sources EXCLUDE REGEX "/src/pjrt/")
file(GLOB_RECURSE all_sources CONFIGURE_DEPENDS src/*.c src/*.h src/*.def)
add_custom_command(OUTPUT build_id.c DEPENDS ${all_sources} cmake/build_id.cmake VERBATIM
                   COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DOUTPUT=${PROJECT_BINARY_DIR}/build_id.c
                           -P ${PROJECT_SOURCE_DIR}/cmake/build_id.cmake)
add_library(core STATIC ${core_sources} ${PROJECT_BINARY_DIR}/build_id.c)
target_include_directories(core PUBLIC src)
set_source_files_properties(src/ir/dump.c PROPERTIES COMPILE_DEFINITIONS JAX_QNN_VERIFY_PASSES=$<BOOL:${JAX_QNN_TESTS}>)
target_link_libraries(core PUBLIC Threads::Threads ${CMAKE_DL_LIBS} $<$<NOT:$<BOOL:${WIN32}>>:m>)

# Kernels vectorize, yet round exactly as they are written.
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS src/host/elementwise/*.c src/host/gemm.c src/host/walk.c
     src/host/ops/fold.c src/host/ops/convolution.c src/host/ops/window.c src/host/linalg/dft.c src/base/half.c)
set_source_files_properties(${kernel_sources} PROPERTIES COMPILE_OPTIONS
  "-fopenmp-simd;-fno-math-errno;-fno-trapping-math;$<IF:$<C_COMPILER_ID:GNU>,-fvect-cost-model=dynamic,-Wno-pass-failed>")
target_compile_options(core PRIVATE -ffp-contract=off)

# Places a binary inside the Python package.
function(ship target)
  install(TARGETS ${target} LIBRARY DESTINATION jax_qnn/lib RUNTIME DESTINATION jax_qnn/lib)
  if(JAX_QNN_INPLACE)
    set(folder ${PROJECT_SOURCE_DIR}/python/jax_qnn/lib)
    set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder} RUNTIME_OUTPUT_DIRECTORY ${folder})
  endif()
endfunction()

file(GLOB plugin_sources CONFIGURE_DEPENDS src/pjrt/*.c)
add_library(pjrt OBJECT ${plugin_sources})
target_link_libraries(pjrt PUBLIC core)
add_library(jax_qnn_plugin MODULE)
target_link_libraries(jax_qnn_plugin PRIVATE pjrt)
set_target_properties(jax_qnn_plugin PROPERTIES PREFIX "")
if(NOT JAX_QNN_SANITIZE)
  target_link_options(jax_qnn_plugin PRIVATE LINKER:--no-undefined)
endif()
ship(jax_qnn_plugin)

# The plugin looks for the worker in its own folder, and so does each C test.
add_executable(jax-qnn-worker tools/worker.c)
target_link_libraries(jax-qnn-worker PRIVATE core)
ship(jax-qnn-worker)
if(JAX_QNN_TESTS AND JAX_QNN_INPLACE)
  add_custom_command(TARGET jax-qnn-worker POST_BUILD
                     COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:jax-qnn-worker> ${PROJECT_BINARY_DIR})
endif()

if(JAX_QNN_TESTS)
  enable_testing()
  file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/*_test.c)
  foreach(source ${test_sources})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_include_directories(${name} PRIVATE tests)
    target_link_libraries(${name} PRIVATE core)
    if(source MATCHES "/tests/pjrt/")
      target_link_libraries(${name} PRIVATE pjrt)
    endif()
    add_test(NAME ${name} COMMAND ${name})
  endforeach()
  add_executable(run_passes tests/passes/run_passes.c)
  target_link_libraries(run_passes PRIVATE core)
  if(JAX_QNN_INPLACE)
    set_target_properties(run_passes PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/build/tools)
  endif()
endif()

file(GLOB parts CONFIGURE_DEPENDS cmake/parts/*.cmake)
foreach(part ${parts})
  include(${part})
endforeach()

# gcc 12 for Arm crashes on some loops over fmin() and fmax(), and the compiler's own code gains nothing from vectors.
if(CMAKE_C_COMPILER_ID STREQUAL "GNU" AND CMAKE_C_COMPILER_VERSION VERSION_LESS 13 AND CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  file(GLOB_RECURSE compiler_sources src/passes/*.c src/lower/*.c src/compiler/*.c src/export/*.c)
  set_property(SOURCE ${compiler_sources} APPEND PROPERTY COMPILE_OPTIONS -fno-tree-loop-vectorize)
endif()
