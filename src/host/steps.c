/* Steps, and the values that they read and write. */
#include "host/planner.h"

Input input_of(Array array) {
  return (Input){array.slot, array.offset * (int64_t)dtype_size(array.type.dtype), type_bytes(array.type)};
}

Step *step_add(Planner *p, Kernel kernel, const void *plan) {
  Step *step = NEW(p->arena, Step);
  *step = (Step){.kernel = kernel, .plan = plan, .node = p->node};
  PUSH(p->arena, p->routine->steps, step);
  return step;
}

void step_read(Planner *p, Step *step, Array array) {
  PUSH(p->arena, step->inputs, input_of(array));
}

Array step_write(Planner *p, Step *step, Type type) {
  Array array = new_array(p, type);
  PUSH(p->arena, step->outputs, (Output){array.slot, type_bytes(type)});
  return array;
}

Array step_update(Planner *p, Step *step, Array array) {
  Array updated = step_write(p, step, array.type);
  Output *output = &step->outputs.at[step->outputs.count - 1];
  output->is_update = true;
  PUSH(p->arena, output->reusable, step->inputs.count);
  step_read(p, step, array);
  return updated;
}

Array step_compute(Planner *p, Kernel kernel, const void *plan, int input_count, const Array *inputs, Type type) {
  Step *step = step_add(p, kernel, plan);
  for (int i = 0; i < input_count; i++) step_read(p, step, inputs[i]);
  return step_write(p, step, type);
}

void step_write_results(Planner *p, Step *step) {
  FOR_EACH (value, p->node->results) define(p, value, step_write(p, step, value->type));
}

Step *step_for_node(Planner *p, Array (*form)(Planner *p, const Value *value)) {
  FOR_EACH (value, p->node->operands) form(p, value); /* any copies come before the step */
  Step *step = step_add(p, NULL, NULL);
  FOR_EACH (value, p->node->operands) step_read(p, step, form(p, value));
  step_write_results(p, step);
  return step;
}

static Status run_nothing(const void *plan, void *const *inputs, void *const *outputs) {
  (void)plan, (void)inputs, (void)outputs;
  return OK;
}

void plan_nothing(Planner *p) {
  step_write_results(p, step_add(p, run_nothing, NULL));
}

Array array_of(const Planner *p, const Value *value) {
  return p->values[value->id].array;
}

void define(Planner *p, const Value *value, Array array) {
  p->values[value->id].array = array;
}

static Array copy_of(Planner *p, const Value *value) {
  ValueInfo *info = &p->values[value->id];
  if (!info->dense.slot) info->dense = array_copy(p, info->array);
  return info->dense;
}

Array dense_of(Planner *p, const Value *value) {
  return array_is_dense(array_of(p, value)) ? array_of(p, value) : copy_of(p, value);
}

Array whole_of(Planner *p, const Value *value) {
  return array_is_whole(p, array_of(p, value)) ? array_of(p, value) : copy_of(p, value);
}
