#include "pjrt/extension.h"

#include "base/interrupt.h"
#include "base/os.h"
#include "bytecode/read.h"
#include "host/host.h"
#include "pjrt/client.h"
#include "pjrt/inspection.h"
#include "pjrt/patterns.h"
#include "pjrt/profiler.h"
#include "pjrt/transfer.h"
#include "runtime/fork.h"
#include "runtime/queue.h"

static Status apply_settings(const Setting *settings, int count) {
  Options options;
  TRY(options_read(settings, count, &options));
  options_destroy(&options);
  return OK;
}

/* These two answer for the environment as it is now. */
static const char *library_dir(void) {
  status_destroy(os_capture_environment());
  return options_library_dir();
}

static const char *cache_dir(void) {
  status_destroy(os_capture_environment());
  return options_cache_dir();
}

static Status all_work(Buffer **work) {
  TRY(check_not_forked());
  Event *newest = queue_newest_event();
  Status status = buffer_create(newest, work);
  event_release(newest);
  return status;
}

static bool wait_for(Buffer *work, int milliseconds) {
  return event_wait_for(work->ready, milliseconds);
}

static Status read_work(Buffer *work, const char **data) {
  TRY(event_await(work->ready));
  *data = work->blob->data;
  return OK;
}

/* Tells the library's version, or why it cannot be used. */
static Status probe(Backend backend, const char **version, bool *is_simulator) {
  QnnLibraryInfo library;
  TRY(os_capture_environment());
  TRY(qnn_library_probe(backend, &library));
  *version = library.version;
  *is_simulator = library.is_simulator;
  return OK;
}

const JaxQnnExtension JAX_QNN_EXTENSION = {
    .base = {sizeof JAX_QNN_EXTENSION, EXTENSION_UNKNOWN, &PROFILER_EXTENSION.base},
    .version = JAX_QNN_EXTENSION_VERSION,
    .status_message = status_message,
    .status_destroy = status_destroy,
    .set_fallback_library_dir = options_set_fallback_library_dir,
    .set_blas_library = host_set_blas_library,
    .set_scipy_lapack = host_set_scipy_lapack,
    .set_jaxlib_kernel = host_set_jaxlib_kernel,
    .follow_jax_version = host_follow_jax_version,
    .library_dir = library_dir,
    .cache_dir = cache_dir,
    .probe = probe,
    .option_name = option_name,
    .apply_settings = apply_settings,
    .chip_at = chip_at,
    .find_chip = chip_find,
    .has_hardware = client_would_have_hardware,
    .check_not_forked = check_not_forked,
    .stop = queue_stop,
    .set_sources_immutable = transfer_set_sources_immutable,
    .set_warning_handler = log_set_warning_handler,
    .deliver_warnings = log_deliver_warnings,
    .set_callback_handler = callback_set_handler,
    .set_interrupt_hooks = interrupt_set_hooks,
    .all_work = all_work,
    .capture_next_call = capture_next_call,
    .take_call = capture_take,
    .drop_call = captured_destroy,
    .report = inspection_report,
    .export_calls = inspection_export,
    .wait_for = wait_for,
    .read = read_work,
    .release = buffer_release,
    .newest_stablehlo = STABLEHLO_NEWEST_VERSION,
    .library_function = library_function,
    .find_normalizers = patterns_find_normalizers,
};
