/* Chooses the order in which a KV cache enters the graph. JAX's is usually [rows, heads, features], and transposing
 * that on the NPU costs three times the attention itself. So keys enter as [heads, features, rows], and values as
 * [heads, rows, features]. That is free only for state, which its holder keeps in that form; see npu/mirror.h. */
#include "lower/legalize/legalize.h"
#include "passes/match.h"

/* A shorter cache hides behind the reading of its layer's weights. */
enum { FEWEST_ROWS = 256, ROW_AXIS = 1, FEATURE_AXIS = 3 };

/* Where an array holds a cache. */
typedef struct {
  bool is_cache, holds_values;
  int row_axis;     /* -1 to leave the order as it is */
  int64_t features; /* of one head */
} CacheForm;

/* For a call, each slice of a stack is an input of its own. A file has one port for each parameter. */
static bool enters_alone(const Target *target, const Value *x) {
  if (target->input_ranges) return !x->node && ints_contain(target->ports.state_params, x->index);
  return !x->node || (made_by(x, OP_SLICE) && !strip_reshapes(operand(x->node, 0))->node);
}

/* Follows the keys or the values of an attention back through their update. */
static void note_use(const Target *target, const Value *used, bool are_values, CacheForm *forms) {
  const Value *x = used;
  int axis = ROW_AXIS;
  bool is_updated = false;
  for (; x->node && axis >= 0 && !enters_alone(target, x); x = operand(x->node, 0)) {
    Op op = x->node->op;
    is_updated |= op == OP_DYNAMIC_UPDATE_SLICE;
    if (op != OP_DYNAMIC_UPDATE_SLICE && op != OP_SLICE) axis = axis_before_move(x->node, axis);
  }
  if (axis < 0 || !is_updated || !enters_alone(target, x) || shape_of(used).at[ROW_AXIS] < FEWEST_ROWS) return;
  CacheForm *form = &forms[x->id];
  *form = (CacheForm){true, form->holds_values || are_values, axis, shape_of(used).at[FEATURE_AXIS]};
}

static CacheForm *find_caches(Arena *arena, const Region *graph, const Target *target) {
  CacheForm *forms = NEW_ARRAY(arena, CacheForm, graph->value_count);
  FOR_EACH (node, graph->nodes) {
    const Value *old = node->op == OP_DYNAMIC_UPDATE_SLICE ? strip_reshapes(operand(node, 0)) : NULL;
    if (old && old->node && enters_alone(target, old) && !forms[old->id].is_cache)
      forms[old->id] = (CacheForm){.is_cache = true, .row_axis = -1};
    if (node->op != OP_ATTENTION) continue;
    note_use(target, operand(node, 1), /*are_values=*/false, forms);
    note_use(target, operand(node, 2), /*are_values=*/true, forms);
  }
  return forms;
}

/* Keys that share their array with values take the order of those. */
static Dims order_of(Ints shape, CacheForm form) {
  int last = shape.count - 1;
  if (form.row_axis < 0 || (form.holds_values && (form.row_axis == last || shape.at[last] != form.features)))
    return dims_iota(shape.count);
  Dims order = dims_other_axes(form.holds_values ? last : shape.count, INTS(form.row_axis));
  dims_append(&order, form.holds_values ? INTS(form.row_axis, last) : INTS(form.row_axis));
  return order;
}

static const Value *transposed_back(Builder *b, const Value *stored, Ints order) {
  Dims back = dims_inverse(order);
  return build_transpose(b, stored, VIEW(back));
}

/* `x`, which enters alone, by way of a prelude that slices it and puts it in order. */
static const Value *through_prelude(Rewriter *r, const Value *x, CacheForm form) {
  Dims order = order_of(shape_of(x), form);
  if (!x->node && ints_are_iota(VIEW(order))) return rewritten(r, x);
  const Value *whole = x->node ? operand(x->node, 0) : x;
  const Value *param = strip_reshapes(whole);
  Builder body = build_begin(r->builder.arena, r->builder.location);
  const Value *part = build_reshape(&body, build_param(&body, param->type), shape_of(whole));
  if (x->node) part = result(build_clone(&body, x->node, VALUES(part)), 0);
  const Region *work = build_end(&body, VALUES(build_transpose(&body, part, VIEW(order))));
  const Value *stored = build_prelude(&r->builder, work, VALUES(r->builder.region->params.at[param->index]));
  return transposed_back(&r->builder, stored, VIEW(order));
}

const Region *with_state_in_device_form(Arena *arena, const Region *graph, const Target *target, Ints *port_orders) {
  const CacheForm *forms = find_caches(arena, graph, target);
  Rewriter r = rewrite_begin(arena, graph, NULL);
  Builder *b = &r.builder;
  b->location = graph->nodes.at[0]->location;
  FOR_EACH (param, graph->params) {
    Dims order = order_of(shape_of(param), forms[param->id]);
    if (target->input_ranges && forms[param->id].is_cache) port_orders[param->index] = ints_copy(arena, VIEW(order));
    Dims shape = port_orders[param->index].count ? dims_pick(shape_of(param), VIEW(order)) : dims_from(shape_of(param));
    rewrite_replace(&r, param, build_param(b, (Type){dtype_of(param), VIEW(shape)}));
  }
  FOR_EACH (param, graph->params) {
    if (!forms[param->id].is_cache) continue;
    r.copies[param->id] = target->input_ranges ? transposed_back(b, rewritten(&r, param), port_orders[param->index])
                                               : through_prelude(&r, param, forms[param->id]);
  }
  FOR_EACH (node, graph->nodes) {
    const Value *x = result(node, 0);
    b->location = node->location;
    if (forms[x->id].is_cache) {
      rewrite_replace(&r, x, through_prelude(&r, x, forms[x->id]));
    } else {
      rewrite_keep(&r, node);
    }
  }
  return region_prune(arena, build_end(b, rewritten_all(&r, graph->results)));
}
