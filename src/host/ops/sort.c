/* sort and top_k. Each finds the order of every row, and then moves the elements into it. */
#include "base/parallel.h"
#include "host/elementwise/fuse.h"
#include "host/ops/comparator.h"
#include "host/ops/ops.h"
#include "host/ops/ranking.h"
#include "ir/build.h"

typedef struct {
  DType dtype;
  bool is_descending;
} Key;

/* The step's inputs are the arrays, and then the keys; all are dense, with their rows last. */
typedef struct {
  int64_t rows, length, kept;
  LIST(int64_t) sizes; /* of each array's elements */
  LIST(Key) keys;
  Body comparator; /* used if there are no keys */
} Sort;

typedef struct {
  const Sort *sort;
  void *const *inputs, *const *outputs;
} SortRun;

typedef struct {
  const SortRun *run;
  int64_t row_start;
  BodyRun body;
} Comparison;

static bool comes_before(void *context, int64_t a, int64_t b) {
  Comparison *comparison = context;
  void **arguments = comparison->body.pointers;
  FOR_EACH (size, comparison->run->sort->sizes) {
    char *row = (char *)comparison->run->inputs[size_index] + comparison->row_start * size;
    *arguments++ = row + a * size;
    *arguments++ = row + b * size;
  }
  bool is_less = false;
  body_apply(&comparison->body, 1, comparison->body.pointers, (void *[]){&is_less});
  return is_less;
}

static void rank_row_by_keys(const SortRun *run, Ranked *items, int64_t row_start) {
  const Sort *sort = run->sort;
  for (int i = sort->keys.count - 1; i >= 0; i--) {
    Key key = sort->keys.at[i];
    const char *row = (const char *)run->inputs[sort->sizes.count + i] + (size_t)row_start * dtype_size(key.dtype);
    rank_load_keys(items, sort->length, row, key.dtype, key.is_descending);
    rank_first_by_keys(items, sort->length, i == 0 ? sort->kept : sort->length);
  }
}

static void move_row(const SortRun *run, const Ranked *items, int64_t row) {
  const Sort *sort = run->sort;
  FOR_EACH (size, sort->sizes) {
    const char *from = (const char *)run->inputs[size_index] + row * sort->length * size;
    char *to = (char *)run->outputs[size_index] + row * sort->kept * size;
    for (int64_t i = 0; i < sort->kept; i++) copy_element(to + i * size, from + items[i].position * size, size);
  }
}

static Status sort_rows_in(const SortRun *run, Ranked *items, int64_t start, int64_t stop) {
  const Sort *sort = run->sort;
  Comparison comparison;
  comparison.run = run;
  if (!sort->keys.count) TRY(body_open(&comparison.body, &sort->comparator, 1));
  for (int64_t row = start; row < stop; row++) {
    for (int64_t i = 0; i < sort->length; i++) items[i] = (Ranked){0, i};
    comparison.row_start = row * sort->length;
    if (sort->keys.count) {
      rank_row_by_keys(run, items, comparison.row_start);
    } else {
      rank_by_comparison(items, sort->length, comes_before, &comparison);
    }
    move_row(run, items, row);
  }
  return sort->keys.count ? OK : body_close(&comparison.body);
}

static Status sort_rows(const void *context, int64_t start, int64_t stop) {
  const SortRun *run = context;
  Blob *items = NULL;
  TRY(blob_create(2 * (size_t)run->sort->length * sizeof(Ranked), &items));
  Status status = sort_rows_in(run, items->data, start, stop);
  blob_release(items);
  return status;
}

static Status run_sort(const void *plan, void *const *inputs, void *const *outputs) {
  const Sort *sort = plan;
  return parallel_for(sort->rows, sort->length * 10000, sort_rows, &(SortRun){sort, inputs, outputs});
}

/* A sort being planned. */
typedef struct {
  Sort *sort;
  Dims order; /* of the axes, which puts the sorted one last */
  LIST(Array) inputs;
} Sorter;

static Sorter sorter_begin(Planner *p, const Node *node, int64_t axis) {
  const Value *first = operand(node, 0);
  Sorter sorter = {NEW(p->arena, Sort), dims_other_axes(rank_of(first), INTS(axis))};
  dims_push(&sorter.order, axis);
  sorter.sort->length = shape_of(first).at[axis];
  sorter.sort->rows = elements_of(first) / sorter.sort->length;
  sorter.sort->kept = shape_of(result(node, 0)).at[axis];
  return sorter;
}

static void add_array(Planner *p, Sorter *sorter, Array array) {
  PUSH(p->arena, sorter->inputs, array_dense(p, array_transpose(p, array, VIEW(sorter->order))));
  PUSH(p->arena, sorter->sort->sizes, (int64_t)dtype_size(array.type.dtype));
}

static void add_key(Planner *p, Sorter *sorter, Array key, bool is_descending) {
  key = array_convert(p, key, native_dtype(key.type.dtype));
  PUSH(p->arena, sorter->inputs, key);
  PUSH(p->arena, sorter->sort->keys, (Key){key.type.dtype, is_descending});
}

static void sorter_finish(Planner *p, const Sorter *sorter) {
  Step *step = step_add(p, run_sort, sorter->sort);
  FOR_EACH (input, sorter->inputs) step_read(p, step, input);
  Dims back = dims_inverse(VIEW(sorter->order));
  FOR_EACH (value, p->node->results) {
    Dims shape = dims_pick(shape_of(value), VIEW(sorter->order));
    define(p, value, array_transpose(p, step_write(p, step, (Type){dtype_of(value), VIEW(shape)}), VIEW(back)));
  }
}

/* The comparator's computation of a key, on whole arrays. Under the partial order, -0 equals 0. */
static Status add_computed_key(Planner *p, Sorter *sorter, const Region *comparator, SortKey key) {
  Array *arguments = NEW_ARRAY(p->arena, Array, comparator->params.count);
  for (int i = 0; i < comparator->params.count; i++) arguments[i] = sorter->inputs.at[i / 2];
  Builder b = build_begin(p->arena, p->node->location);
  const Value **params = NEW_ARRAY(p->arena, const Value *, comparator->params.count);
  FOR_EACH (param, comparator->params) params[param_index] = build_param(&b, param->type);
  Region upto_key = *comparator;
  upto_key.results = VALUES(key.value);
  const Value *x = build_inline(&b, &upto_key, (Values){comparator->params.count, params}).at[0];
  if (!key.has_total_order) {
    const Value *zero = build_splat(&b, x->type, 0);
    x = build_select(&b, build_compare(&b, COMPARE_EQ, x, zero), zero, x);
  }
  Array keys = {0};
  TRY(array_map(p, build_end(&b, VALUES(x)), arguments, &keys));
  add_key(p, sorter, keys, key.is_descending);
  return OK;
}

static Status plan_sort_along(Planner *p, const Node *node, int64_t axis) {
  const Region *comparator = node->regions.at[0];
  Sorter sorter = sorter_begin(p, node, axis);
  for (int i = 0; i < node->results.count; i++) add_array(p, &sorter, array_of(p, operand(node, i)));
  SortKeys keys = comparator_keys(p->arena, comparator);
  FOR_EACH (key, keys) TRY(add_computed_key(p, &sorter, comparator, key));
  if (!keys.count) TRY(body_compile(p->arena, comparator, &sorter.sort->comparator));
  sorter_finish(p, &sorter);
  return OK;
}

Status plan_sort(Planner *p, const Node *node) {
  return plan_sort_along(p, node, node_int(node, ATTR_AXIS));
}

Status plan_top_k(Planner *p, const Node *node) {
  Array x = array_of(p, operand(node, 0));
  int last = x.type.shape.count - 1;
  Sorter sorter = sorter_begin(p, node, last);
  add_array(p, &sorter, x);
  add_array(p, &sorter, array_along(p, array_iota(p, DT_I32, sorter.sort->length), x.type.shape, last));
  add_key(p, &sorter, sorter.inputs.at[0], /*is_descending=*/true);
  sorter_finish(p, &sorter);
  return OK;
}

/* Custom calls are not verified, so this checks that the call is a sort, cut short along `axis`. */
static bool is_partial_sort(const Node *node, int64_t axis) {
  int count = node->results.count;
  if (count == 0 || node->operands.count != 2 * count || node->regions.count != 1) return false;
  const Region *comparator = node->regions.at[0];
  Ints shape = shape_of(operand(node, 0));
  if (axis < 0 || axis >= shape.count || rank_of(result(node, 0)) != shape.count) return false;
  Dims kept = dims_from(shape);
  kept.at[axis] = MIN(shape_of(result(node, 0)).at[axis], shape.at[axis]);
  bool fits = comparator->params.count == 2 * count && comparator->results.count == 1 &&
              type_equal(comparator->results.at[0]->type, (Type){DT_BOOL});
  for (int i = 0; i < 2 * count && fits; i++) {
    Type type = operand(node, i / 2)->type;
    fits = type.dtype != DT_TOKEN && ints_equal(type.shape, shape) &&
           type_equal(comparator->params.at[i]->type, (Type){type.dtype}) &&
           type_equal(result(node, i / 2)->type, (Type){type.dtype, VIEW(kept)});
  }
  return fits;
}

/* The exact answer meets any recall target. */
Status plan_approx_top_k(Planner *p, const Node *node) {
  const Datum *axis = dict_find(node_dict(node, ATTR_CONFIG), "reduction_dim");
  if (!axis || axis->kind != IS_INT || !is_partial_sort(node, axis->integer)) {
    return status_at(node, status_error(STATUS_INVALID, "ApproxTopK has operands or results of the wrong types"));
  }
  if (elements_of(result(node, 0)) > 0) return plan_sort_along(p, node, axis->integer);
  plan_nothing(p);
  return OK;
}
