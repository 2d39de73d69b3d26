/* dynamic_slice and dynamic_update_slice: one window, whose place is known only at run time. */
#include "host/ops/indices.h"
#include "host/ops/ops.h"

enum { SMALLEST_WINDOW = 256 }; /* bytes; a smaller slice is quicker to copy than to point at */

typedef struct {
  Indexing indexing;
  Walk walk;
  Type array; /* these two are of an update */
  Ints window;
} DynamicSlice;

/* Notes the starts that can matter, and returns them. The node's starts begin at operand `first`. */
static Array *plan_starts(Planner *p, Indexing *indexing, Array array, Ints window, int first) {
  Array *starts = NEW_ARRAY(p->arena, Array, window.count);
  FOR_EACH (size, window) {
    if (size == array.type.shape.at[size_index]) continue;
    Array start = as_indices(p, array_of(p, operand(p->node, first + size_index)));
    indexing->dtype = start.type.dtype;
    starts[indexing->axes.count] = start;
    PUSH(p->arena, indexing->axes, indexed_axis(array, size_index, size, dtype_size(array.type.dtype)));
  }
  return starts;
}

static int64_t window_offset(const Indexing *indexing, void *const *starts) {
  int64_t offset = 0;
  FOR_EACH (axis, indexing->axes) offset += clamped_offset(axis, read_index(starts[axis_index], 0, indexing->dtype));
  return offset;
}

static Status run_dynamic_slice(const void *plan, void *const *inputs, void *const *outputs) {
  const DynamicSlice *slice = plan;
  walk_copy(&slice->walk, outputs[0], (char *)inputs[0] + window_offset(&slice->indexing, inputs + 1));
  return OK;
}

/* Points the output into the operand, which it keeps alive. This is how a scan reads stacked weights. */
static Status run_window(const Step *step, Frame *frame) {
  const DynamicSlice *slice = step->plan;
  FOR_EACH (input, step->inputs) frame->pointers[input_index] = frame_data(frame, input);
  const Slot *source = &frame->slots[step->inputs.at[0].slot];
  Slot *window = &frame->slots[step->outputs.at[0].slot];
  slot_borrow(window, source);
  if (source->owns_blob) slot_adopt(window, blob_retain(source->blob));
  window->data = (char *)frame->pointers[0] + window_offset(&slice->indexing, frame->pointers + 1);
  return OK;
}

Status plan_dynamic_slice(Planner *p, const Node *node) {
  Array x = array_of(p, operand(node, 0));
  Type type = result(node, 0)->type;
  DynamicSlice *slice = NEW(p->arena, DynamicSlice);
  const Array *starts = plan_starts(p, &slice->indexing, x, type.shape, /*first=*/1);
  Step *step = step_add(p, NULL, slice);
  step_read(p, step, x);
  for (int i = 0; i < slice->indexing.axes.count; i++) step_read(p, step, starts[i]);
  Array out = step_write(p, step, type);
  if (type_bytes(type) < SMALLEST_WINDOW || p->values[operand(node, 0)->id].is_updated) {
    step->kernel = run_dynamic_slice;
    slice->walk = walk_plan_copy(p->arena, type.shape, x.strides, NO_INTS, dtype_size(type.dtype));
  } else {
    step->control = run_window;
    p->slots.at[out.slot].is_window = true;
    out.strides = x.strides;
  }
  define(p, result(node, 0), out);
  return OK;
}

static Status run_dynamic_update(const void *plan, void *const *inputs, void *const *outputs) {
  const DynamicSlice *slice = plan;
  walk_copy(&slice->walk, (char *)outputs[0] + window_offset(&slice->indexing, inputs + 2), inputs[1]);
  return OK;
}

static void note_window(const void *plan, void *const *inputs, Blob *output) {
  const DynamicSlice *slice = plan;
  blob_note_window(output, (size_t)window_offset(&slice->indexing, inputs + 2), slice->array.shape, slice->window,
                   dtype_size(slice->array.dtype));
}

Status plan_dynamic_update_slice(Planner *p, const Node *node) {
  Array update = array_of(p, operand(node, 1));
  if (type_elements(update.type) == 0) {
    define(p, result(node, 0), array_of(p, operand(node, 0)));
    return OK;
  }
  Array x = dense_of(p, operand(node, 0));
  DynamicSlice *slice = NEW(p->arena, DynamicSlice);
  const Array *starts = plan_starts(p, &slice->indexing, x, update.type.shape, /*first=*/2);
  slice->walk = walk_plan_copy(p->arena, update.type.shape, update.strides, x.strides, dtype_size(x.type.dtype));
  slice->array = (Type){x.type.dtype, ints_copy(p->arena, x.type.shape)};
  slice->window = ints_copy(p->arena, update.type.shape);
  Step *step = step_add(p, run_dynamic_update, slice);
  step->note_window = note_window;
  define(p, result(node, 0), step_update(p, step, x));
  step_read(p, step, update);
  for (int i = 0; i < slice->indexing.axes.count; i++) step_read(p, step, starts[i]);
  return OK;
}
