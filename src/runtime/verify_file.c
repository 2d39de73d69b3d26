#include "runtime/verify_file.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "compiler/verified.h"
#include "passes/hazards.h"
#include "passes/match.h"
#include "passes/quantized.h"
#include "passes/ranges.h"

Status only_jumps_differ(Call *call, const Run *run, bool *only_jumps) {
  *only_jumps = false;
  if (run->outcome != RUN_CLEAN) return OK;
  FOR_EACH (value, call->launch->planned->region->results) {
    if (call->reference.sensitivities[value_index].may_jump) continue;
    double error =
        error_of_results(&call->arena, VALUES(value), run->results + value_index, call->expected + value_index);
    if (error > (dtype_is_float(dtype_of(value)) ? WRONG_ERROR : 0)) return OK;
  }
  Verdict verdict;
  TRY(reference_judge(&call->reference, run->results, &verdict));
  *only_jumps = verdict.wrong_result < 0;
  return OK;
}

static bool proves_nothing(Call *call) {
  const Candidate *graph = call->launch->planned;
  bool *is_input = NEW_ARRAY(&call->arena, bool, graph->region->params.count);
  FOR_EACH (index, graph->lowered.input_params) is_input[index] = true;
  return is_example_plain(graph->region->params, is_input, call->inputs);
}

static Status warn_of_misses(Call *call) {
  Launch *launch = call->launch;
  const Region *region = launch->planned->region;
  Verdict verdict;
  TRY(reference_judge_closely(&call->reference, call->run.results, &verdict));
  if (verdict.wrong_result < 0) return OK;
  const Node *maker = region->results.at[verdict.wrong_result]->node;
  return warn_about(
      &call->arena, launch, maker ? maker->location.origin : main_op(launch),
      arena_printf(&call->arena,
                   "on these arguments, %s, though a TPU would get them right. The file computes all in "
                   "float16, which loses what is small beside the rest. A bundle leaves such steps to the host.",
                   verdict_text(&call->reference, verdict)));
}

/* The measure allows for an activation's tail, since a call computes it on the host where that counts. */
static Status warn_of_lost_channels(Call *call, bool *has_warned) {
  const Region *region = call->launch->planned->region;
  FOR_EACH (value, region->results) {
    if (!value->node || !call->reference.sensitivities[value_index].fades) continue;
    int64_t count =
        count_lost_channels(&call->arena, value->type, call->run.results[value_index], call->expected[value_index]);
    if (!count) continue;
    *has_warned = true;
    return warn_about(&call->arena, call->launch, value->node->location.origin,
                      arena_printf(&call->arena,
                                   "on these arguments, %" PRId64 " channels of result %d are too small for float16 in "
                                   "every row. If they count, leave the last activation out of the function, and have "
                                   "the app do it.",
                                   count, value_index));
  }
  return OK;
}

static const Node *find_tiny_bias(Arena *arena, const Region *region) {
  Ranges *ranges = ranges_create(arena, region);
  FOR_EACH (node, region->nodes) {
    if (node->op != OP_ADD || result(node, 0)->is_constant) continue;
    int side = operand(node, 0)->is_constant ? 0 : 1;
    const Node *signal = strip_moves(operand(node, 1 - side))->node;
    if (!operand(node, side)->is_constant || !signal || !is_product(signal)) continue;
    double peak = range_peak(range_of(ranges, operand(node, side)));
    if (peak > 0 && peak < NPU_SMALLEST_NORMAL) return node;
  }
  return NULL;
}

/* A bias that the NPU drops is nothing beside the example's signal, and our library warns of far smaller inputs. But it
 * must take zeros in silence, as an empty cache or a warm-up is, and then that bias may be all the signal there is. */
static Status warn_of_tiny_bias(Call *call) {
  Launch *launch = call->launch;
  const Region *region = launch->planned->region;
  const Node *sum = find_tiny_bias(&call->arena, region);
  if (!sum) return OK;
  Blob **inputs = arena_copy(&call->arena, call->inputs, (size_t)region->params.count, sizeof(Blob *));
  FOR_EACH (index, launch->planned->lowered.input_params) {
    Type type = region->params.at[index]->type;
    if (!dtype_is_float(type.dtype)) continue;
    inputs[index] = blob_in_arena(&call->arena, type_bytes(type));
    memset(inputs[index]->data, 0, inputs[index]->size);
  }
  Blob *const *example = call->inputs;
  Run run;
  call->inputs = inputs;
  Status status = variant_run(call, &launch->variant, &run);
  call->inputs = example;
  if (status || run.outcome != RUN_CLEAN) return status;
  Reference reference = {&call->arena, launch->request.module->main, launch->plan->prepared, inputs,
                         launch->request.cancelled};
  Verdict verdict;
  TRY(reference_compute(&reference));
  TRY(reference_judge(&reference, run.results, &verdict));
  if (verdict.wrong_result < 0) return OK;
  return warn_about(
      &call->arena, launch, sum->location.origin,
      arena_printf(&call->arena, "its bias is too small for float16, and that shows if the inputs are all 0: %s.",
                   verdict_text(&reference, verdict)));
}

static Status warn_of_hazards(Call *call) {
  const Region *region = call->launch->planned->region;
  const Hazard *hazards = find_hazards(&call->arena, region);
  FOR_EACH (node, region->nodes) {
    if (!hazards[node->id].is_grave) continue;
    return warn_about(&call->arena, call->launch, node->location.origin,
                      arena_printf(&call->arena,
                                   "%s. The file computes all in float16, so leave this step out of the function, and "
                                   "have the app do it.",
                                   hazards[node->id].reason));
  }
  return OK;
}

Status conclude_for_file(Call *call) {
  const Launch *launch = call->launch;
  bool has_ops = main_op(launch) >= 0;
  if (has_ops) TRY(warn_of_hazards(call));
  if (has_ops && proves_nothing(call)) {
    call->settled->error = NAN;
    return warn_about(&call->arena, launch, main_op(launch),
                      "each argument of the example holds one number over and over, which verifies nothing, so the "
                      "manifest calls the file unverified. Export with real data.");
  }
  call->settled->vouched = launch->verified;
  call->settled->error =
      error_of_results(&call->arena, launch->planned->region->results, call->run.results, call->expected);
  if (!has_ops || has_quantized_activations(launch->planned->region)) return OK;
  bool has_warned = false;
  TRY(warn_of_lost_channels(call, &has_warned));
  if (!has_warned) TRY(warn_of_misses(call));
  return warn_of_tiny_bias(call);
}
