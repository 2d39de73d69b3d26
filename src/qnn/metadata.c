#include "qnn/metadata.h"

#include <string.h>

#include "base/dynamic.h"
#include "base/os.h"
#include "qnn/abi_system.h"

enum { MEGABYTE = 1 << 20 };

static const AbiSystemFunctions *system_api; /* guarded by qnn_enter() */

typedef struct {
  const char *folder;
  Arena arena;
} Loading;

static Status load_system(void *context) {
  Loading *loading = context;
  const char *path = arena_printf(&loading->arena, "%s/" OS_LIBRARY_NAME("QnnSystem"), loading->folder);
  DynamicLibrary *module = NULL;
  TRY(dynamic_open(path, &module));
  AbiGetSystemProviders get_providers = (AbiGetSystemProviders)dynamic_find(module, ABI_SYSTEM_ENTRY_POINT);
  if (!get_providers) return status_error(STATUS_UNAVAILABLE, "%s has no " ABI_SYSTEM_ENTRY_POINT, path);
  const AbiSystemProvider **providers = NULL;
  uint32_t count = 0;
  TRY(qnn_check(get_providers(&providers, &count), "list QnnSystem's interfaces"));
  for (uint32_t i = 0; i < count; i++) {
    if (providers[i]->version.major != ABI_SYSTEM_MAJOR_VERSION) continue;
    system_api = &providers[i]->functions;
    return OK;
  }
  return status_error(STATUS_UNAVAILABLE, "%s lacks version %d of its interface", path, ABI_SYSTEM_MAJOR_VERSION);
}

static Status take_facts(const AbiBinaryInfo *info, const char *graph_name, QnnMetadata *metadata) {
  bool is_known = info->version == ABI_INFO_VERSION && info->htp && info->htp->version == ABI_HTP_INFO_VERSION;
  for (uint32_t i = 0; is_known && i < info->graph_count; i++) {
    const AbiGraphInfo *graph = &info->graphs[i];
    is_known = graph->version == ABI_INFO_VERSION && graph->htp && graph->htp->version == ABI_HTP_INFO_VERSION;
    if (!is_known || strcmp(graph->name, graph_name) != 0) continue;
    uint32_t vtcm = graph->htp->vtcm;
    metadata->soc = (int)info->soc;
    metadata->arch = (int)info->htp->arch;
    metadata->vtcm_mb = MAX(metadata->vtcm_mb, (int)(vtcm >= MEGABYTE ? vtcm / MEGABYTE : vtcm));
    metadata->hvx_threads = MAX(metadata->hvx_threads, (int)graph->htp->hvx_threads);
    metadata->spill_bytes = MAX(metadata->spill_bytes, graph->htp->spill_bytes);
    return OK;
  }
  if (is_known) return status_error(STATUS_NOT_FOUND, "the binary has no graph %s", graph_name);
  return status_error(STATUS_UNAVAILABLE, "QnnSystem describes the binary in a layout that jax_qnn does not know");
}

Status qnn_read_metadata(const QnnLibrary *library, const QnnContext *context, QnnMetadata *metadata) {
  if (!system_api) {
    Loading loading = {library->folder};
    Status status = arena_guard(load_system, &loading);
    arena_clear(&loading.arena);
    TRY(status);
  }
  AbiHandle reader = NULL;
  TRY(qnn_check(system_api->create(&reader), "start QnnSystem"));
  const AbiBinaryInfo *info = NULL;
  Status status = qnn_check(system_api->describe(reader, context->bytes, context->size, &info), "describe the binary");
  *metadata = (QnnMetadata){0};
  for (int i = 0; i < context->count && !status; i++) status = take_facts(info, context->entries[i].name, metadata);
  system_api->destroy(reader);
  return status;
}
