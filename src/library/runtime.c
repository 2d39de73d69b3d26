/* Reads a runtime's options, and finds the libraries that they leave unnamed. */
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "library/objects.h"
#include "target/folders.h"

typedef struct {
  Arena arena;
  const JaxQnnOption *given;
  RuntimeOptions options;
  LIST(Setting) settings; /* those that the plugin has too */
  bool names_chip, names_npu;
  const char *blas_library;
} Reading;

static Status read_option(Reading *r, JaxQnnOption option) {
  int choice = 0;
  if (!option.value) return status_error(STATUS_INVALID, "the value of option %s is NULL", option.name);
  if (!strcmp(option.name, "npu")) {
    TRY(read_choice(option, CHOICES("required", "preferred", "off"), &choice));
    r->options.npu = (NpuUse)choice;
    r->names_npu = true;
  } else if (!strcmp(option.name, "verify")) {
    TRY(read_choice(option, CHOICES("first", "off"), &choice));
    r->options.verifies = choice == 0;
  } else if (!strcmp(option.name, "checks")) {
    TRY(read_choice(option, CHOICES("on", "off"), &choice));
    r->options.has_checks = choice == 0;
  } else if (!strcmp(option.name, "blas_library")) {
    r->blas_library = option.value;
  } else if (!strcmp(option.name, "soc") || !strcmp(option.name, "power") || !strcmp(option.name, "library_dir") ||
             !strcmp(option.name, "log")) {
    PUSH(&r->arena, r->settings, (Setting){option.name, option.value});
    r->names_chip |= !strcmp(option.name, "soc");
  } else {
    return status_error(
        STATUS_INVALID,
        "unknown option '%s'; the valid ones are npu, verify, checks, power, soc, library_dir, blas_library, log",
        option.name);
  }
  return OK;
}

/* Where a Python environment that this code was installed into keeps its packages. The library is inside one of them,
 * and jax-qnn-run among the environment's programs. */
static Strings package_folders(Arena *arena, const char *own) {
  Strings folders = {0};
  PUSH(arena, folders, arena_printf(arena, "%s/../..", own));
  PUSH(arena, folders, arena_printf(arena, "%s/../Lib/site-packages", own));
  const char *lib = arena_printf(arena, "%s/../lib", own);
  FolderEntries pythons = folder_list(arena, lib);
  FOR_EACH (python, pythons) {
    if (!strncmp(python.name, "python", strlen("python")))
      PUSH(arena, folders, arena_printf(arena, "%s/%s/site-packages", lib, python.name));
  }
  return folders;
}

static Status find_qnn(Arena *arena, const char *own, Strings packages) {
  Strings roots = {0};
  PUSH(arena, roots, own);
  FOR_EACH (folder, packages) PUSH(arena, roots, arena_printf(arena, "%s/onnxruntime_qnn", folder));
  FOR_EACH (root, roots) {
    const char *folder = sdk_library_folder(arena, root);
    if (folder && path_exists(arena_printf(arena, "%s/" OS_LIBRARY_NAME("QnnHtp"), folder)))
      return options_set_fallback_library_dir(folder);
  }
  return OK;
}

static Status find_blas(Arena *arena, Strings packages) {
  FOR_EACH (folder, packages) {
    const char *path = arena_printf(arena, "%s/scipy_openblas32/lib/libscipy_openblas" OS_LIBRARY_SUFFIX, folder);
    if (path_exists(path)) return host_set_blas_library(path);
  }
  return OK;
}

static Status read_options(void *context) {
  Reading *r = context;
  Arena *arena = &r->arena;
  for (const JaxQnnOption *option = r->given; option && option->name; option++) TRY(read_option(r, *option));
  Options shared;
  TRY(options_read(r->settings.at, r->settings.count, &shared));
  options_destroy(&shared);
  r->options.power = shared.power;
  r->options.prefers_host = shared.placement == PLACEMENT_HOST && !r->names_npu;
  if (r->names_chip || os_variable(arena, "JAX_QNN_SOC")) r->options.simulated = shared.chip;
  if (r->blas_library) TRY(host_set_blas_library(r->blas_library));
  const char *own = path_of_own_folder(arena);
  if (!own) return OK;
  Strings packages = package_folders(arena, own);
  if (!options_library_dir()) TRY(find_qnn(arena, own, packages));
  return host_has_blas_library() ? OK : find_blas(arena, packages);
}

JaxQnnStatus jax_qnn_runtime_create(const JaxQnnOption *options, JaxQnnRuntime **runtime) {
  REQUIRE_POINTER(runtime);
  *runtime = NULL;
  Reading reading = {.given = options, .options = {.verifies = true, .has_checks = true}};
  Status status = arena_guard(read_options, &reading);
  arena_clear(&reading.arena);
  if (status) return to_public(status);
  *runtime = malloc(sizeof **runtime);
  if (!*runtime) return to_public(status_out_of_memory());
  (*runtime)->options = reading.options;
  return NULL;
}

void jax_qnn_runtime_destroy(JaxQnnRuntime *runtime) {
  free(runtime);
}
