#include "qnn/library.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dynamic.h"
#include "base/files.h"
#include "base/log.h"
#include "base/os.h"
#include "qnn/abi_device.h"
#include "qnn/discovery.h"
#include "qnn/quiet.h"
#include "qnn/shared.h"
#include "target/folders.h"

enum { LONGEST_LINE = 512, LONGEST_ERRORS = 1536 };

static const char *const FILE_NAMES[] = {[BACKEND_HTP] = OS_LIBRARY_NAME("QnnHtp"),
                                         [BACKEND_GPU] = OS_LIBRARY_NAME("QnnGpu"),
                                         [BACKEND_CPU] = OS_LIBRARY_NAME("QnnCpu"),
                                         [BACKEND_IR] = OS_LIBRARY_NAME("QnnIr")};

static const char HOW_TO_INSTALL[] =
    "Install Qualcomm's libraries with `pip install onnxruntime-qnn`, or set QNN_SDK_ROOT to a QAIRT SDK, or "
    "JAX_QNN_LIBRARY_DIR to the folder that holds them.";

static const char HOW_TO_INSTALL_CPU[] =
    "backend=cpu needs QnnCpu, which is in the QAIRT SDK and in onnxruntime-qnn up to 2.3.0, but in no later wheel. "
    "Set QNN_SDK_ROOT to an SDK, or JAX_QNN_LIBRARY_DIR to a folder that holds it.";

static const char WHAT_THE_NPU_NEEDS[] =
    "The library loaded, but the NPU did not open. It needs the NPU's driver, the skel of the same release, and a "
    "session that no other program holds. On Linux it also needs libcdsprpc.so, access to /dev/fastrpc-cdsp, and the "
    "DSP's own libc++.so.1, which comes with the board's DSP firmware.";

static const char *const WHAT_IT_NEEDS[COUNT_OF(FILE_NAMES)] = {
    [BACKEND_HTP] =
        "On Arm, Qualcomm's library has no simulator: it needs a Snapdragon with a Hexagon NPU (v68 or "
        "later), the NPU's driver, and on Linux libcdsprpc.so and access to /dev/fastrpc-cdsp.",
    [BACKEND_GPU] =
        "backend=gpu needs a Snapdragon's Adreno GPU and its OpenCL driver, and has no simulator. Use "
        "backend=htp on this machine."};

typedef struct OpenDevice {
  struct OpenDevice *next;
  int soc;
  AbiHandle handle;
} OpenDevice;

static pthread_mutex_t call_lock = PTHREAD_MUTEX_INITIALIZER;
static QnnLibrary libraries[COUNT_OF(FILE_NAMES)];
static atomic_bool is_open[COUNT_OF(FILE_NAMES)];
static OpenDevice *htp_devices;
static int latest_soc; /* of the device that was created last */
static bool is_closed;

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

static void set_listener(QnnListener next) {
  pthread_mutex_lock(&errors_lock);
  listener = next;
  pthread_mutex_unlock(&errors_lock);
}

void qnn_listen(const QnnLibrary *library, QnnListener next) {
  library->api->log_set_level(library->log, next.hear || log_is_on(LOG_DEBUG) ? ABI_LOG_INFO : ABI_LOG_ERROR);
  set_listener(next);
}

void qnn_enter(void) {
  pthread_mutex_lock(&call_lock);
  pthread_mutex_lock(&errors_lock);
  *errors = '\0';
  pthread_mutex_unlock(&errors_lock);
}

bool qnn_try_enter(void) {
  return pthread_mutex_trylock(&call_lock) == 0;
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

bool qnn_is_restart(AbiResult result) {
  AbiResult code = result & ABI_CODE_MASK;
  return code == ABI_ERROR_RESTARTED || code == ABI_ERROR_RESTART_FAILED;
}

bool qnn_is_out_of_memory(AbiResult result) {
  AbiResult code = result & ABI_CODE_MASK;
  return code == ABI_ERROR_MEMORY || code == ABI_ERROR_RESOURCES || code == ABI_ERROR_MAPPING;
}

typedef struct {
  const char *root;
  QnnLibrary library;
  const char *advice; /* for a failure at the present step */
  Arena arena;
} Opening;

static Status find_folder(Arena *arena, const char *root, const char *file, char **folder) {
  if (!root) return status_error(STATUS_NOT_FOUND, "neither an SDK nor the onnxruntime-qnn package was found");
  const char *const folders[] = {root, sdk_library_folder(arena, root)};
  for (int i = 0; i < COUNT_OF(folders) && folders[i]; i++) {
    const char *absolute = path_absolute(arena, folders[i]);
    if (!absolute || !path_exists(arena_printf(arena, "%s/%s", absolute, file))) continue;
    *folder = strdup(absolute);
    return *folder ? OK : status_out_of_memory();
  }
  return status_error(STATUS_NOT_FOUND, "tried %s/%s, and the folders that an SDK there has for this machine", root,
                      file);
}

static Status find_functions(DynamicLibrary *module, const AbiFunctions **api) {
  AbiGetProviders get_providers = (AbiGetProviders)dynamic_find(module, ABI_ENTRY_POINT);
  if (!get_providers) return status_error(STATUS_INVALID, "it has no " ABI_ENTRY_POINT);
  const AbiProvider **providers = NULL;
  uint32_t count = 0;
  TRY(qnn_check(get_providers(&providers, &count), "list its interfaces"));
  AbiVersion offered = {0};
  for (uint32_t i = 0; i < count; i++) {
    offered = providers[i]->core_version;
    if (offered.major != ABI_MAJOR_VERSION) continue;
    *api = &providers[i]->functions;
    return OK;
  }
  return status_error(STATUS_UNIMPLEMENTED, "it offers version %u.%u of QNN's interface, and jax_qnn needs %d.x",
                      offered.major, offered.minor, ABI_MAJOR_VERSION);
}

static Status start_backend(Opening *opening, DynamicLibrary *module) {
  QnnLibrary *library = &opening->library;
  TRY(find_functions(module, &library->api));
  const AbiFunctions *api = library->api;
  TRY(qnn_check(api->backend_get_build_id(&library->version), "tell its version"));
  TRY(qnn_check_release(library->version));
  if (library->kind == BACKEND_GPU || (library->kind == BACKEND_HTP && os_is_on_arm())) {
    opening->advice = WHAT_IT_NEEDS[library->kind];
  }
  uint32_t level = library->kind == BACKEND_HTP ? ABI_LOG_WARNING : ABI_LOG_ERROR; /* for hear_user_driver() */
  if (log_is_on(LOG_DEBUG)) level = ABI_LOG_INFO;
  TRY(qnn_check(api->log_create(on_log, level, &library->log), "start its log"));
  Status status = qnn_check(api->backend_create(library->log, NULL, &library->backend), "start on this machine");
  if (status) api->log_free(library->log);
  return status;
}

static void hear_user_driver(void *library, const char *line) {
  if (strstr(line, "Switched to user driver path")) ((QnnLibrary *)library)->uses_user_driver = true;
}

/* A driver that is missing, or not ours to use, shows only now. Then JAX's default device must stay the CPU. */
static Status open_npu(Opening *opening) {
  QnnLibrary *library = &opening->library;
  opening->advice = WHAT_THE_NPU_NEEDS;
  TRY(qnn_detect_chip(library, &library->chip));
  if (!library->chip) return OK;
  TRY(qnn_library_device(library, library->chip, &(AbiHandle){0}));
  const char *offline = offline_compiler_folder(&opening->arena, library->folder);
  library->offline_folder = offline ? strdup(offline) : NULL;
  return offline && !library->offline_folder ? status_out_of_memory() : OK;
}

/* A library is never unloaded, even after a failure: it may have started threads or registered exit handlers. */
static Status load(void *context) {
  Opening *opening = context;
  QnnLibrary *library = &opening->library;
  const char *file = FILE_NAMES[library->kind];
  TRY(find_folder(&opening->arena, opening->root, file, &library->folder));
  if (library->kind == BACKEND_HTP) {
    qnn_offer_skels(&opening->arena, library->folder);
    qnn_offer_stubs(&opening->arena, library->folder);
  }
  const char *path = arena_printf(&opening->arena, "%s/%s", library->folder, file);
  DynamicLibrary *module = NULL;
  const char *target = path_absolute(&opening->arena, path); /* of a link, as it finds what it needs beside itself */
  TRY(dynamic_open(target ? target : path, &module));
  TRY(status_context(start_backend(opening, module), "%s", path));
  return library->kind == BACKEND_HTP ? status_context(open_npu(opening), "%s", path) : OK;
}

static Status open_once(const char *root, Backend backend) {
  if (is_open[backend]) return OK;
  if (is_closed) return status_error(STATUS_CANCELLED, "the process is exiting");
  Opening opening = {root, {.kind = backend}, backend == BACKEND_CPU ? HOW_TO_INSTALL_CPU : HOW_TO_INSTALL};
  quiet_begin();
  set_listener((QnnListener){hear_user_driver, &opening.library});
  Status cause = arena_guard(load, &opening);
  set_listener((QnnListener){0});
  quiet_end();
  arena_clear(&opening.arena);
  if (cause) {
    Status status =
        status_error(STATUS_UNAVAILABLE, "no usable %s: %s.\n%s With JAX_QNN_PLACEMENT=host, no library is needed.",
                     FILE_NAMES[backend], status_message(cause), opening.advice);
    status_destroy(cause);
    free(opening.library.folder);
    return status;
  }
  const QnnLibrary *library = memcpy(&libraries[backend], &opening.library, sizeof *library);
  if (backend == BACKEND_HTP) qnn_listen(library, (QnnListener){0}); /* from now on, only errors */
  log_printf(LOG_INFO, "loaded %s %s from %s", FILE_NAMES[backend], library->version, library->folder);
  if (library->uses_user_driver) {
    log_warn(
        "the NPU did not load the skel of QAIRT %s from %s, so QNN switched to the copy of itself in the NPU's driver. "
        "That may be older, and refuse some ops, which then run on the host. Update the NPU's driver.",
        library->version, library->folder);
  }
  if (library->chip) shared_start(library);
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

const QnnLibrary *qnn_library_if_open(Backend backend) {
  return is_open[backend] ? &libraries[backend] : NULL;
}

static Status create_device(const QnnLibrary *library, const Chip *chip, AbiHandle *device) {
  AbiHtpDeviceSetting setting = {.soc = (uint32_t)chip->id, .soc_again = (uint32_t)chip->id};
  const AbiConfig *config[] = {&(AbiConfig){.setting = &setting}, NULL};
  bool is_present = library->chip && library->chip->id == chip->id; /* and needs no telling what it is */
  Status status =
      qnn_check(library->api->device_create(library->log, is_present ? NULL : config, device), "create the device");
  latest_soc = status ? 0 : chip->id;
  return status_context(status, "soc %s with QAIRT %s", chip->name, library->version);
}

Status qnn_library_device(const QnnLibrary *library, const Chip *chip, AbiHandle *device) {
  *device = NULL;
  if (library->kind != BACKEND_HTP) return OK;
  OpenDevice *known = htp_devices;
  while (known && known->soc != chip->id) known = known->next;
  if (!known) {
    known = malloc(sizeof *known);
    if (!known) return status_out_of_memory();
    *known = (OpenDevice){htp_devices, chip->id};
    Status status = create_device(library, chip, &known->handle);
    if (status) {
      free(known);
      return status;
    }
    htp_devices = known;
  }
  *device = known->handle;
  return OK;
}

Status qnn_library_validate_for(const QnnLibrary *library, const Chip *chip) {
  if (library->kind != BACKEND_HTP || latest_soc == chip->id) return OK;
  AbiHandle device = NULL;
  TRY(create_device(library, chip, &device));
  library->api->device_free(device);
  return OK;
}

void qnn_libraries_close(void) {
  is_closed = true;
  for (OpenDevice *device = htp_devices; device; device = htp_devices) {
    libraries[BACKEND_HTP].api->device_free(device->handle);
    htp_devices = device->next;
    free(device);
  }
  for (int i = 0; i < COUNT_OF(libraries); i++) {
    if (!atomic_exchange(&is_open[i], false)) continue;
    libraries[i].api->backend_free(libraries[i].backend);
    libraries[i].api->log_free(libraries[i].log);
  }
}
