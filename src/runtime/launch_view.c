#include "runtime/launch_view.h"

#include "ir/build.h"
#include "runtime/launch_state.h"

/* Does in IR what rescaled_arguments() does on each call. */
static const Region *with_factors(Arena *arena, Values params, const Rescaled *rescaled, const Region *prelude) {
  Builder b = build_begin(arena, (Location){0});
  Values arguments = {0};
  FOR_EACH (param, params) PUSH(arena, arguments, build_param(&b, param->type));
  FOR_EACH (x, arguments) {
    double factor = rescaled->param_factors[x_index];
    if (factor == 1) continue;
    const Value *scaled = build_with_number(&b, OP_MULTIPLY, build_convert(&b, x, DT_F64), factor);
    arguments.at[x_index] = build_convert(&b, scaled, dtype_of(x));
  }
  FOR_EACH (factor, rescaled->factors) PUSH(arena, arguments, build_splat(&b, (Type){DT_F32}, factor));
  return build_end(&b, build_inline(&b, prelude, arguments));
}

LaunchView launch_view(Arena *arena, const Launch *launch) {
  const Variant *variant = &launch->variant;
  const Region *prelude = variant->candidate->lowered.prelude;
  if (variant->rescaled.region)
    prelude = with_factors(arena, launch->planned->region->params, &variant->rescaled, prelude);
  return (LaunchView){variant->candidate, prelude, variant->rescaled.result_factors, launch->verified, main_op(launch)};
}
