#include "qnn/timing.h"

#include "qnn/binary.h"

enum { PROFILE_DETAILED = 2 };
enum { EVENT_NODE = 404, EVENT_NPU_CYCLES = 3003, EVENT_NPU_MICROSECONDS = 3004, UNIT_CYCLES = 3 };

static _Thread_local AbiHandle launch_profile;

AbiHandle qnn_launch_profile(void) {
  return launch_profile;
}

static void add_up(const AbiFunctions *api, const uint64_t *events, uint32_t count, QnnTiming *timing) {
  for (uint32_t i = 0; i < count; i++) {
    AbiEvent event = {0};
    if (api->profile_get_event(events[i], &event)) continue;
    if (event.kind == EVENT_NPU_CYCLES) timing->cycles += (int64_t)event.value;
    if (event.kind == EVENT_NPU_MICROSECONDS) timing->microseconds += (int64_t)event.value;
    if (event.kind == EVENT_NODE && event.unit == UNIT_CYCLES && event.label) {
      int node = qnn_node_named_in(event.label, timing->node_count);
      if (node >= 0) timing->node_cycles[node] += (int64_t)event.value;
    }
    const uint64_t *children = NULL;
    uint32_t child_count = 0;
    if (!api->profile_get_sub_events(events[i], &children, &child_count)) add_up(api, children, child_count, timing);
  }
}

Status qnn_time_launch(Backend backend, Status (*launch)(void *context), void *context, QnnTiming *timing) {
  const QnnLibrary *library = NULL;
  TRY(qnn_library_open(options_library_dir(), backend, &library));
  const AbiFunctions *api = library->api;
  AbiHandle profile = NULL;
  qnn_enter();
  Status status = qnn_check(api->profile_create(library->backend, PROFILE_DETAILED, &profile), "start a profile");
  qnn_leave();
  TRY(status);
  launch_profile = profile;
  status = arena_guard(launch, context);
  launch_profile = NULL;
  qnn_enter();
  const uint64_t *events = NULL;
  uint32_t count = 0;
  if (!status) status = qnn_check(api->profile_get_events(profile, &events, &count), "report the launch's time");
  if (!status) add_up(api, events, count, timing);
  api->profile_free(profile);
  qnn_leave();
  return status;
}
