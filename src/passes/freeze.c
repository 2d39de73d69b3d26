/* Turns arguments into constants. */
#include "ir/build.h"
#include "passes/passes.h"

const Region *freeze(Arena *arena, const Region *region, Blob *const *blobs) {
  Builder b = build_begin(arena, (Location){0});
  Values arguments = {0};
  FOR_EACH (param, region->params) PUSH(arena, arguments, build_param(&b, param->type));
  FOR_EACH (param, region->params) {
    if (blobs[param->index]) arguments.at[param->index] = build_constant(&b, param->type, blobs[param->index]);
  }
  return build_end(&b, build_inline(&b, region, arguments));
}
