/* Carries the encoding of each marker back to the op that computes its input, through the ops that only move it. */
#include "lower/fixed/conversion.h"

Grid marker_grid(const QnnNode *marker) {
  return (Grid){(float)node_param(marker, "scale"), (int)node_param(marker, "lowest"),
                (int)node_param(marker, "highest")};
}

bool commutes_with_rounding(const QnnNode *node, int index) {
  static const char *const OF_FIRST_INPUT[] = {"Cast",      "Gather",       "PoolMax2d",   "ReduceMax",    "ReduceMin",
                                               "Relu",      "ReluMinMax",   "Reshape",     "SpaceToDepth", "Tile",
                                               "Transpose", "DepthToSpace", "StridedSlice"};
  if (op_is_named(node, "Concat")) return true;
  if (op_is_named(node, "ElementWiseSelect")) return index > 0;
  for (int i = 0; index == 0 && i < COUNT_OF(OF_FIRST_INPUT); i++) {
    if (op_is_named(node, OF_FIRST_INPUT[i])) return true;
  }
  return false;
}

static void add_reader(Form *form, Code wanted, const QnnNode *softmax) {
  if (form->is_read && !codes_equal(form->wanted, wanted)) wanted = (Code){0};
  form->softmax = form->is_read ? NULL : softmax;
  form->wanted = wanted;
  form->is_read = true;
}

void find_wanted(Conversion *c, const QnnGraph *original) {
  FOR_EACH (tensor, original->tensors) c->forms[tensor_index].is_read = tensor.role == QNN_OUTPUT;
  for (int i = original->nodes.count - 1; i >= 0; i--) {
    const QnnNode *node = &original->nodes.at[i];
    Form *made = &c->forms[node->outputs.at[0]];
    bool is_marker = op_is_named(node, MARKER);
    bool is_view = op_is_named(node, "Reshape") || op_is_named(node, "Transpose");
    bool only_relabels = op_is_named(node, "Reshape") || op_is_named(node, "Cast");
    const QnnNode *softmax = is_view ? made->softmax : NULL;
    if (op_is_named(node, "Softmax")) softmax = node;
    made->maker = node;
    FOR_EACH (input, node->inputs) {
      Code wanted = commutes_with_rounding(node, input_index) ? made->wanted : (Code){0};
      add_reader(&c->forms[input], is_marker ? code_of_grid(marker_grid(node)) : wanted, softmax);
      c->forms[input].is_computed_with |= made->is_computed_with || !only_relabels;
      c->forms[input].reaches_marker |= is_marker || made->reaches_marker;
    }
  }
}
