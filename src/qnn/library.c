#include "qnn/library.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dynamic.h"
#include "base/files.h"
#include "base/log.h"
#include "base/os.h"
#include "qnn/quiet.h"
#include "target/folders.h"

enum { LONGEST_LINE = 512, LONGEST_ERRORS = 1536 };

static const char *const FILE_NAMES[] = {[BACKEND_HTP] = OS_LIBRARY_NAME("QnnHtp"),
                                         [BACKEND_GPU] = OS_LIBRARY_NAME("QnnGpu"),
                                         [BACKEND_CPU] = OS_LIBRARY_NAME("QnnCpu"),
                                         [BACKEND_IR] = OS_LIBRARY_NAME("QnnIr")};

static const char HOW_TO_FIX[] =
    "Install Qualcomm's libraries with `pip install onnxruntime-qnn`, or set QNN_SDK_ROOT to a QAIRT SDK, or "
    "JAX_QNN_LIBRARY_DIR to the folder that holds them. With JAX_QNN_PLACEMENT=host, none is needed.";

typedef struct Device {
  struct Device *next;
  int soc;
  AbiHandle handle;
} Device;

static pthread_mutex_t call_lock = PTHREAD_MUTEX_INITIALIZER;
static QnnLibrary libraries[COUNT_OF(FILE_NAMES)];
static atomic_bool is_open[COUNT_OF(FILE_NAMES)];
static Device *htp_devices;

/* QNN's own threads log too, so the errors have a lock to themselves. */
static pthread_mutex_t errors_lock = PTHREAD_MUTEX_INITIALIZER;
static char errors[LONGEST_ERRORS];
static QnnListener listener; /* under the same lock */

/* QAIRT 2.51 logs "unexpected GraphHtpSettings option 66" as an error for every graph. */
static bool is_harmless(const char *line) {
  return strstr(line, "unexpected GraphHtpSettings option") != NULL;
}

static void on_log(const char *format, uint32_t level, uint64_t time, va_list args) {
  (void)time;
  char line[LONGEST_LINE];
  int length = vsnprintf(line, sizeof line, format, args);
  length = MIN(length, LONGEST_LINE - 1);
  while (length > 0 && (line[length - 1] == '\n' || line[length - 1] == ' ')) line[--length] = '\0';
  if (length <= 0) return;
  log_printf(LOG_DEBUG, "QNN: %s", line);
  pthread_mutex_lock(&errors_lock);
  if (listener.hear) listener.hear(listener.context, line);
  pthread_mutex_unlock(&errors_lock);
  if (level != ABI_LOG_ERROR || is_harmless(line)) return;
  const char *text = line + strspn(line, " ");
  if (!strncmp(text, "<E> ", strlen("<E> "))) text += strlen("<E> ");
  pthread_mutex_lock(&errors_lock);
  size_t used = strlen(errors);
  if (!strstr(errors, text)) (void)snprintf(errors + used, sizeof errors - used, "\n  %s", text);
  pthread_mutex_unlock(&errors_lock);
}

void qnn_listen(const QnnLibrary *library, QnnListener next) {
  library->api->log_set_level(library->log, next.hear || log_is_on(LOG_DEBUG) ? ABI_LOG_INFO : ABI_LOG_ERROR);
  pthread_mutex_lock(&errors_lock);
  listener = next;
  pthread_mutex_unlock(&errors_lock);
}

void qnn_enter(void) {
  pthread_mutex_lock(&call_lock);
  status_destroy(qnn_check(0, "start"));
}

void qnn_leave(void) {
  pthread_mutex_unlock(&call_lock);
}

Status qnn_check(AbiResult result, const char *action) {
  pthread_mutex_lock(&errors_lock);
  Status status = OK;
  if (result) {
    status = status_error(STATUS_INTERNAL, "QNN could not %s (error %d)%s%s", action, (int)(result & ABI_CODE_MASK),
                          *errors ? ":" : "", errors);
  }
  *errors = '\0';
  pthread_mutex_unlock(&errors_lock);
  return status;
}

typedef struct {
  const char *root, *file;
  char *folder; /* the result, which the caller frees */
  Arena arena;
} Search;

static Status find_folder(void *context) {
  Search *search = context;
  if (!search->root) return status_error(STATUS_NOT_FOUND, "neither an SDK nor the onnxruntime-qnn package was found");
  const char *const folders[] = {search->root, sdk_library_folder(&search->arena, search->root)};
  for (int i = 0; i < COUNT_OF(folders) && folders[i]; i++) {
    if (!path_exists(arena_printf(&search->arena, "%s/%s", folders[i], search->file))) continue;
    search->folder = strdup(path_absolute(&search->arena, folders[i]));
    return search->folder ? OK : status_out_of_memory();
  }
  return status_error(STATUS_NOT_FOUND, "tried %s/%s, and the folders that an SDK there has for this machine",
                      search->root, search->file);
}

static Status find_functions(DynamicLibrary *module, const AbiFunctions **api) {
  AbiGetProviders get_providers = (AbiGetProviders)dynamic_find(module, ABI_ENTRY_POINT);
  if (!get_providers) return status_error(STATUS_INVALID, "it has no " ABI_ENTRY_POINT);
  const AbiProvider **providers = NULL;
  uint32_t count = 0;
  TRY(qnn_check(get_providers(&providers, &count), "list its interfaces"));
  for (uint32_t i = 0; i < count; i++) {
    if (providers[i]->core_version.major != ABI_MAJOR_VERSION) continue;
    *api = &providers[i]->functions;
    return OK;
  }
  return status_error(STATUS_UNIMPLEMENTED, "it does not offer version %d of QNN's interface", ABI_MAJOR_VERSION);
}

static Status start_backend(QnnLibrary *library) {
  const AbiFunctions *api = library->api;
  TRY(qnn_check(api->backend_get_build_id(&library->version), "tell its version"));
  uint32_t level = log_is_on(LOG_DEBUG) ? ABI_LOG_INFO : ABI_LOG_ERROR;
  TRY(qnn_check(api->log_create(on_log, level, &library->log), "start its log"));
  Status status = qnn_check(api->backend_create(library->log, NULL, &library->backend), "start on this machine");
  if (status) api->log_free(library->log);
  return status;
}

/* A library is never unloaded, even after a failure: it may have started threads or registered exit handlers. */
static Status load(const char *root, QnnLibrary *library) {
  const char *file = FILE_NAMES[library->kind];
  Search search = {root, file};
  Status missing = arena_guard(find_folder, &search);
  arena_clear(&search.arena);
  TRY(missing);
  library->folder = search.folder;
  char path[PATH_MAX];
  (void)snprintf(path, sizeof path, "%s/%s", library->folder, file);
  DynamicLibrary *module = NULL;
  TRY(dynamic_open(path, &module));
  Status status = find_functions(module, &library->api);
  return status_context(status ? status : start_backend(library), "%s", path);
}

static Status open_once(const char *root, Backend backend) {
  if (is_open[backend]) return OK;
  QnnLibrary library = {.kind = backend};
  quiet_begin();
  Status cause = load(root, &library);
  quiet_end();
  if (cause) {
    Status status = status_error(STATUS_UNAVAILABLE, "no usable %s: %s.\n%s", FILE_NAMES[backend],
                                 status_message(cause), HOW_TO_FIX);
    status_destroy(cause);
    free(library.folder);
    return status;
  }
  log_printf(LOG_INFO, "loaded %s %s from %s", FILE_NAMES[backend], library.version, library.folder);
  libraries[backend] = library;
  is_open[backend] = true;
  return OK;
}

Status qnn_library_open(const char *root, Backend backend, const QnnLibrary **library) {
  *library = &libraries[backend];
  if (is_open[backend]) return OK;
  qnn_enter();
  Status status = open_once(root, backend);
  qnn_leave();
  return status;
}

Status qnn_library_device(const QnnLibrary *library, const Chip *chip, AbiHandle *device) {
  *device = NULL;
  if (library->kind != BACKEND_HTP) return OK;
  Device *known = htp_devices;
  while (known && known->soc != chip->id) known = known->next;
  if (!known) {
    known = malloc(sizeof *known);
    if (!known) return status_out_of_memory();
    *known = (Device){htp_devices, chip->id};
    AbiHtpDeviceSetting setting = {.soc = (uint32_t)chip->id, .soc_again = (uint32_t)chip->id};
    const AbiConfig *config[] = {&(AbiConfig){.setting = &setting}, NULL};
    Status status = qnn_check(library->api->device_create(library->log, config, &known->handle), "create the device");
    if (status) {
      free(known);
      return status_context(status, "soc %s with QAIRT %s", chip->name, library->version);
    }
    htp_devices = known;
  }
  *device = known->handle;
  return OK;
}
