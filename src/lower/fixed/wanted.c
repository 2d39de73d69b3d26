/* Carries the encoding of each rounding back to the op that computes its input, through the ops that only move it. */
#include "lower/fixed/conversion.h"

QnnTensorId emit_rounding(Lowering *l, QnnTensorId x, Grid grid) {
  return emit_like(
      &l->emitter, QOP_FAKE_QUANT, IDS(x),
      PARAMS(scalar_param("scale", QNN_FLOAT32, grid.scale), scalar_param("lowest", QNN_INT32, grid.lowest),
             scalar_param("highest", QNN_INT32, grid.highest)));
}

Grid rounding_grid(const QnnNode *fake_quant) {
  return (Grid){(float)node_param(fake_quant, "scale"), (int)node_param(fake_quant, "lowest"),
                (int)node_param(fake_quant, "highest")};
}

QuantParams rounding_params(const Conversion *c, const QnnNode *fake_quant) {
  QuantParams params = params_of_grid(rounding_grid(fake_quant));
  const QnnNode *softmax = c->forms[fake_quant->outputs.at[0]].softmax;
  return softmax ? params_for_softmax(softmax, params) : params;
}

bool commutes_with_rounding(const QnnNode *node, int index) {
  switch (qnn_op_integer_kernel(node->op)) {
    case KERNEL_PICKS: return index == 0;
    case KERNEL_PICKS_FROM_ALL: return true;
    case KERNEL_SELECT: return index > 0;
    default: return false;
  }
}

/* What `user` asks of its input `id`. */
static QuantParams wanted_by(const Conversion *c, const QnnNode *user, QnnTensorId id) {
  if (user->op == QOP_FAKE_QUANT) return rounding_params(c, user);
  FOR_EACH (input, user->inputs) {
    if (input == id && !commutes_with_rounding(user, input_index)) return (QuantParams){0};
  }
  return c->forms[user->outputs.at[0]].wanted;
}

/* The forms of what the tensor's users make are known. */
static void ask_users(Conversion *c, QnnTensorId id) {
  Form *form = &c->forms[id];
  QnnNodes users = c->rewriter->links.users[id];
  bool leaves_graph = tensor_at(c, id).role == QNN_OUTPUT;
  bool all_agree = !leaves_graph;
  FOR_EACH (user, users) {
    const Form *made = &c->forms[user->outputs.at[0]];
    QuantParams wanted = wanted_by(c, user, id);
    all_agree &= user_index == 0 || params_equal(form->wanted, wanted);
    form->wanted = wanted;
    form->is_computed_with |= made->is_computed_with || (user->op != QOP_RESHAPE && user->op != QOP_CAST);
    form->reaches_rounding |= user->op == QOP_FAKE_QUANT || made->reaches_rounding;
    if (users.count > 1 || leaves_graph) continue;
    if (user->op == QOP_SOFTMAX) form->softmax = user;
    if (user->op == QOP_RESHAPE || user->op == QOP_TRANSPOSE) form->softmax = made->softmax;
  }
  if (!all_agree) form->wanted = (QuantParams){0};
}

void find_wanted(Conversion *c) {
  const QnnGraph *graph = &c->rewriter->source;
  for (int i = graph->nodes.count - 1; i >= 0; i--) {
    FOR_EACH (output, graph->nodes.at[i].outputs) ask_users(c, output);
  }
}
