#include "host/linalg/linalg.h"

Status linalg_plan(Arena *arena, const Node *node, Kernel *kernel, const void **plan) {
  (void)arena, (void)kernel, (void)plan;
  const char *name = node->op == OP_CUSTOM_CALL ? node_string(node, ATTR_TARGET) : op_name(node->op);
  return status_error(STATUS_UNIMPLEMENTED, "the qnn backend has no kernel for %s", name);
}
