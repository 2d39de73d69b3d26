/* Compiles, runs and adopts the graphs that may stand in for a planned one. */
#include "host/call.h"
#include "ir/build.h"
#include "runtime/launch_state.h"

/* In float64, since the factor may be beyond the range of the argument's own type. */
static Status multiply_argument(Arena *arena, Type type, double factor, Blob **argument) {
  Builder b = build_begin(arena, (Location){0});
  const Value *scaled = build_with_number(&b, OP_MULTIPLY, build_convert(&b, build_param(&b, type), DT_F64), factor);
  Blob **made = NULL;
  TRY(host_call_once(arena, build_end(&b, VALUES(build_convert(&b, scaled, type.dtype))), argument, &made));
  *argument = made[0];
  return OK;
}

Status rescaled_arguments(Call *call, const Rescaled *rescaled, Blob *const **arguments) {
  *arguments = call->inputs;
  if (!rescaled->region) return OK;
  Values params = call->launch->planned->region->params;
  Blob **made = NEW_ARRAY(&call->arena, Blob *, params.count + rescaled->factors.count);
  FOR_EACH (param, params) {
    made[param->index] = call->inputs[param->index];
    double factor = rescaled->param_factors[param->index];
    if (factor != 1) TRY(multiply_argument(&call->arena, param->type, factor, &made[param->index]));
  }
  FOR_EACH (factor, rescaled->factors) {
    Blob *scalar = made[params.count + factor_index] = blob_in_arena(&call->arena, sizeof(float));
    *(float *)scalar->data = (float)factor;
  }
  *arguments = made;
  return OK;
}

Status variant_run(Call *call, const Variant *variant, Run *run) {
  Blob *const *arguments = NULL;
  TRY(rescaled_arguments(call, &variant->rescaled, &arguments));
  return npu_graph_run(&call->arena, variant->graph, arguments, variant->rescaled.result_factors, run);
}

static void clear_variant(void *variant) {
  arena_clear(&((Variant *)variant)->arena);
}

Variant *variant_create(Call *call) {
  Variant *variant = NEW(&call->arena, Variant);
  arena_defer(&call->arena, clear_variant, variant);
  return variant;
}

Status variant_compile(Call *call, Variant *variant, const Region *region, Schedule schedule) {
  Toolchain toolchain = toolchain_for(&call->launch->request);
  Candidate *candidate = NEW(&variant->arena, Candidate);
  *candidate = (Candidate){region, schedule, call->launch->planned->standalone};
  variant->candidate = candidate;
  TRY(candidate_compile(&variant->arena, toolchain, candidate));
  return candidate->refusal ? OK : npu_graph_create(&variant->arena, candidate, &variant->graph);
}

void variant_adopt(Launch *launch, Variant *variant) {
  arena_clear(&launch->variant.arena);
  launch->variant = *variant;
  launch->verified = NULL;
  variant->arena = (Arena){0};
}
