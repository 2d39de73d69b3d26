/* A libFuzzer target: whatever the bytes, the reader gives a verified module or a clear error. With clang:
 *
 *   CC=clang cmake -B build/fuzz -DJAX_QNN_SANITIZE=address,undefined,fuzzer-no-link
 *   cmake --build build/fuzz --target read_fuzzer
 *   mkdir build/fuzz/corpus && cp tests/bytecode/sample.mlirbc build/fuzz/corpus
 *   build/fuzz/read_fuzzer -max_total_time=300 build/fuzz/corpus */
#include "bytecode/read.h"
#include "ir/print.h"

static Status print_module(void *context) {
  Module *module = context;
  print_region(&(Text){&module->arena}, module->main);
  return OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  Module *module = NULL;
  Status status = bytecode_read(bytes, size, &module);
  if (!status) status = arena_guard(print_module, module);
  if (status && status_code(status) == STATUS_INTERNAL) __builtin_trap();
  status_destroy(status);
  module_destroy(module);
  return 0;
}
