#include "qnn/timing.h"

#include "qnn/binary.h"
#include "qnn/events.h"

static _Thread_local AbiHandle launch_profile;

AbiHandle qnn_launch_profile(void) {
  return launch_profile;
}

static void add_to_timing(void *totals, const AbiEvent *event) {
  QnnTiming *timing = totals;
  if (event->kind == ABI_EVENT_NPU_CYCLES) timing->cycles += (int64_t)event->value;
  if (event->kind == ABI_EVENT_NPU_MICROSECONDS) timing->microseconds += (int64_t)event->value;
  if (event->kind == ABI_EVENT_NODE && event->unit == ABI_UNIT_CYCLES && event->label) {
    int node = qnn_node_named_in(event->label, timing->node_count);
    if (node >= 0) timing->node_cycles[node] += (int64_t)event->value;
  }
}

Status qnn_time_launch(Backend backend, Status (*launch)(void *context), void *context, QnnTiming *timing) {
  const QnnLibrary *library = NULL;
  TRY(qnn_library_open(options_library_dir(), backend, &library));
  const AbiFunctions *api = library->api;
  AbiHandle profile = NULL;
  qnn_enter();
  Status status = qnn_check(api->profile_create(library->backend, ABI_PROFILE_DETAILED, &profile), "start a profile");
  qnn_leave();
  TRY(status);
  launch_profile = profile;
  status = arena_guard(launch, context);
  launch_profile = NULL;
  qnn_enter();
  if (!status) status = qnn_check(qnn_visit_events(api, profile, add_to_timing, timing), "report the launch's time");
  api->profile_free(profile);
  qnn_leave();
  return status;
}
