/* Applies a scalar region to rows of elements: as a formula if it fits one, and otherwise as a routine. */
#include "host/body.h"

#include "host/elementwise/fuse.h"

static bool fits_formula(const Region *region) {
  FOR_EACH (node, region->nodes) {
    if (node->op != OP_CONSTANT && !is_fusible(node)) return false;
    if (elements_of(result(node, 0)) != 1) return false;
  }
  return true;
}

static void build_formula(Arena *arena, Body *body) {
  const Region *region = body->region;
  Formula *f = &body->formula;
  int *registers = NEW_ARRAY(arena, int, region->value_count);
  FOR_EACH (param, region->params) registers[param->id] = formula_input(f, dtype_of(param));
  FOR_EACH (node, region->nodes) {
    if (node->op == OP_CONSTANT) PUSH(arena, body->constants, node_constant(node)->data);
    registers[result(node, 0)->id] = node->op == OP_CONSTANT ? formula_input(f, dtype_of(result(node, 0)))
                                                             : formula_apply_mapped(f, node, registers);
  }
  FOR_EACH (value, region->results) formula_output(f, registers[value->id]);
  formula_finish(f);
}

Status body_compile(Arena *arena, const Region *region, Body *body) {
  *body = (Body){region, .formula = {arena}};
  if (!region_is_binary_op(region, &body->op) || dtype_of(region->results.at[0]) != dtype_of(region->params.at[0])) {
    body->op = OP_COUNT;
  } else {
    body->kernel = lane_kernel(body->op, dtype_of(region->params.at[0]));
  }
  if (body->kernel) return OK;
  if (fits_formula(region)) {
    build_formula(arena, body);
    if (!body->formula.unsupported) return OK;
  }
  return routine_compile(arena, region, &body->routine);
}

Status body_open(BodyRun *run, const Body *body, int64_t lanes) {
  run->body = body;
  run->status = OK;
  int pointer_count = body->region->params.count + body->region->results.count;
  TRY(scratch_open(&run->scratch, &body->formula, MAX(lanes, 1), pointer_count));
  run->pointers = run->scratch.registers + body->formula.registers.count;
  FOR_EACH (constant, body->constants) {
    int reg = body->formula.inputs.at[body->region->params.count + constant_index];
    fill_row(run->scratch.registers[reg], constant, run->scratch.lanes,
             (int64_t)dtype_size(body->formula.registers.at[reg].dtype));
  }
  return OK;
}

Status body_close(BodyRun *run) {
  scratch_close(&run->scratch);
  return run->status;
}

/* NOLINTBEGIN(clang-analyzer-core.*): callers pass a pointer for each of the body's parameters and results */
static Status apply_routine(const Body *body, int64_t n, void *const *arguments, void *const *results) {
  Frame frame;
  Status status = frame_open(&frame, body->routine, /*context=*/NULL);
  for (int64_t lane = 0; lane < n && !status; lane++) {
    FOR_EACH (param, body->region->params) {
      size_t size = type_bytes(param->type);
      Slot argument = {.data = (char *)arguments[param_index] + (size_t)lane * size};
      slot_receive(&frame.slots[param_index], &argument, (Input){.bytes = size});
    }
    status = frame_run(&frame);
    FOR_EACH (input, body->routine->results) {
      if (!status)
        memcpy((char *)results[input_index] + (size_t)lane * input.bytes, frame_data(&frame, input), input.bytes);
    }
    FOR_EACH (input, body->routine->results) slot_release(&frame.slots[input.slot]);
  }
  frame_close(&frame);
  return status;
}

void body_apply(BodyRun *run, int64_t n, void *const *arguments, void *const *results) {
  const Body *body = run->body;
  if (body->kernel) {
    body->kernel(n, results[0], arguments[0], arguments[1], NULL, 0);
  } else if (body->routine) {
    if (!run->status) run->status = apply_routine(body, n, arguments, results);
  } else {
    const Formula *f = &body->formula;
    void **registers = run->scratch.registers;
    for (int i = 0; i < body->region->params.count; i++) registers[f->inputs.at[i]] = arguments[i];
    formula_run(f, registers, n);
    FOR_EACH (reg, f->outputs) {
      memcpy(results[reg_index], registers[reg], (size_t)n * dtype_size(f->registers.at[reg].dtype));
    }
  }
}
/* NOLINTEND(clang-analyzer-core.*) */

void body_combine(BodyRun *run, int64_t n, void *out, const void *x, const void *y) {
  if (run->body->kernel) {
    run->body->kernel(n, out, x, y, NULL, 0);
    return;
  }
  int64_t size = (int64_t)dtype_size(dtype_of(run->body->region->params.at[0]));
  int64_t lanes = MIN(run->scratch.lanes, BLOCK);
  for (int64_t i = 0; i < n; i += lanes) {
    void *arguments[] = {(char *)x + i * size, (char *)y + i * size};
    body_apply(run, MIN(n - i, lanes), arguments, (void *[]){(char *)out + i * size});
  }
}
