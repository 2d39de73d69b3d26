/* concat(x1 * cos - x2 * sin, x2 * cos + x1 * sin)  ->  x @ matrix
 * At one position, rotary angles turn every head alike. That takes ten small ops for the queries and ten for the keys,
 * one after the other in each layer, whereas all layers can share one matrix. The matrix is what the same ops make of
 * the identity, so any spelling will do: halves or interleaved pairs, and all of a head or a part. */
#include "ir/access.h"
#include "lower/legalize/legalize.h"
#include "lower/lower.h"
#include "passes/match.h"

enum { MOST_STEPS = 48, NARROWEST_HEAD = 16, WIDEST_HEAD = 256, DEEPEST_FACTOR = 12 };

/* Ops that do the same linear thing to each of the `rows` rows of `source`. */
typedef struct {
  int64_t rows;
  const Value *source;
  const Node *steps[MOST_STEPS]; /* the last one first */
  int step_count;
} Rotation;

static bool keeps_elements(const Node *node) {
  return node->op == OP_RESHAPE || node->op == OP_CONVERT || node->op == OP_QUANTIZE;
}

/* Whether `value` comes from what is known before the launch with no product between, as the sines and cosines do. */
static bool is_known(const Value *value, int depth) {
  const Node *node = value->node;
  if (!node || is_known_before_launch(value)) return true;
  if (depth == DEEPEST_FACTOR || !(op_is(node->op, OP_MOVES | OP_ELEMENTWISE) || keeps_elements(node))) return false;
  FOR_EACH (part, node->operands) {
    if (!is_known(part, depth + 1)) return false;
  }
  return true;
}

/* Whether all `rows` of `factor` are equal. Then `row` reads one of them from `base`. */
static bool match_shared_row(const Value *factor, int64_t rows, const Value **base, Access *row) {
  Access access = access_in_order(elements_of(factor));
  for (Access move; factor->node; factor = operand(factor->node, 0)) {
    if (keeps_elements(factor->node)) continue;
    if (!access_of_move(factor->node, &move) || !access_compose(&access, &move, &access)) break;
  }
  *base = factor;
  *row = (Access){0};
  if (rows > 1 && (!access.count || access.at[0].stride || access.at[0].size % rows)) return false;
  for (int i = 0; i < access.count; i++) {
    if (!access_push(row, (StridedDim){access.at[i].size / (i ? 1 : rows), access.at[i].stride})) return false;
  }
  return is_known(factor, 0);
}

/* The operand of a multiplication that is the same for all rows, or -1. */
static int factor_position(const Node *node, int64_t rows) {
  for (int i = 0; node->op == OP_MULTIPLY && i < 2; i++) {
    if (match_shared_row(operand(node, i), rows, &(const Value *){0}, &(Access){0})) return i;
  }
  return -1;
}

static int64_t elements_from(const Value *x, int axis) {
  return ints_product(ints_range(shape_of(x), axis, rank_of(x)));
}

/* The one axis that a slice cuts, or -1. */
static int sliced_axis(const Node *slice) {
  int found = -1;
  FOR_EACH (size, shape_of(result(slice, 0))) {
    if (size == shape_of(operand(slice, 0)).at[size_index]) continue;
    if (found >= 0) return -1;
    found = size_index;
  }
  return found;
}

static bool lies_within_rows(const Value *x, int axis, int64_t rows) {
  return axis >= 0 && elements_of(x) % (rows * elements_from(x, axis)) == 0;
}

static bool is_linear_in_each_row(const Node *node, int64_t rows) {
  if (!makes_model_floats(node) || result(node, 0)->is_constant || elements_of(result(node, 0)) % rows) return false;
  switch (node->op) {
    case OP_ADD:
    case OP_NEGATE:
    case OP_SUBTRACT: return true;
    case OP_MULTIPLY: return factor_position(node, rows) >= 0;
    case OP_SLICE: return lies_within_rows(operand(node, 0), sliced_axis(node), rows);
    case OP_CONCATENATE: return lies_within_rows(result(node, 0), (int)node_int(node, ATTR_AXIS), rows);
    default: return keeps_elements(node);
  }
}

/* The values that the steps so far read. */
typedef struct {
  const Value *at[2 * MOST_STEPS];
  int count;
} Frontier;

static bool add_once(Frontier *frontier, const Value *value) {
  for (int i = 0; i < frontier->count; i++) {
    if (frontier->at[i] == value) return true;
  }
  if (frontier->count == COUNT_OF(frontier->at)) return false;
  frontier->at[frontier->count++] = value;
  return true;
}

static const Value *take_latest(Frontier *frontier) {
  int latest = 0;
  for (int i = 1; i < frontier->count; i++) latest = frontier->at[i]->id > frontier->at[latest]->id ? i : latest;
  const Value *value = frontier->at[latest];
  frontier->at[latest] = frontier->at[--frontier->count];
  return value;
}

/* Walks back from `y`, the latest value first, until all paths meet in one value. */
static bool match_rotation(const Value *y, Rotation *rotation) {
  if (!rank_of(y) || last_size(y) < NARROWEST_HEAD || last_size(y) > WIDEST_HEAD) return false;
  *rotation = (Rotation){elements_of(y) / last_size(y)};
  Frontier frontier = {{y}, 1};
  int products = 0;
  while (frontier.count > 1 || products < 2 || elements_of(frontier.at[0]) != elements_of(y)) {
    const Node *node = take_latest(&frontier)->node;
    if (!node || rotation->step_count == MOST_STEPS || !is_linear_in_each_row(node, rotation->rows)) return false;
    rotation->steps[rotation->step_count++] = node;
    int factor = factor_position(node, rotation->rows);
    products += factor >= 0 && !operand(node, factor)->is_constant;
    FOR_EACH (value, node->operands) {
      if (value_index != factor && !add_once(&frontier, value)) return false;
    }
  }
  rotation->source = frontier.at[0];
  return true;
}

/* ---- The matrix. Each value of the rotation has one, with a row for each element of a row of the source. */

/* `matrix`, which stands for `x`, with the axis of `x` in the middle of three. */
static const Value *around_axis(Builder *b, const Value *matrix, const Value *x, int axis) {
  int64_t outer = elements_of(matrix) / elements_from(x, axis);
  return build_reshape(b, matrix, INTS(outer, shape_of(x).at[axis], elements_from(x, axis + 1)));
}

static const Value *matrix_of_step(Rewriter *r, const Node *node, int64_t rows, const Value *const *matrices) {
  Builder *b = &r->builder;
  int factor = factor_position(node, rows);
  const Value *first = matrices[operand(node, factor == 0)->id];
  if (factor >= 0) {
    const Value *base = NULL;
    Access access;
    (void)match_shared_row(operand(node, factor), rows, &base, &access);
    const Value *row = build_access(b, build_convert(b, rewritten(r, base), DT_F32), &access, INTS(last_size(first)));
    return build_binary(b, OP_MULTIPLY, first, build_broadcast(b, row, INTS(1), shape_of(first)));
  }
  if (node->op == OP_SLICE) {
    int axis = sliced_axis(node);
    return build_strided_slice(b, around_axis(b, first, operand(node, 0), axis), 1,
                               node_ints(node, ATTR_STARTS).at[axis], shape_of(result(node, 0)).at[axis],
                               node_ints(node, ATTR_STRIDES).at[axis]);
  }
  if (node->op == OP_CONCATENATE) {
    Values parts = {0};
    FOR_EACH (part, node->operands)
      PUSH(b->arena, parts, around_axis(b, matrices[part->id], part, (int)node_int(node, ATTR_AXIS)));
    return build_concatenate(b, parts, 1);
  }
  if (node->op == OP_NEGATE) return build_unary(b, OP_NEGATE, first);
  return keeps_elements(node) ? first : build_binary(b, node->op, first, matrices[operand(node, 1)->id]);
}

typedef struct {
  const Region *region;
  bool is_likely_better; /* between integer layers and float attention, the product adds no conversion */
  Scheduler *scheduler;
  const Value **matrices; /* by value id */
} RotationPass;

static const Value *build_matrix(Rewriter *r, const Rotation *rotation) {
  Builder *b = &r->builder;
  const Value **matrices = ((RotationPass *)r->context)->matrices;
  int64_t width = elements_of(rotation->source) / rotation->rows;
  Type square = {DT_I32, INTS(width, width)};
  const Value *matrix = matrices[rotation->source->id] =
      build_convert(b, build_compare(b, COMPARE_EQ, build_iota(b, square, 0), build_iota(b, square, 1)), DT_F32);
  for (int i = rotation->step_count - 1; i >= 0; i--) {
    const Node *node = rotation->steps[i];
    matrix = matrix_of_step(r, node, rotation->rows, matrices);
    matrix = matrices[result(node, 0)->id] = build_reshape(b, matrix, INTS(width, elements_of(matrix) / width));
  }
  return matrix;
}

static bool replace_rotation(Rewriter *r, const Node *node) {
  const RotationPass *pass = r->context;
  bool may_end_one = node->op == OP_ADD || node->op == OP_CONCATENATE || node->op == OP_RESHAPE;
  Rotation rotation;
  if (r->source != pass->region || !may_end_one || !match_rotation(result(node, 0), &rotation)) return false;
  for (int i = 0; i < rotation.step_count; i++) {
    if (pass->matrices[result(rotation.steps[i], 0)->id]) return false; /* a part of it has been replaced */
  }
  const Value *y = result(node, 0);
  Builder *b = &r->builder;
  pass->scheduler->origin = node->location.origin;
  if (!choose_whether(pass->scheduler, "rotation", INTS(last_size(y)), pass->is_likely_better)) return false;
  const Value *x = build_reshape(b, rewritten(r, rotation.source), INTS(rotation.rows, last_size(y)));
  const Value *turned =
      build_dot(b, (DotOperand){build_convert(b, x, DT_F32), NO_INTS, INTS(1)},
                (DotOperand){build_matrix(r, &rotation), NO_INTS, INTS(0)}, PRECISION_DEFAULT, DT_F32);
  return rewrite_replace(r, y, build_reshape(b, build_convert(b, turned, dtype_of(y)), shape_of(y)));
}

const Region *rotations_as_products(Arena *arena, const Region *graph, const Target *target, Scheduler *scheduler) {
  if (!is_for_htp(target) || !target->has_floats) return graph;
  RotationPass pass = {graph, false, scheduler, NEW_ARRAY(arena, const Value *, graph->value_count)};
  FOR_EACH (node, graph->nodes)
    pass.is_likely_better |= node->op == OP_ATTENTION && node_rounds(node) && reads_a_long_cache(node);
  return rewrite_region(arena, graph, replace_rotation, &pass);
}
