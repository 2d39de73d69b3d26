#include "passes/quantized/rounding.h"

#include "base/map.h"

enum { LARGEST_DEFINITION = 48 }; /* nodes */

typedef struct {
  Builder b;
  Map copies;
  int budget;
} Copier;

static const Value *copy_value(Copier *c, const Value *value) {
  const Value *copy = map_get(&c->copies, (uintptr_t)value);
  if (copy) return copy;
  if (!value->node || value->node->has_effects || c->budget-- <= 0) return NULL;
  Values operands = {0};
  FOR_EACH (needed, value->node->operands) {
    PUSH(c->b.arena, operands, copy_value(c, needed));
    if (!operands.at[needed_index]) return NULL;
  }
  copy = result(build_clone(&c->b, value->node, operands), value->index);
  *map_slot(c->b.arena, &c->copies, (uintptr_t)value) = copy;
  return copy;
}

static Copier copier_from(Arena *arena, const Value *x, Location location) {
  Copier c = {build_begin(arena, location), .budget = LARGEST_DEFINITION};
  const Value *param = build_param(&c.b, x->type);
  *map_slot(arena, &c.copies, (uintptr_t)x) = param;
  return c;
}

const Region *region_between(Arena *arena, const Value *x, const Value *root) {
  Copier c = copier_from(arena, x, root->node->location);
  const Value *y = copy_value(&c, root);
  return y ? build_end(&c.b, VALUES(y)) : NULL;
}

const Region *scaled_levels(Arena *arena, const Levels *levels, const Value *value) {
  Copier c = copier_from(arena, levels->x, value->node->location);
  Builder *b = &c.b;
  const Value *y = copy_value(&c, value);
  const Value *divisor = levels->divisor ? copy_value(&c, levels->divisor) : NULL;
  if (!y || (levels->divisor && !divisor)) return NULL;
  y = build_convert(b, y, DT_F32);
  if (levels->offset != 0) y = build_with_number(b, OP_SUBTRACT, y, levels->offset);
  y = build_binary(b, levels->is_inverse ? OP_DIVIDE : OP_MULTIPLY, y,
                   divisor ? build_convert(b, divisor, DT_F32) : build_splat(b, y->type, levels->scale));
  return build_end(b, VALUES(build_convert(b, y, dtype_of(levels->x))));
}

static const Region *decompose_quantize(Arena *arena, Location location, Type type, Grid grid) {
  Builder b = build_begin(arena, location);
  const Value *y = build_convert(&b, build_param(&b, type), DT_F32);
  y = build_unary(&b, OP_ROUND_EVEN, build_with_number(&b, OP_DIVIDE, y, grid.scale));
  y = build_with_number(&b, OP_MIN, build_with_number(&b, OP_MAX, y, grid.lowest), grid.highest);
  return build_end(&b, VALUES(build_convert(&b, build_with_number(&b, OP_MULTIPLY, y, grid.scale), type.dtype)));
}

const Value *build_quantize(Builder *b, const Value *x, Grid grid, const Region *definition) {
  if (!definition) definition = decompose_quantize(b->arena, b->location, x->type, grid);
  Attrs attrs = ATTRS(FLOAT_ATTR(SCALE, grid.scale), INT_ATTR(LOWEST, grid.lowest), INT_ATTR(HIGHEST, grid.highest));
  return result(build_node(b, OP_QUANTIZE, VALUES(x), attrs, REGIONS(definition), TYPES(x->type)), 0);
}

const Value *build_rounded(Builder *b, const Value *x, Grid grid) {
  return grid.scale == 0 ? x : build_quantize(b, x, grid, NULL);
}

Grid node_grid(const Node *quantize) {
  return (Grid){(float)node_float(quantize, ATTR_SCALE), (int)node_int(quantize, ATTR_LOWEST),
                (int)node_int(quantize, ATTR_HIGHEST)};
}

bool grid_fits_float16(Grid grid) {
  double reach = (double)MAX(-grid.lowest, grid.highest) * grid.scale;
  return grid.scale >= 0x1p-24F && reach < 0x1p14;
}

const Value *build_rounding(Builder *b, const Value *x, const Levels *l, const Region *definition) {
  if (!l->divisor) return build_quantize(b, x, (Grid){(float)l->scale, (int)l->lowest, (int)l->highest}, definition);
  return result(build_node(b, OP_DYNAMIC_QUANTIZE, VALUES(x), NO_ATTRS, REGIONS(definition), TYPES(x->type)), 0);
}
