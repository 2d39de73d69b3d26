/* gather and scatter. Each index vector places a window in the operand, and pairs it with one in the other array:
 * gather's result, or scatter's updates. The walks go `from` the operand `to` the other. */
#include "base/cpu.h"
#include "base/parallel.h"
#include "host/body.h"
#include "host/ops/indices.h"
#include "host/ops/ops.h"

typedef struct {
  Indexing indexing;
  Walk batch, window;
} Windows;

/* Dense, with the index vectors last. */
static Array index_vectors(Planner *p, const Value *value) {
  Array indices = array_of(p, value);
  int64_t axis = node_int(p->node, ATTR_INDEX_VECTOR_AXIS);
  if (axis < rank_of(value)) {
    Dims order = dims_other_axes(rank_of(value), INTS(axis));
    dims_push(&order, axis);
    indices = array_transpose(p, indices, VIEW(order));
  }
  return array_dense(p, as_indices(p, indices));
}

/* `other` is the shape of a dense array. Offsets count `size` for each element. */
static Windows plan_windows(Planner *p, Array x, Ints other, DType index_dtype, size_t size) {
  const Node *node = p->node;
  Dims other_strides = dims_strides(other);
  Ints window_axes = node_ints(node, ATTR_WINDOW_AXES);
  Dims dropped = dims_from(node_ints(node, ATTR_COLLAPSED_AXES));
  dims_append(&dropped, node_ints(node, ATTR_OPERAND_BATCH));
  Dims spanned = dims_other_axes(x.type.shape.count, VIEW(dropped));
  Dims shape = dims_pick(other, window_axes);
  Dims from = dims_pick(x.strides, VIEW(spanned));
  Dims to = dims_pick(VIEW(other_strides), window_axes);
  Windows windows = {{index_dtype}, .window = walk_plan(p->arena, VIEW(shape), VIEW(from), VIEW(to), size)};
  FOR_EACH (axis, node_ints(node, ATTR_INDEX_MAP)) {
    int position = ints_find(VIEW(spanned), axis);
    PUSH(p->arena, windows.indexing.axes, indexed_axis(x, axis, position < 0 ? 1 : shape.at[position], size));
  }

  Dims batch_axes = dims_other_axes(other.count, window_axes);
  shape = dims_pick(other, VIEW(batch_axes));
  to = dims_pick(VIEW(other_strides), VIEW(batch_axes));
  from = dims_filled(shape.count, 0);
  FOR_EACH (axis, node_ints(node, ATTR_INDEX_BATCH)) {
    int64_t position = axis > node_int(node, ATTR_INDEX_VECTOR_AXIS) ? axis - 1 : axis;
    from.at[position] = x.strides.at[node_ints(node, ATTR_OPERAND_BATCH).at[axis_index]];
  }
  windows.batch = walk_plan(p->arena, VIEW(shape), VIEW(from), VIEW(to), size);
  return windows;
}

/* Where a block of consecutive windows begin. Finding them together keeps the loops that move data short. */
typedef struct {
  int64_t count;
  Offsets at[BLOCK];      /* with each index clamped, so that the window lies in the operand */
  bool is_outside[BLOCK]; /* it would not have otherwise */
} Places;

ALWAYS_INLINE void add_indices(Places *places, IndexedAxis axis, const void *indices, int64_t first, int64_t step,
                               DType dtype) {
  for (int64_t i = 0, n = places->count; i < n; i++) {
    int64_t start = read_index(indices, first + i * step, dtype);
    places->at[i].from += clamped_offset(axis, start);
    places->is_outside[i] |= (start < 0) | (start > axis.last_start);
  }
}

/* Finds as many as fit of the windows from `first` up to `end`. */
static void find_places(const Windows *windows, const void *indices, int64_t first, int64_t end, Places *places) {
  WalkAxis row = windows->batch.axes[windows->batch.rank - 1];
  int64_t n = places->count = MIN(end - first, BLOCK);
  for (int64_t i = 0; i < n;) {
    Offsets at = walk_offsets(&windows->batch, first + i);
    for (int64_t row_end = MIN(i + row.size - (first + i) % row.size, n); i < row_end; i++) {
      places->at[i] = at;
      at = (Offsets){at.from + row.from, at.to + row.to};
    }
  }
  memset(places->is_outside, false, (size_t)n);
  int64_t step = windows->indexing.axes.count;
  FOR_EACH (axis, windows->indexing.axes) {
    if (windows->indexing.dtype == DT_I32) { /* the usual type gets a loop of its own */
      add_indices(places, axis, indices, first * step + axis_index, step, DT_I32);
    } else {
      add_indices(places, axis, indices, first * step + axis_index, step, windows->indexing.dtype);
    }
  }
}

/* ---- Gather */

typedef struct {
  const Windows *windows;
  const char *x;
  const void *indices;
  char *out;
} GatherRun;

static void copy_windows(const Walk *window, const Places *places, char *out, const char *x) {
  const Offsets *end = places->at + places->count;
  int64_t size = window->element_size;
  if (window->rank == 1 && window->axes[0].from == size && window->axes[0].to == size) {
    int64_t bytes = window->count * size;
    for (const Offsets *at = places->at; at < end; at++) copy_element(out + at->to, x + at->from, bytes);
  } else {
    for (const Offsets *at = places->at; at < end; at++) walk_copy(window, out + at->to, x + at->from);
  }
}

static Status gather_windows(const void *context, int64_t start, int64_t stop) {
  const GatherRun *run = context;
  Places places;
  for (int64_t first = start; first < stop; first += BLOCK) {
    find_places(run->windows, run->indices, first, stop, &places);
    copy_windows(&run->windows->window, &places, run->out, run->x);
  }
  return OK;
}

static Status run_gather(const void *plan, void *const *inputs, void *const *outputs) {
  const Windows *windows = plan;
  int64_t cost = 3000 + windows->window.count * 300;
  return parallel_for(windows->batch.count, cost, gather_windows,
                      &(GatherRun){windows, inputs[0], inputs[1], outputs[0]});
}

static Status run_zeros(const void *bytes, void *const *inputs, void *const *outputs) {
  (void)inputs;
  memset(outputs[0], 0, *(const size_t *)bytes);
  return OK;
}

Status plan_gather(Planner *p, const Node *node) {
  Type type = result(node, 0)->type;
  Array x = array_of(p, operand(node, 0));
  if (type_elements(x.type) == 0) { /* there is nothing to read, and the result is unspecified */
    size_t bytes = type_bytes(type);
    step_write_results(p, step_add(p, run_zeros, arena_copy(p->arena, &bytes, 1, sizeof bytes)));
    return OK;
  }
  Array indices = index_vectors(p, operand(node, 1));
  Windows *windows = NEW(p->arena, Windows);
  *windows = plan_windows(p, x, type.shape, indices.type.dtype, dtype_size(type.dtype));
  define(p, result(node, 0), step_compute(p, run_gather, windows, 2, (Array[]){x, indices}, type));
  return OK;
}

/* ---- Scatter. Its inputs are the operands, the indices and the updates. Windows are applied in order. */

typedef struct {
  Windows windows; /* in elements, since the operands may differ in type */
  Body body;
  bool replaces; /* the body just returns the updates */
  LIST(int64_t) sizes;
} Scatter;

typedef struct {
  const Scatter *scatter;
  void *const *updates, *const *outputs;
  void **arguments;
  BodyRun *body;
} ScatterRun;

static void scatter_row(const ScatterRun *run, Offsets at, int64_t n) {
  const Scatter *scatter = run->scatter;
  int count = scatter->sizes.count;
  FOR_EACH (size, scatter->sizes) {
    void *target = run->arguments[size_index] = (char *)run->outputs[size_index] + at.from * size;
    void *update = run->arguments[count + size_index] = (char *)run->updates[size_index] + at.to * size;
    if (scatter->replaces) memcpy(target, update, (size_t)(n * size));
  }
  if (!scatter->replaces) body_apply(run->body, n, run->arguments, run->arguments);
}

static void scatter_window(const ScatterRun *run, Offsets start) {
  const Walk *window = &run->scatter->windows.window;
  WalkAxis last = window->axes[window->rank - 1];
  int64_t row = last.from == 1 && last.to == 1 ? last.size : 1;
  for (int64_t first = 0; first < window->count; first += row) {
    Offsets at = walk_offsets(window, first);
    for (int64_t done = 0; done < row; done += BLOCK) {
      scatter_row(run, (Offsets){start.from + at.from + done, start.to + at.to + done}, MIN(row - done, BLOCK));
    }
  }
}

/* One element for each index, and one op: a histogram or a segment sum. */
static void scatter_elements(const ScatterRun *run, const Places *places) {
  const Scatter *scatter = run->scatter;
  int64_t size = scatter->sizes.at[0];
  char *out = run->outputs[0];
  const char *updates = run->updates[0];
  LaneKernel kernel = scatter->replaces ? NULL : scatter->body.kernel;
  bool adds_floats = kernel == lane_kernel(OP_ADD, DT_F32);
  for (int64_t i = 0; i < places->count; i++) {
    if (places->is_outside[i]) continue;
    void *target = out + places->at[i].from * size;
    const void *update = updates + places->at[i].to * size;
    if (adds_floats) {
      *(float *)target += *(const float *)update;
    } else if (kernel) {
      kernel(1, target, target, update, NULL, 0);
    } else {
      copy_element(target, update, size);
    }
  }
}

static void scatter_windows(const ScatterRun *run, const Places *places) {
  for (int64_t i = 0; i < places->count; i++) {
    if (!places->is_outside[i]) scatter_window(run, places->at[i]);
  }
}

static Status run_scatter(const void *plan, void *const *inputs, void *const *outputs) {
  const Scatter *scatter = plan;
  const Windows *windows = &scatter->windows;
  int count = scatter->sizes.count;
  bool is_plain = count == 1 && windows->window.count == 1 && (scatter->replaces || scatter->body.kernel);
  BodyRun body;
  TRY(body_open(&body, &scatter->body, MIN(windows->window.count, BLOCK)));
  ScatterRun run = {scatter, inputs + count + 1, outputs, body.pointers, &body};
  Places places;
  for (int64_t first = 0; first < windows->batch.count; first += BLOCK) {
    find_places(windows, inputs[count], first, windows->batch.count, &places);
    (is_plain ? scatter_elements : scatter_windows)(&run, &places);
  }
  return body_close(&body);
}

Status plan_scatter(Planner *p, const Node *node) {
  int count = node->results.count;
  const Region *region = node->regions.at[0];
  Scatter *scatter = NEW(p->arena, Scatter);
  TRY(body_compile(p->arena, region, &scatter->body));
  scatter->replaces = true;
  Array *arrays = NEW_ARRAY(p->arena, Array, 2 * count);
  FOR_EACH (value, region->results) {
    int i = value_index;
    scatter->replaces &= value == region->params.at[count + i];
    PUSH(p->arena, scatter->sizes, (int64_t)dtype_size(dtype_of(value)));
    arrays[i] = array_convert(p, dense_of(p, operand(node, i)), dtype_of(value));
    arrays[count + i] = array_convert(p, dense_of(p, operand(node, count + 1 + i)), dtype_of(value));
  }
  Array indices = index_vectors(p, operand(node, count));
  scatter->windows = plan_windows(p, arrays[0], arrays[count].type.shape, indices.type.dtype, /*size=*/1);
  Step *step = step_add(p, run_scatter, scatter);
  FOR_EACH (value, node->results) define(p, value, step_update(p, step, arrays[value_index]));
  step_read(p, step, indices);
  for (int i = 0; i < count; i++) step_read(p, step, arrays[count + i]);
  return OK;
}
