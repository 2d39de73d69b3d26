/* Whatever the bytes, the reader gives a verified module or a clear error. */
#include "bytecode/read.h"
#include "fuzzer.h"
#include "ir/print.h"

static void destroy_module(void *module) {
  module_destroy(module);
}

Status parse(Arena *arena, const uint8_t *bytes, size_t size) {
  Module *module = NULL;
  TRY(bytecode_read(bytes, size, &module));
  arena_defer(arena, destroy_module, module);
  print_region(&(Text){arena}, module->main);
  return OK;
}
