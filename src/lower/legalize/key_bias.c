/* A bias on the keys adds q . bias to a whole row of scores, which the softmax ignores. Training therefore lets it
 * drift: in DINOv2 it takes scores of 10 to 300, where float16 keeps two bits after the point. So it is set to 0. */
#include <string.h>

#include "lower/legalize/legalize.h"
#include "passes/match.h"
#include "passes/numbers.h"

enum { KEYS = 1, TOKEN_AXIS = 1 };

typedef LIST(const Node *) Users;

/* Follows the entries of one bias, which may serve queries and values too, to where they are used. */
typedef struct {
  Builder builder;
  const Users *users; /* by value id */
  const bool *is_result;
  bool *is_on_keys, *is_needed; /* for each entry */
} BiasWalk;

static bool only_rearranges(const Node *node) {
  return op_is_view(node->op) || node->op == OP_SLICE;
}

/* `view`, which was made of `source`, made of `entries` instead. */
static const Value *same_view_of(Builder *b, const Value *view, const Value *source, const Value *entries) {
  if (view == source) return entries;
  const Value *inner = same_view_of(b, operand(view->node, 0), source, entries);
  return build_op(b, view->node->op, VALUES(inner), view->node->attrs, (Type){dtype_of(inner), shape_of(view)});
}

/* Whether each token of [batch, tokens, heads, depth] has the entries of the first. */
static bool is_same_for_all_tokens(Ints shape, const int32_t *entries) {
  int64_t tokens = shape.at[TOKEN_AXIS];
  int64_t row = shape.at[2] * shape.at[3];
  for (int64_t batch = 0; batch < shape.at[0]; batch++) {
    const int32_t *first = entries + batch * tokens * row;
    if (memcmp(first, first + row, (size_t)((tokens - 1) * row) * sizeof *entries) != 0) return false;
  }
  return true;
}

static bool reads_only_as_keys(const Node *user, const Value *value) {
  if (user->op != OP_ATTENTION || node_rounds(user)) return false;
  FOR_EACH (input, user->operands) {
    if ((input == value) != (input_index == KEYS)) return false;
  }
  return true;
}

/* `entries` says which entry of the bias went into each element of `value`. Returns false if that cannot be computed.
 */
static bool follow(BiasWalk *walk, const Value *value, const Value *entries) {
  bool has_readers = walk->is_result[value->id];
  bool are_keys = !has_readers;
  FOR_EACH (user, walk->users[value->id]) {
    const Value *next = result(user, 0);
    if (user->op == OP_CONVERT && dtype_is_float(dtype_of(next))) {
      if (!follow(walk, next, entries)) return false;
    } else if (only_rearranges(user)) {
      if (!follow(walk, next, same_view_of(&walk->builder, next, value, entries))) return false;
    } else {
      has_readers = true;
      are_keys &= reads_only_as_keys(user, value);
    }
  }
  if (!has_readers) return true;
  const Blob *blob = constant_bytes(walk->builder.arena, entries);
  if (!blob) return false;
  const int32_t *found = blob->data;
  bool *marks = are_keys && is_same_for_all_tokens(shape_of(value), found) ? walk->is_on_keys : walk->is_needed;
  for (int64_t i = 0, count = elements_of(value); i < count; i++) marks[found[i]] = true;
  return true;
}

typedef struct {
  const Region *graph;
  Users *users;
  bool *is_result, *leads_to_keys; /* by value id */
} KeyBiases;

static bool drop_key_bias(Rewriter *rewriter, const Node *node) {
  const KeyBiases *job = rewriter->context;
  if (rewriter->source != job->graph || node->op != OP_ADD || !job->leads_to_keys[result(node, 0)->id]) return false;
  const Value *bias = operand(node, operand(node, 0)->is_constant ? 0 : 1);
  if (!bias->is_constant) return false;
  const Value *source = strip_broadcasts(bias);
  int64_t count = elements_of(source);
  Builder *b = &rewriter->builder;
  Arena *scratch = arena_child(b->arena);
  BiasWalk walk = {build_begin(scratch, node->location), job->users, job->is_result, NEW_ARRAY(scratch, bool, count),
                   NEW_ARRAY(scratch, bool, count)};
  const Value *entries =
      build_reshape(&walk.builder, build_iota(&walk.builder, (Type){DT_I32, INTS(count)}, 0), shape_of(source));
  bool is_followed = follow(&walk, result(node, 0), same_view_of(&walk.builder, bias, source, entries));
  Blob *drops = blob_in_arena(b->arena, (size_t)count);
  for (int64_t i = 0; i < count; i++)
    ((bool *)drops->data)[i] = is_followed && walk.is_on_keys[i] && !walk.is_needed[i];
  arena_clear(scratch);
  if (!memchr(drops->data, true, drops->size)) return false;

  const Value *kept = build_select(b, build_constant(b, (Type){DT_BOOL, shape_of(source)}, drops),
                                   build_splat(b, source->type, 0), rewritten(rewriter, source));
  const Value *product = rewritten(rewriter, other_operand(node, bias));
  return rewrite_replace(rewriter, result(node, 0),
                         build_binary(b, OP_ADD, product, same_view_of(b, bias, source, kept)));
}

const Region *without_key_biases(Arena *arena, const Region *graph) {
  KeyBiases job = {graph, NEW_ARRAY(arena, Users, graph->value_count), NEW_ARRAY(arena, bool, graph->value_count),
                   NEW_ARRAY(arena, bool, graph->value_count)};
  bool has_attention = false;
  FOR_EACH (value, graph->results) job.is_result[value->id] = true;
  for (int i = graph->nodes.count - 1; i >= 0; i--) {
    const Node *node = graph->nodes.at[i];
    FOR_EACH (value, node->operands) PUSH(arena, job.users[value->id], node);
    if (node->op == OP_ATTENTION) has_attention = job.leads_to_keys[operand(node, KEYS)->id] = true;
    if (only_rearranges(node) || node->op == OP_CONVERT)
      job.leads_to_keys[operand(node, 0)->id] |= job.leads_to_keys[result(node, 0)->id];
  }
  return has_attention ? rewrite_region(arena, graph, drop_key_bias, &job) : graph;
}
