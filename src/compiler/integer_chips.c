#include "compiler/integer_chips.h"

#include "ir/reasons.h"
#include "passes/quantized.h"

void find_integer_nodes(Arena *arena, const Region *region, Map *nodes) {
  const bool *is_fixed = find_fixed_point_values(arena, region);
  FOR_EACH (node, region->nodes) {
    if (node->results.count && is_fixed[result(node, 0)->id]) *map_slot(arena, nodes, (uintptr_t)node) = node;
    if (node->op != OP_WHILE && node->op != OP_CASE) continue;
    FOR_EACH (inner, node->regions) find_integer_nodes(arena, inner, nodes);
  }
}

const char *float_refusal(Arena *arena, const Chip *chip) {
  return arena_printf(arena, "%s (Hexagon v%d) %s; jax_qnn.quantize(f, calibration, scheme=\"w8a8\") gives it both",
                      chip->name, chip->arch, WHY_NO_FLOATS);
}
