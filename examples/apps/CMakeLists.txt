# Three apps on libjaxqnn. Each one's Python file of the same name exports its bundle, and writes an input for it.
#
#   cmake -S examples/apps -B build/apps -DJaxQnn_DIR=$(python -c 'import jax_qnn; print(jax_qnn.get_cmake_dir())')
#   cmake --build build/apps
#   python -m examples.apps.classify build/apps
#   build/apps/classify build/apps/classify.bundle build/apps/classify.input
cmake_minimum_required(VERSION 3.20)
project(jax_qnn_apps C)

find_package(JaxQnn REQUIRED)
foreach(app classify detect transcribe)
  add_executable(${app} ${app}.c)
  target_link_libraries(${app} PRIVATE JaxQnn::jaxqnn)
endforeach()
