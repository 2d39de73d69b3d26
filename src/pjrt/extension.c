#include "pjrt/extension.h"

#include "host/host.h"
#include "pjrt/client.h"
#include "pjrt/inspection.h"
#include "pjrt/layout.h"
#include "pjrt/transfer.h"
#include "runtime/queue.h"

static Status apply_settings(const Setting *settings, int count) {
  Options options;
  TRY(options_read(settings, count, &options));
  options_destroy(&options);
  return OK;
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

static Status read_report(Buffer *report, const char **json) {
  TRY(event_await(report->ready));
  *json = report->blob->data;
  return OK;
}

const JaxQnnExtension JAX_QNN_EXTENSION = {
    .base = {sizeof JAX_QNN_EXTENSION, EXTENSION_UNKNOWN, &LAYOUTS_EXTENSION.base},
    .version = JAX_QNN_EXTENSION_VERSION,
    .status_message = status_message,
    .status_destroy = status_destroy,
    .set_fallback_library_dir = options_set_fallback_library_dir,
    .set_blas_library = host_set_blas_library,
    .follow_jax_version = host_follow_jax_version,
    .library_dir = options_library_dir,
    .option_name = option_name,
    .apply_settings = apply_settings,
    .has_hardware = client_would_have_hardware,
    .check_not_forked = check_not_forked,
    .stop = queue_stop,
    .set_sources_immutable = transfer_set_sources_immutable,
    .set_warning_handler = log_set_warning_handler,
    .deliver_warnings = log_deliver_warnings,
    .set_callback_handler = callback_set_handler,
    .all_work = all_work,
    .capture_next_call = capture_next_call,
    .take_call = capture_take,
    .report = inspection_report,
    .wait_for = wait_for,
    .read = read_report,
    .release = buffer_release,
};
