#include "lower/obstacles.h"

#include <string.h>

#include "base/text.h"

void obstacles_add(Obstacles *obstacles, const Node *node, const char *reason) {
  const char *line =
      arena_printf(obstacles->arena, "%s: %s: %s", location_text(node->location).text, op_name(node->op), reason);
  FOR_EACH (known, obstacles->lines) {
    if (!strcmp(known, line)) return;
  }
  PUSH(obstacles->arena, obstacles->lines, line);
}

Status obstacles_status(const Obstacles *obstacles) {
  if (!obstacles->lines.count) return OK;
  Text list = {obstacles->arena};
  FOR_EACH (line, obstacles->lines) text_printf(&list, "\n  %s", line);
  return status_error(STATUS_INVALID,
                      "an export has no host beside it, and the NPU cannot run:%s\n"
                      "Export with format=\"bundle\", which runs these on the host, or leave them out of the function.",
                      text_string(&list));
}
