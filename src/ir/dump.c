#include "ir/dump.h"

#include <errno.h>
#include <string.h>

#include "base/files.h"
#include "base/log.h"
#include "ir/print.h"
#include "ir/verify.h"

#ifndef JAX_QNN_VERIFY_PASSES
#define JAX_QNN_VERIFY_PASSES 0
#endif

/* A function's name is the user's text, and must not lead out of the folder. */
static const char *as_file_name(Arena *arena, const char *name) {
  static const char SAFE[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
  char *safe = arena_printf(arena, "%.100s", name && *name ? name : "function");
  for (char *c = safe; *c; c++) {
    if (!strchr(SAFE, *c)) *c = '_';
  }
  return safe;
}

Dump *dump_create(Arena *arena, const char *parent, const char *function) {
  if (!parent) return NULL;
  const char *name = as_file_name(arena, function);
  Dump *dump = NEW(arena, Dump);
  dump->part = "";
  for (int number = 0; !dump->folder || path_exists(dump->folder); number++)
    dump->folder = arena_printf(arena, "%s/%s-%d", parent, name, number);
  return dump;
}

Status dump_text(Arena *arena, Dump *dump, const char *pass, const char *extension, const char *text) {
  const char *path = arena_printf(arena, "%s/%02d-%s%s.%s", dump->folder, dump->count++, dump->part, pass, extension);
  file_make_folders(path);
  FILE *file = file_create(path);
  if (file) {
    bool is_written = fputs(text, file) >= 0;
    if (fclose(file) == 0 && is_written) return OK;
  }
  /* NOLINTNEXTLINE(concurrency-mt-unsafe): the texts of known errors are constant */
  return status_error(STATUS_INVALID, "the option dump cannot write %s: %s", path, strerror(errno));
}

Status after_pass(Arena *arena, Dump *dump, const char *pass, const Region *region) {
  if (dump || log_is_on(LOG_DEBUG)) {
    Text text = {arena_child(arena)};
    print_region(&text, region);
    log_printf(LOG_DEBUG, "after %s:\n%s", pass, text_string(&text));
    if (dump) TRY(dump_text(text.arena, dump, pass, "ir", text_string(&text)));
    arena_clear(text.arena);
  }
  if (!dump && !JAX_QNN_VERIFY_PASSES) return OK;
  return status_context(region_verify(region), "the pass %s made wrong IR", pass);
}
