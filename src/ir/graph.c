#include "ir/graph.h"

#include <stdio.h>
#include <stdlib.h>

int64_t node_int(const Node *node, AttrKey key) {
  const Datum *datum = attrs_find(node->attrs, key);
  return datum ? datum->integer : 0;
}

Ints node_ints(const Node *node, AttrKey key) {
  const Datum *datum = attrs_find(node->attrs, key);
  return datum ? datum->ints : NO_INTS;
}

double node_float(const Node *node, AttrKey key) {
  const Datum *datum = attrs_find(node->attrs, key);
  return datum ? datum->real : 0;
}

const char *node_string(const Node *node, AttrKey key) {
  const Datum *datum = attrs_find(node->attrs, key);
  return datum ? datum->string.chars : "";
}

Dict node_dict(const Node *node, AttrKey key) {
  const Datum *datum = attrs_find(node->attrs, key);
  return datum ? datum->dict : (Dict){0};
}

Blob *node_constant(const Node *node) {
  return attrs_find(node->attrs, ATTR_VALUE)->tensor.blob;
}

bool region_is_binary_op(const Region *region, Op *op) {
  if (region->params.count != 2 || region->results.count != 1) return false;
  const Node *node = region->results.at[0]->node;
  if (!node || node->operands.count != 2 || !op_is(node->op, OP_ELEMENTWISE)) return false;
  const Value *first = region->params.at[0];
  const Value *second = region->params.at[1];
  *op = node->op;
  return (operand(node, 0) == first && operand(node, 1) == second) ||
         (operand(node, 0) == second && operand(node, 1) == first && op_is(node->op, OP_COMMUTES));
}

int *region_count_uses(Arena *arena, const Region *region) {
  int *uses = NEW_ARRAY(arena, int, region->value_count);
  FOR_EACH (node, region->nodes) {
    FOR_EACH (value, node->operands) uses[value->id]++;
  }
  FOR_EACH (value, region->results) uses[value->id]++;
  return uses;
}

LocationText location_text(Location location) {
  LocationText out;
  const char *in = location.scope && *location.scope ? " in " : "";
  const char *scope = location.scope ? location.scope : "";
  if (location.file) {
    (void)snprintf(out.text, sizeof out.text, "%s:%d%s%s", location.file, location.line, in, scope);
  } else {
    (void)snprintf(out.text, sizeof out.text, "an unknown line%s%s", in, scope);
  }
  return out;
}

Status status_at(const Node *node, Status status) {
  return status ? status_context(status, "%s", location_text(node->location).text) : OK;
}

void module_destroy(Module *module) {
  if (!module) return;
  arena_clear(&module->arena);
  free(module);
}
