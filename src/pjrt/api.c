/* The plugin's one exported function, and its function table. */
#include <stdlib.h>

#include "bytecode/read.h"
#include "pjrt/abi.h"
#include "pjrt/extension.h"
#include "qnn/probe.h"

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif

#define PROVIDED(name)
#define MISSING(name)                                                                                  \
  static PjrtError *pjrt_##name(void *args) {                                                          \
    (void)args;                                                                                        \
    return error_from_status(status_error(STATUS_UNIMPLEMENTED, "the qnn plugin has no PJRT " #name)); \
  }
#include "pjrt/entries.def"

void answer_with_lasting_bytes(BytesQuery *query, Chars bytes) {
  query->answer = bytes;
  query->owner = NULL;
  query->destroy = free;
}

ENTRY(plugin_initialize, Header, 16) {
  return OK;
}

typedef struct {
  Header header;
  Span attributes;
} PluginAttributesArgs;

ENTRY(plugin_attributes, PluginAttributesArgs, 32) {
  static const NamedValue ATTRIBUTES[] = {
      NAMED_VALUE("stablehlo_current_version", VALUE_INTS, .ints = STABLEHLO_NEWEST_VERSION, 3),
      NAMED_VALUE("stablehlo_minimum_version", VALUE_INTS, .ints = STABLEHLO_OLDEST_VERSION, 3),
  };
  args->attributes = (Span){ATTRIBUTES, COUNT_OF(ATTRIBUTES)};
  return OK;
}

typedef struct {
  Header header;
  struct {
    Header header;
    int major, minor;
  } version;
  Entry entries[138];
} Api;
static_assert(offsetof(Api, entries) == 40, "PJRT_Api");

EXPORTED const Api *GetPjrtApi(void);

const Api *GetPjrtApi(void) {
  static const Api API = {{sizeof API, &JAX_QNN_EXTENSION.base},
                          {{sizeof API.version}, PJRT_MAJOR_VERSION, PJRT_MINOR_VERSION},
                          {
#define PROVIDED(name) pjrt_##name,
#define MISSING(name) pjrt_##name,
#include "pjrt/entries.def"
                          }};
  chip_set_prober(qnn_probe_chip);
  return &API;
}
