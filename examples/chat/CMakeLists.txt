# The C program that chats with a bundle. It needs PCRE2: on Debian, the package libpcre2-dev.
#
#   cmake -S examples/chat -B build/chat -DJaxQnn_DIR=$(python -c 'import jax_qnn; print(jax_qnn.get_cmake_dir())')
#   cmake --build build/chat
cmake_minimum_required(VERSION 3.20)
project(jax_qnn_chat C)

find_package(JaxQnn REQUIRED)
find_path(PCRE2_INCLUDE_DIR pcre2.h REQUIRED)
find_library(PCRE2_LIBRARY pcre2-8 REQUIRED)

add_executable(chat chat.c tables.c tokenizer.c)
target_include_directories(chat PRIVATE ${PCRE2_INCLUDE_DIR})
target_link_libraries(chat PRIVATE JaxQnn::jaxqnn ${PCRE2_LIBRARY})
