/* Sliding windows: reduce_window, and select_and_scatter. */
#include "host/body.h"
#include "host/ops/cumulative.h"
#include "host/ops/ops.h"
#include "host/ops/sweep.h"

/* ---- reduce_window. The operand is padded, and then viewed with an axis more for each axis of the window. */

static Array windows_of(Planner *p, Array x, Array filler, Ints positions) {
  const Node *node = p->node;
  Dims gaps = dims_filled(positions.count, 0);
  FOR_EACH (dilation, node_ints(node, ATTR_BASE_DILATION)) gaps.at[dilation_index] = dilation - 1;
  x = array_pad(p, x, filler, node_ints(node, ATTR_LOW), node_ints(node, ATTR_HIGH), VIEW(gaps));
  int64_t *shape = NEW_ARRAY(p->arena, int64_t, 2 * positions.count);
  int64_t *strides = NEW_ARRAY(p->arena, int64_t, 2 * positions.count);
  Ints dilations = node_ints(node, ATTR_WINDOW_DILATION);
  FOR_EACH (stride, x.strides) {
    int axis = stride_index;
    shape[axis] = positions.at[axis];
    strides[axis] = stride * node_ints(node, ATTR_STRIDES).at[axis];
    shape[positions.count + axis] = node_ints(node, ATTR_WINDOW).at[axis];
    strides[positions.count + axis] = stride * (dilations.count ? dilations.at[axis] : 1);
  }
  return array_view(p, x, (Ints){2 * positions.count, shape}, (Ints){2 * positions.count, strides});
}

static Array scalar_constant(Planner *p, DType dtype, int64_t little_endian_bits) {
  Blob *blob = blob_in_arena(p->arena, dtype_size(dtype));
  memcpy(blob->data, &little_endian_bits, blob->size);
  return array_constant(p, (Type){dtype}, blob);
}

static bool has_padding(const Node *node) {
  return !ints_all_are(node_ints(node, ATTR_LOW), 0) || !ints_all_are(node_ints(node, ATTR_HIGH), 0) ||
         !ints_all_are(node_ints(node, ATTR_BASE_DILATION), 1);
}

/* XLA skips the padding. Filling it with the initial value is the same if the op is idempotent, as max is, or if it
 * adds 0. */
static bool padding_is_harmless(const Planner *p, const Node *node) {
  Op op = OP_COUNT;
  if (!region_is_binary_op(node->regions.at[0], &op)) return false;
  if (op == OP_MAX || op == OP_MIN || op == OP_AND || op == OP_OR) return true;
  return op == OP_ADD && array_is_constant_zero(p, array_of(p, operand(node, 1)));
}

Status plan_reduce_window(Planner *p, const Node *node) {
  int axis = cumulative_axis(node);
  if (axis >= 0) return plan_cumulation(p, node, axis);
  Ints positions = shape_of(result(node, 0));
  Array *inputs = NEW_ARRAY(p->arena, Array, node->results.count);
  for (int i = 0; i < node->results.count; i++) {
    Array x = reduction_input(p, node, i);
    inputs[i] = windows_of(p, x, reduction_initial(p, node, i), positions);
  }
  if (!has_padding(node) || padding_is_harmless(p, node)) return plan_sweep(p, node, inputs, /*mask=*/NULL);
  Dims still = dims_filled(positions.count, 0);
  Array inside = array_view(p, scalar_constant(p, DT_BOOL, true), shape_of(operand(node, 0)), VIEW(still));
  Array mask = windows_of(p, inside, scalar_constant(p, DT_BOOL, false), positions);
  return plan_sweep(p, node, inputs, &mask);
}

/* ---- select_and_scatter. A block of windows is searched side by side, with each element's position beside it. */

enum { IN_PADDING = -1 };

typedef struct {
  Body select, scatter;
  Swept values, positions;
  int64_t count; /* of the result */
} Selection;

typedef struct {
  alignas(64) char best[BLOCK * 16];
  alignas(64) char values[BLOCK * 16];
  int64_t chosen[BLOCK];
  int64_t positions[BLOCK];
  uint8_t keeps[BLOCK];
} Candidates;

VECTORIZED(choose, (Candidates * c, const int64_t *positions, int64_t n), (c, positions, n)) {
  SIMD for (int64_t i = 0; i < n; i++) {
    int64_t chosen = c->chosen[i];
    int64_t position = positions[i];
    bool keeps = (position == IN_PADDING) | ((chosen != IN_PADDING) & c->keeps[i]);
    c->keeps[i] = keeps;
    c->chosen[i] = keeps ? chosen : position;
  }
}

static void select_block(const Selection *s, BodyRun *select, void *const *inputs, Candidates *c, int64_t start,
                         int64_t n) {
  size_t size = (size_t)s->values.results.element_size;
  memset(c->best, 0, (size_t)n * size);
  for (int64_t i = 0; i < n; i++) c->chosen[i] = IN_PADDING;
  for (int64_t element = 0; element < s->values.elements.count; element++) {
    const void *values = swept_read(&s->values, inputs[0], element, start, n, c->values);
    body_apply(select, n, (void *[]){c->best, (void *)values}, (void *[]){c->keeps});
    choose(c, swept_read(&s->positions, inputs[1], element, start, n, c->positions), n);
    select_lanes(size)(n, c->best, c->keeps, c->best, values, 0);
  }
}

static Status scatter_selected(const Selection *s, BodyRun *select, void *const *inputs, char *out) {
  int64_t size = s->values.results.element_size;
  Candidates candidates;
  BodyRun scatter;
  TRY(body_open(&scatter, &s->scatter, 1));
  fill_row(out, inputs[3], s->count, size);
  for (int64_t start = 0; start < s->values.results.count; start += BLOCK) {
    int64_t n = MIN(s->values.results.count - start, BLOCK);
    select_block(s, select, inputs, &candidates, start, n);
    for (int64_t i = 0; i < n; i++) {
      if (candidates.chosen[i] == IN_PADDING) continue;
      char *target = out + candidates.chosen[i] * size;
      body_combine(&scatter, 1, target, target, (const char *)inputs[2] + (start + i) * size);
    }
  }
  return body_close(&scatter);
}

static Status run_selection(const void *plan, void *const *inputs, void *const *outputs) {
  const Selection *s = plan;
  BodyRun select;
  TRY(body_open(&select, &s->select, BLOCK));
  Status status = scatter_selected(s, &select, inputs, outputs[0]);
  Status closing = body_close(&select);
  if (status) status_destroy(closing);
  return status ? status : closing;
}

Status plan_select_and_scatter(Planner *p, const Node *node) {
  Array x = array_of(p, operand(node, 0));
  if (dtype_of(result(node, 0)) != x.type.dtype) {
    return status_at(node, status_error(STATUS_UNIMPLEMENTED, "select_and_scatter cannot change the element type"));
  }
  Array source = dense_of(p, operand(node, 1));
  Array initial = array_of(p, operand(node, 2));
  Array values = windows_of(p, x, initial, source.type.shape);
  Array positions = array_reshape(p, array_iota(p, DT_I64, type_elements(x.type)), x.type.shape);
  positions = windows_of(p, positions, scalar_constant(p, DT_I64, IN_PADDING), source.type.shape);
  Selection *s = NEW(p->arena, Selection);
  TRY(body_compile(p->arena, node->regions.at[0], &s->select));
  TRY(body_compile(p->arena, node->regions.at[1], &s->scatter));
  s->values = swept_plan(p, values, source.type.shape.count);
  s->positions = swept_plan(p, positions, source.type.shape.count);
  s->count = type_elements(x.type);
  Array inputs[] = {values, positions, source, initial};
  define(p, result(node, 0), step_compute(p, run_selection, s, COUNT_OF(inputs), inputs, x.type));
  return OK;
}
