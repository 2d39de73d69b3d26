/* Isolates regions: what one uses from outside becomes a parameter, or a copy if it is a constant. */
#include "bytecode/importer.h"
#include "bytecode/limits.h"

Scope scope_begin(File *file, Scope *outer, Captures *captures) {
  return (Scope){build_begin(file->output, (Location){0}), outer, captures};
}

void scope_accept_captures(Importer *importer, Scope *scope) {
  Values captured = scope->captures->values;
  int accepted = scope->builder.region->params.count - scope->own_params;
  importer_spend(importer, captured.count - accepted);
  for (int i = accepted; i < captured.count; i++) build_param(&scope->builder, captured.at[i]->type);
}

static const Value *capture(Importer *importer, Scope *scope, const Value *value) {
  Arena *scratch = importer->file->scratch;
  Captures *captures = scope->captures;
  const void **slot = map_slot(scratch, &captures->positions, (uint64_t)value->id);
  if (!*slot) {
    *slot = arena_copy(scratch, &captures->values.count, 1, sizeof(int));
    PUSH(scratch, captures->values, value);
  }
  scope_accept_captures(importer, scope);
  return scope->builder.region->params.at[scope->own_params + *(const int *)*slot];
}

/* A literal or a splat is copied even into a loop, where passes and kernels can then see its value. */
static bool is_literal(const Value *value) {
  const Node *broadcast = made_by(value, OP_BROADCAST);
  return made_by(broadcast && broadcast->operands.count == 1 ? operand(broadcast, 0) : value, OP_CONSTANT);
}

static const Value *take_from_outer(Importer *importer, Scope *scope, const Value *value, int depth);

static const Value *clone_constant(Importer *importer, Scope *scope, const Value *value, int depth) {
  const Node *node = value->node;
  if (!value->is_constant || node->regions.count || depth > MAX_NESTING) {
    FAIL(importer->file, STATUS_UNIMPLEMENTED, "the body of a reduction, scatter or sort uses a value from outside it");
  }
  if (importer->file->failure || !importer_spend(importer, node->operands.count + node->results.count)) return value;
  Values operands = {0};
  FOR_EACH (input, node->operands) {
    PUSH(importer->file->scratch, operands, take_from_outer(importer, scope, input, depth + 1));
  }
  return result(build_clone(&scope->builder, node, operands), value->index);
}

static const Value *take_from_outer(Importer *importer, Scope *scope, const Value *value, int depth) {
  const Value *taken = map_get(&scope->taken, (uint64_t)value->id);
  if (taken) return taken;
  taken = scope->captures && !is_literal(value) ? capture(importer, scope, value)
                                                : clone_constant(importer, scope, value, depth);
  *map_slot(importer->file->scratch, &scope->taken, (uint64_t)value->id) = taken;
  return taken;
}

const Value *scope_take(Importer *importer, Scope *scope, const Scope *owner, const Value *value) {
  if (scope == owner) return value;
  if (!scope->outer) report_damage(&importer->file->failure, "a function uses a value from outside it");
  if (!scope->outer || importer->file->failure) return value;
  return take_from_outer(importer, scope, scope_take(importer, scope->outer, owner, value), 0);
}
