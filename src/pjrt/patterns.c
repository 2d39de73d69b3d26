/* Reads a program, and lists its softmaxes and norms. */
#include "pjrt/patterns.h"

#include "bytecode/read.h"
#include "passes/raise/normalizers.h"

typedef struct {
  Module *module;
  Blob *json;
} PatternSearch;

static Status run_search(void *context) {
  PatternSearch *search = context;
  Text json = {&search->module->arena};
  normalizers_write(&json, search->module->main);
  return blob_create_copy(text_string(&json), json.length + 1, &search->json);
}

Status patterns_find_normalizers(const void *bytecode, size_t size, Buffer **json) {
  PatternSearch search = {0};
  TRY(bytecode_read(bytecode, size, &search.module));
  Status status = arena_guard(run_search, &search);
  module_destroy(search.module);
  return status ? status : buffer_from_blob(search.json, json);
}
