/* Compiles, runs and adopts the graphs that may stand in for a planned one. */
#include "runtime/launch_state.h"

Blob *const *rescaled_arguments(Call *call, const Rescaled *rescaled) {
  if (!rescaled->region) return call->inputs;
  Values params = rescaled->region->params;
  int first_factor = params.count - rescaled->factors.count;
  Blob **arguments = NEW_ARRAY(&call->arena, Blob *, params.count);
  for (int i = 0; i < params.count; i++) {
    arguments[i] = i < first_factor ? call->inputs[i] : blob_in_arena(&call->arena, type_bytes(params.at[i]->type));
    if (i < first_factor) continue;
    double factor = rescaled->factors.at[i - first_factor];
    if (dtype_of(params.at[i]) == DT_F64) {
      *(double *)arguments[i]->data = factor;
    } else {
      *(float *)arguments[i]->data = (float)factor;
    }
  }
  return arguments;
}

Status variant_run(Call *call, const Variant *variant, Run *run) {
  const Rescaled *rescaled = &variant->rescaled;
  return npu_graph_run(&call->arena, variant->graph, rescaled_arguments(call, rescaled), rescaled->result_factors, run);
}

static void clear_variant(void *variant) {
  arena_clear(&((Variant *)variant)->arena);
}

Variant *variant_create(Call *call) {
  Variant *variant = NEW(&call->arena, Variant);
  arena_defer(&call->arena, clear_variant, variant);
  return variant;
}

Status variant_compile(Call *call, Variant *variant, const Region *region, Spelling spelling) {
  Toolchain toolchain = toolchain_for(&call->launch->request);
  Candidate *candidate = NEW(&variant->arena, Candidate);
  *candidate = (Candidate){region, spelling};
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
