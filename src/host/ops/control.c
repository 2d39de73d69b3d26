/* Loops and branches. */
#include "host/ops/ops.h"

/* Compiles the node's regions, and adds a step that passes them its operands. */
static Status plan_regions(Planner *p, const Node *node, Control control) {
  const Routine **routines = NEW_ARRAY(p->arena, const Routine *, node->regions.count);
  FOR_EACH (region, node->regions) {
    TRY(routine_compile(p->arena, region, &routines[region_index]));
    p->routine->temporary_bytes = MAX(p->routine->temporary_bytes, routines[region_index]->temporary_bytes);
  }
  Step *step = step_for_node(p, whole_of);
  step->control = control;
  step->plan = routines;
  return OK;
}

static Status run_case(const Step *step, Frame *frame) {
  const Routine *const *branches = step->plan;
  int count = step->node->regions.count;
  int32_t index = *(const int32_t *)frame_data(frame, step->inputs.at[0]);
  Frame branch;
  TRY(frame_open(&branch, branches[index >= 0 && index < count ? index : count - 1], frame->context));
  for (int i = 1; i < step->inputs.count; i++) slot_receive(&branch.slots[i - 1], frame->slots, step->inputs.at[i]);
  Status status = frame_run(&branch);
  for (int i = 0; i < step->outputs.count && !status; i++) {
    slot_receive(&frame->slots[step->outputs.at[i].slot], branch.slots, branch.routine->results.at[i]);
  }
  frame_close(&branch);
  return status;
}

Status plan_case(Planner *p, const Node *node) {
  return plan_regions(p, node, run_case);
}

/* Between iterations, the state lives in the loop's own output slots. The body takes it over, so it can update it in
 * place. */
static Status run_body(const Step *step, Slot *slots, Frame *body) {
  const Input *results = body->routine->results.at;
  FOR_EACH (state, step->outputs) {
    slot_receive(&body->slots[state_index], slots, (Input){state.slot, 0, state.bytes, .is_last = true});
  }
  TRY(frame_run(body));
  FOR_EACH (state, step->outputs) slot_receive(&slots[state.slot], body->slots, results[state_index]);
  for (int i = 0; i < step->outputs.count; i++) slot_release(&body->slots[results[i].slot]);
  return OK;
}

static Status run_condition(const Step *step, const Slot *slots, Frame *condition, bool *holds) {
  FOR_EACH (state, step->outputs) slot_borrow(&condition->slots[state_index], &slots[state.slot]);
  TRY(frame_run(condition));
  Input flag = condition->routine->results.at[0];
  *holds = *frame_data(condition, flag);
  slot_release(&condition->slots[flag.slot]);
  return OK;
}

static Status iterate(const Step *step, Frame *frame, Frame *condition, Frame *body) {
  FOR_EACH (input, step->inputs) {
    if (input_index < step->outputs.count) {
      slot_receive(&frame->slots[step->outputs.at[input_index].slot], frame->slots, input);
    } else {
      slot_borrow(&condition->slots[input_index], &frame->slots[input.slot]);
      slot_borrow(&body->slots[input_index], &frame->slots[input.slot]);
    }
  }
  while (!frame_is_cancelled(frame)) { /* its routines check too, but may have no steps */
    bool holds = false;
    TRY(run_condition(step, frame->slots, condition, &holds));
    if (!holds) return OK;
    TRY(run_body(step, frame->slots, body));
  }
  return status_at(step->node, status_error(STATUS_CANCELLED, "the loop was cancelled"));
}

static Status run_while(const Step *step, Frame *frame) {
  const Routine *const *routines = step->plan;
  Frame condition;
  Frame body;
  TRY(frame_open(&condition, routines[0], frame->context));
  Status status = frame_open(&body, routines[1], frame->context);
  if (!status) status = iterate(step, frame, &condition, &body);
  frame_close(&body);
  frame_close(&condition);
  return status;
}

Status plan_while(Planner *p, const Node *node) {
  return plan_regions(p, node, run_while);
}
