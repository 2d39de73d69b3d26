/* Work that is done elsewhere: on the NPU, in the user's program, or by a library routine. */
#include <string.h>

#include "base/cpu.h"
#include "host/linalg/linalg.h"
#include "host/ops/ops.h"

/* Has the signature of HostContext.launch. */
static Status run_region_here(void *context, const Node *node, Blob *const *inputs, Blob **outputs) {
  HostProgram *program = NULL;
  TRY(host_compile(node->regions.at[0], &program));
  for (int i = 0; i < node->operands.count; i++) blob_retain(inputs[i]);
  Status status = host_run(program, context, (Blob **)inputs, outputs);
  host_program_destroy(program);
  return status;
}

static Status call_out(const Node *node, const HostContext *context, Blob *const *inputs, Blob **outputs) {
  if (node->op == OP_LAUNCH) {
    return context->launch ? context->launch(context->launcher, node, inputs, outputs)
                           : run_region_here((void *)context, node, inputs, outputs);
  }
  if (context->callback) return status_at(node, context->callback(context->caller, node, inputs, outputs));
  return status_at(node, status_error(STATUS_PRECONDITION, "callbacks cannot run here"));
}

static Status run_external(const Step *step, Frame *frame) {
  Blob **inputs = (Blob **)frame->pointers;
  Blob **outputs = inputs + step->inputs.count;
  Status status = OK;
  FOR_EACH (input, step->inputs) {
    inputs[input_index] = NULL;
    if (!status) status = frame_export(frame, input, &inputs[input_index]);
  }
  FloatMode mode = float_mode_flush_denormals(false);
  if (!status) status = call_out(step->node, frame->context, inputs, outputs);
  float_mode_set(mode);
  for (int i = 0; i < step->inputs.count; i++) blob_release(inputs[i]);
  TRY(status);
  FOR_EACH (output, step->outputs) slot_adopt(&frame->slots[output.slot], outputs[output_index]);
  return OK;
}

Status plan_launch(Planner *p, const Node *node) {
  (void)node;
  step_for_node(p, whole_of)->control = run_external;
  return OK;
}

Status plan_library_call(Planner *p, const Node *node) {
  Step *step = step_for_node(p, dense_of);
  return status_at(node, linalg_plan(p->arena, node, &step->kernel, &step->plan));
}

static bool is_python_callback(const Node *node) {
  return node->op == OP_CUSTOM_CALL && strcmp(node_string(node, ATTR_TARGET), "jax_qnn_python_callback") == 0;
}

bool region_has_callbacks(const Region *region) {
  FOR_EACH (node, region->nodes) {
    if (is_python_callback(node)) return true;
    FOR_EACH (inner, node->regions) {
      if (region_has_callbacks(inner)) return true;
    }
  }
  return false;
}

Status plan_custom_call(Planner *p, const Node *node) {
  if (is_python_callback(node)) return plan_launch(p, node);
  bool is_top_k = strcmp(node_string(node, ATTR_TARGET), "ApproxTopK") == 0;
  return is_top_k ? plan_approx_top_k(p, node) : plan_library_call(p, node);
}
