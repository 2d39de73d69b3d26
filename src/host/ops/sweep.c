/* Reductions by any body, in the order of their elements. */
#include "host/ops/sweep.h"

#include "base/parallel.h"
#include "host/body.h"

/* The step's inputs are the arrays, the mask if any, and then the initial values. */
typedef struct {
  Body body;
  int count;
  LIST(Swept) arrays;
} Sweep;

typedef struct {
  const Sweep *sweep;
  void *const *inputs, *const *outputs;
} SweepRun;

enum { ROOM_BYTES = 16 * BLOCK };

const void *swept_read(const Swept *swept, const void *data, int64_t element, int64_t start, int64_t n, void *room) {
  const char *first = (const char *)data + walk_offsets(&swept->elements, element).from;
  return walk_read(&swept->results, first, start, n, room);
}

static const void *read_input(const SweepRun *run, int i, int64_t element, int64_t start, int64_t n, char *rooms) {
  return swept_read(&run->sweep->arrays.at[i], run->inputs[i], element, start, n, rooms + (ptrdiff_t)i * ROOM_BYTES);
}

static void sweep_block(const SweepRun *run, BodyRun *body, char *rooms, int64_t start, int64_t n) {
  const Sweep *sweep = run->sweep;
  int count = sweep->count;
  void **totals = body->pointers;
  void **elements = totals + count;
  for (int i = 0; i < count; i++) {
    int64_t size = sweep->arrays.at[i].results.element_size;
    totals[i] = (char *)run->outputs[i] + start * size;
    fill_row(totals[i], run->inputs[sweep->arrays.count + i], n, size);
  }
  for (int64_t element = 0; element < sweep->arrays.at[0].elements.count; element++) {
    for (int i = 0; i < count; i++) elements[i] = (void *)read_input(run, i, element, start, n, rooms);
    if (sweep->arrays.count == count) {
      body_apply(body, n, totals, totals);
      continue;
    }
    void **candidates = elements + count;
    for (int i = 0; i < count; i++) candidates[i] = rooms + (ptrdiff_t)i * ROOM_BYTES;
    body_apply(body, n, totals, candidates);
    const void *mask = read_input(run, count, element, start, n, rooms);
    for (int i = 0; i < count; i++) {
      select_lanes((size_t)sweep->arrays.at[i].results.element_size)(n, totals[i], mask, candidates[i], totals[i], 0);
    }
  }
}

static Status sweep_blocks(const void *context, int64_t first_block, int64_t end_block) {
  const SweepRun *run = context;
  int64_t count = run->sweep->arrays.at[0].results.count;
  Blob *rooms = NULL;
  TRY(blob_create((size_t)run->sweep->arrays.count * ROOM_BYTES, &rooms));
  BodyRun body;
  Status status = body_open(&body, &run->sweep->body, MIN(count, BLOCK));
  for (int64_t block = first_block; block < end_block && !status; block++) {
    sweep_block(run, &body, rooms->data, block * BLOCK, MIN(count - block * BLOCK, BLOCK));
  }
  blob_release(rooms);
  return status ? status : body_close(&body);
}

static Status run_sweep(const void *plan, void *const *inputs, void *const *outputs) {
  const Sweep *sweep = plan;
  Swept first = sweep->arrays.at[0];
  return parallel_for((first.results.count + BLOCK - 1) / BLOCK, first.elements.count * sweep->count * BLOCK * 300,
                      sweep_blocks, &(SweepRun){sweep, inputs, outputs});
}

Swept swept_plan(Planner *p, Array array, int rank) {
  Ints shape = array.type.shape;
  size_t size = dtype_size(array.type.dtype);
  return (Swept){walk_plan(p->arena, ints_range(shape, 0, rank), ints_range(array.strides, 0, rank), NO_INTS, size),
                 walk_plan(p->arena, ints_range(shape, rank, shape.count), ints_range(array.strides, rank, shape.count),
                           NO_INTS, size)};
}

Array reduction_initial(Planner *p, const Node *node, int index) {
  return array_convert(p, array_of(p, operand(node, node->results.count + index)), dtype_of(result(node, index)));
}

Array reduction_input(Planner *p, const Node *node, int index) {
  return array_convert(p, array_of(p, operand(node, index)), dtype_of(result(node, index)));
}

Status plan_sweep(Planner *p, const Node *node, const Array *inputs, const Array *mask) {
  Sweep *sweep = NEW(p->arena, Sweep);
  sweep->count = node->results.count;
  TRY(body_compile(p->arena, node->regions.at[0], &sweep->body));
  Array *initials = NEW_ARRAY(p->arena, Array, sweep->count);
  for (int i = 0; i < sweep->count; i++) initials[i] = reduction_initial(p, node, i);
  Step *step = step_add(p, run_sweep, sweep);
  int array_count = mask ? sweep->count + 1 : sweep->count;
  for (int i = 0; i < array_count; i++) {
    Array array = i < sweep->count ? inputs[i] : *mask;
    PUSH(p->arena, sweep->arrays, swept_plan(p, array, rank_of(result(node, 0))));
    step_read(p, step, array);
  }
  for (int i = 0; i < sweep->count; i++) step_read(p, step, initials[i]);
  step_write_results(p, step);
  return OK;
}
