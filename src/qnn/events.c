#include "qnn/events.h"

static void visit_all(const AbiFunctions *api, const uint64_t *events, uint32_t count, QnnEventVisitor visit,
                      void *context) {
  for (uint32_t i = 0; i < count; i++) {
    AbiEvent event = {0};
    if (api->profile_get_event(events[i], &event)) continue;
    visit(context, &event);
    const uint64_t *children = NULL;
    uint32_t child_count = 0;
    if (api->profile_get_sub_events(events[i], &children, &child_count)) continue;
    visit_all(api, children, child_count, visit, context);
  }
}

AbiResult qnn_visit_events(const AbiFunctions *api, AbiHandle profile, QnnEventVisitor visit, void *context) {
  const uint64_t *events = NULL;
  uint32_t count = 0;
  AbiResult result = api->profile_get_events(profile, &events, &count);
  if (!result) visit_all(api, events, count, visit, context);
  return result;
}
