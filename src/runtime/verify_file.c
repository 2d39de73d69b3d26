#include "runtime/verify_file.h"

#include <math.h>

#include "compiler/verified.h"
#include "passes/hazards.h"
#include "passes/quantized.h"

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
  Verdict verdict = {.wrong_result = -1};
  if (!has_quantized_activations(region)) TRY(reference_judge(&call->reference, call->run.results, &verdict));
  if (verdict.wrong_result < 0) return OK;
  const Node *maker = region->results.at[verdict.wrong_result]->node;
  return warn_about(&call->arena, launch, maker ? maker->location.origin : main_op(launch),
                    arena_printf(&call->arena,
                                 "on these arguments, %s, though a TPU would get them right. The file computes all in "
                                 "float16, which loses what is small beside the rest.",
                                 verdict_text(&call->reference, verdict)));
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
  return has_ops ? warn_of_misses(call) : OK;
}
