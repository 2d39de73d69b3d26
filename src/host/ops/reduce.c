/* reduce: pairwise if its body is one commutative op (fold.h), by a search if it is an argmax (argmax.h), and otherwise
 * element by element (sweep.h). */
#include "host/ops/argmax.h"
#include "host/ops/fold.h"
#include "host/ops/ops.h"
#include "host/ops/sweep.h"

enum { SHORT_ROW = 8 }; /* elements; many rows this short are better swept side by side */

bool reduce_streams_operand(const Node *node) {
  Op op = OP_COUNT;
  if (!region_is_binary_op(node->regions.at[0], &op) || !op_is(op, OP_COMMUTES)) return false;
  int64_t results = elements_of(result(node, 0));
  int64_t length = results ? elements_of(operand(node, 0)) / results : 0;
  return (length > SHORT_ROW || (length > 1 && results < SHORT_ROW)) &&
         dtype_of(operand(node, 0)) == dtype_of(result(node, 0));
}

static Status plan_folded(Planner *p, const Node *node) {
  Body *body = NEW(p->arena, Body);
  StreamPlan x = {0};
  TRY(body_compile(p->arena, node->regions.at[0], body));
  TRY(stream_of_value(p, operand(node, 0), &x));
  define(p, result(node, 0), plan_fold(p, body, x, node_ints(node, ATTR_AXES), reduction_initial(p, node, 0)));
  return OK;
}

Status plan_reduce(Planner *p, const Node *node) {
  if (reduce_streams_operand(node)) return plan_folded(p, node);
  Ints axes = node_ints(node, ATTR_AXES);
  Op extreme = OP_COUNT;
  if (is_argmax(p, node, &extreme)) return plan_argmax(p, node, extreme);
  Dims order = dims_other_axes(rank_of(operand(node, 0)), axes);
  dims_append(&order, axes);
  Array *inputs = NEW_ARRAY(p->arena, Array, node->results.count);
  for (int i = 0; i < node->results.count; i++)
    inputs[i] = array_transpose(p, reduction_input(p, node, i), VIEW(order));
  return plan_sweep(p, node, inputs, /*mask=*/NULL);
}
