/* Finds resizes and pools that are written as gathers, as torch's are: x[..., i[:, None], j] for constant i and j, then
 * sums of such gathers with constant weights.
 *
 * Each of those values is its source times one matrix for each indexed axis. This follows the matrices through the
 * arithmetic, and wherever they interpolate, makes the value a resample along each axis. */
#include <math.h>

#include "base/map.h"
#include "passes/match.h"
#include "passes/numbers.h"
#include "passes/raise/resample.h"
#include "passes/raise/rules.h"
#include "passes/take.h"

enum { MOST_SIDES = 3, NO_SIDE = -1 };

/* A side is one indexed axis of the source. Its matrix has a column for each point of the value's axes of that side. */
typedef struct {
  const Value *source;
  int first_axis, side_count; /* the sides are neighbours in the source */
  Dims sides;                 /* for each axis of the value, its side or NO_SIDE */
  Matrix matrices[MOST_SIDES];
  double factor;
} Blend;

static const Blend *blend_of(const Rewriter *rewriter, const Value *value) {
  return map_get(rewriter->context, (uintptr_t)value);
}

static float *new_matrix(Arena *arena, Matrix *m, int64_t from, int64_t to) {
  float *at = NEW_ARRAY(arena, float, (from * to));
  *m = (Matrix){at, from, to};
  return at;
}

/* ---- Gathers */

/* A gather whose start along each of `axes` varies along its own run of the indices' axes. */
typedef struct {
  Dims axes;
  Dims owners; /* for each axis of the indices, a position in `axes`; they never decrease */
  const Value *starts[MOST_SIDES];
} Lattice;

static bool varies_along(const Value *starts, const Blob *numbers, int axis) {
  int64_t step = dims_strides(shape_of(starts)).at[axis];
  int64_t size = shape_of(starts).at[axis];
  DType dtype = dtype_of(starts);
  for (int64_t i = 0, count = elements_of(starts); i < count; i++) {
    if (i / step % size && number_at(dtype, numbers->data, i) != number_at(dtype, numbers->data, i - step)) return true;
  }
  return false;
}

static bool find_owners(Builder *b, Lattice *lattice) {
  Arena *scratch = arena_child(b->arena);
  int rank = rank_of(lattice->starts[0]);
  Dims *owners = &lattice->owners;
  *owners = dims_filled(rank, NO_SIDE);
  bool is_lattice = true;
  for (int side = 0; side < lattice->axes.count && is_lattice; side++) {
    const Blob *numbers = constant_bytes(scratch, lattice->starts[side]);
    is_lattice = numbers != NULL;
    for (int axis = 0; axis < rank && is_lattice; axis++) {
      if (!varies_along(lattice->starts[side], numbers, axis)) continue;
      is_lattice = owners->at[axis] == NO_SIDE;
      owners->at[axis] = side;
    }
  }
  arena_clear(scratch);
  for (int axis = 0; axis < rank; axis++) {
    int64_t previous = axis ? owners->at[axis - 1] : 0;
    bool has_own_side = rank == lattice->axes.count && axis >= previous && !ints_contain(VIEW(*owners), axis);
    if (owners->at[axis] == NO_SIDE) owners->at[axis] = has_own_side ? axis : previous;
    is_lattice &= owners->at[axis] >= previous;
  }
  return is_lattice;
}

/* As match_taken_axes(), but an indexed axis of one pixel counts too. */
static bool match_indexed_axes(const Node *node, Dims *axes) {
  if (node->op != OP_GATHER || node_ints(node, ATTR_OPERAND_BATCH).count) return false;
  Dims whole = dims_from(shape_of(operand(node, 0)));
  axes->count = 0;
  FOR_EACH (size, node_ints(node, ATTR_SLICE_SIZES)) {
    if (size != 1 || !ints_contain(node_ints(node, ATTR_INDEX_MAP), size_index)) continue;
    dims_push(axes, size_index);
    whole.at[size_index] = 1;
  }
  return axes->count > 0 && ints_equal(node_ints(node, ATTR_SLICE_SIZES), VIEW(whole));
}

/* Leaves each of `starts` a vector. */
static bool match_lattice(Rewriter *rewriter, const Node *node, Lattice *lattice) {
  Builder *b = &rewriter->builder;
  if (!match_indexed_axes(node, &lattice->axes) || lattice->axes.count > MOST_SIDES || operand(node, 0)->is_constant)
    return false;
  const Value *indices = rewritten(rewriter, operand(node, 1));
  if (!indices->is_constant || !is_number_type(dtype_of(indices)) || elements_of(indices) > LARGEST_MATRIX)
    return false;
  FOR_EACH (axis, lattice->axes) lattice->starts[axis_index] = build_starts(b, node, indices, axis);
  if (!find_owners(b, lattice)) return false;
  for (int side = 0; side < lattice->axes.count; side++) {
    const Value *starts = lattice->starts[side];
    FOR_EACH (owner, lattice->owners) {
      if (owner != side) starts = build_slice(b, starts, owner_index, 0, 1);
    }
    lattice->starts[side] = build_reshape(b, starts, INTS(elements_of(starts)));
  }
  return true;
}

/* Fails unless the gather leaves the windows where the indexed axes were. */
static bool blend_of_gather(Arena *arena, const Node *node, const Lattice *lattice, Blend *blend) {
  const Value *x = operand(node, 0);
  const Value *y = result(node, 0);
  int first = (int)lattice->axes.at[0];
  Dims index_axes = dims_other_axes(rank_of(y), node_ints(node, ATTR_WINDOW_AXES));
  if (index_axes.count == 0 || lattice->axes.at[lattice->axes.count - 1] != first + lattice->axes.count - 1 ||
      index_axes.at[index_axes.count - 1] != index_axes.at[0] + index_axes.count - 1 ||
      ints_product(ints_range(shape_of(y), 0, (int)index_axes.at[0])) !=
          ints_product(ints_range(shape_of(x), 0, first)))
    return false;
  *blend = (Blend){x, first, lattice->axes.count, dims_filled(rank_of(y), NO_SIDE), .factor = 1};
  FOR_EACH (axis, index_axes) blend->sides.at[axis] = lattice->owners.at[axis_index];
  for (int side = 0; side < blend->side_count; side++) {
    const Value *starts = lattice->starts[side];
    int64_t from = shape_of(x).at[first + side];
    int64_t to = elements_of(starts);
    const Blob *numbers = from * to <= LARGEST_MATRIX ? constant_bytes(arena, starts) : NULL;
    if (!numbers) return false;
    float *at = new_matrix(arena, &blend->matrices[side], from, to);
    for (int64_t column = 0; column < to; column++) {
      double row = fmin(fmax(number_at(dtype_of(starts), numbers->data, column), 0), (double)from - 1);
      at[(int64_t)row * to + column] = 1;
    }
  }
  return true;
}

/* ---- Arithmetic */

static bool matrices_agree(Matrix a, Matrix b) {
  for (int64_t i = 0; a.at != b.at && i < a.from * a.to; i++) {
    if (fabsf(a.at[i] - b.at[i]) > 1e-6F) return false;
  }
  return true;
}

/* A sum is a blend too if its terms differ on one side at most. */
static bool add_blends(Arena *arena, const Blend *a, const Blend *b, double sign, Blend *sum) {
  if (!a || !b || a->source != b->source || a->first_axis != b->first_axis || a->side_count != b->side_count ||
      !ints_equal(VIEW(a->sides), VIEW(b->sides)))
    return false;
  if (b->factor == 0) {
    *sum = *a;
    return true;
  }
  int differing = 0;
  for (int side = 0, count = 0; side < a->side_count; side++) {
    if (matrices_agree(a->matrices[side], b->matrices[side])) continue;
    if (count++) return false;
    differing = side;
  }
  Matrix left = a->matrices[differing];
  Matrix right = b->matrices[differing];
  *sum = *a;
  sum->factor = 1;
  float *at = new_matrix(arena, &sum->matrices[differing], left.from, left.to);
  for (int64_t i = 0; i < left.from * left.to; i++)
    at[i] = (float)(a->factor * left.at[i] + sign * b->factor * right.at[i]);
  return true;
}

/* `constant`, which has the value's shape, at the points of all sides; NULL if it varies along another axis. */
static const Value *along_sides(Builder *b, const Blend *blend, const Value *constant) {
  const Node *broadcast = made_by(constant, OP_BROADCAST);
  const Value *small = broadcast ? operand(broadcast, 0) : constant;
  Dims all = dims_iota(rank_of(constant));
  Ints axes = broadcast ? node_ints(broadcast, ATTR_AXES) : VIEW(all);
  Dims shape = dims_from(shape_of(constant));
  FOR_EACH (side, blend->sides) {
    if (side != NO_SIDE) continue;
    if (shape.at[side_index] > 1 && ints_contain(axes, side_index)) return NULL;
    shape.at[side_index] = 1;
  }
  return build_convert(b, build_broadcast(b, small, axes, VIEW(shape)), DT_F32);
}

/* The weights must be a product of one vector for each side. Those are read along the lines through the largest. */
static bool weigh_blend(Arena *arena, const Value *constant, Blend *blend) {
  const Blob *blob = elements_of(constant) <= LARGEST_MATRIX ? constant_bytes(arena, constant) : NULL;
  if (!blob) return false;
  const float *weights = blob->data;
  int64_t count = elements_of(constant);
  int64_t peak = 0;
  for (int64_t i = 0; i < count; i++) {
    if (fabsf(weights[i]) > fabsf(weights[peak])) peak = i;
  }
  if (weights[peak] == 0) blend->factor = 0; /* as in a resize to the same size */
  if (!isnormal(weights[peak])) return weights[peak] == 0;
  float *expected = NEW_ARRAY(arena, float, count);
  for (int64_t i = 0; i < count; i++) expected[i] = 1;
  for (int64_t side = 0, step = count; side < blend->side_count; side++) {
    Matrix old = blend->matrices[side];
    step /= old.to;
    const float *line = weights + peak - peak / step % old.to * step;
    float *at = new_matrix(arena, &blend->matrices[side], old.from, old.to);
    for (int64_t i = 0; i < old.from * old.to; i++) at[i] = old.at[i] * (line[i % old.to * step] / weights[peak]);
    for (int64_t i = 0; i < count; i++) expected[i] *= line[i / step % old.to * step] / weights[peak];
  }
  blend->factor *= weights[peak];
  for (int64_t i = 0; i < count; i++) {
    if (!(fabsf(expected[i] - weights[i] / weights[peak]) <= 1e-6F)) return false;
  }
  return true;
}

/* blend * constant, blend / constant, or a select between a blend and 0 */
static bool scale_blend(Rewriter *rewriter, const Node *node, Blend *blend) {
  Builder *b = &rewriter->builder;
  int last = node->operands.count - 1;
  int own = node->op != OP_DIVIDE && blend_of(rewriter, operand(node, last)) ? last : last - 1;
  const Value *other = operand(node, own == last ? last - 1 : last);
  const Value *constant = node->op == OP_SELECT ? operand(node, 0) : other;
  if (!blend_of(rewriter, operand(node, own)) || !constant->is_constant) return false;
  if (node->op == OP_SELECT && !is_splat_of(other, 0)) return false;
  *blend = *blend_of(rewriter, operand(node, own));
  const Value *weights = along_sides(b, blend, rewritten(rewriter, constant));
  if (!weights) return false;
  const Value *ones = build_splat(b, weights->type, 1);
  if (node->op == OP_DIVIDE) weights = build_binary(b, OP_DIVIDE, ones, weights);
  if (node->op == OP_SELECT && own == last) weights = build_binary(b, OP_SUBTRACT, ones, weights);
  return weigh_blend(b->arena, weights, blend);
}

/* A sum, or the sum that a mean is, over axes of the sides */
static bool sum_blend(Rewriter *rewriter, const Node *node, Blend *blend) {
  const Value *x = operand(node, 0);
  if (!is_reduction(node, OP_ADD) || !blend_of(rewriter, x)) return false;
  *blend = *blend_of(rewriter, x);
  Ints axes = node_ints(node, ATTR_AXES);
  FOR_EACH (axis, axes) {
    int64_t side = blend->sides.at[axis];
    if (side == NO_SIDE) return false;
    int64_t size = shape_of(x).at[axis];
    int64_t inner = 1;
    for (int64_t later = axis + 1; later < rank_of(x) && blend->sides.at[later] == side; later++)
      inner *= shape_of(x).at[later];
    Matrix old = blend->matrices[side];
    float *at = new_matrix(rewriter->builder.arena, &blend->matrices[side], old.from, old.to / size);
    for (int64_t i = 0; i < old.from * old.to; i++) at[i / (size * inner) * inner + i % inner] += old.at[i];
  }
  Dims kept = dims_other_axes(rank_of(x), axes);
  blend->sides = dims_pick(VIEW(blend->sides), VIEW(kept));
  return true;
}

static bool follow_arithmetic(Rewriter *rewriter, const Node *node, Blend *blend) {
  switch (node->op) {
    case OP_ADD:
    case OP_SUBTRACT:
      return add_blends(rewriter->builder.arena, blend_of(rewriter, operand(node, 0)),
                        blend_of(rewriter, operand(node, 1)), node->op == OP_ADD ? 1 : -1, blend);
    case OP_DIVIDE:
    case OP_MULTIPLY:
    case OP_SELECT: return scale_blend(rewriter, node, blend);
    case OP_REDUCE: return sum_blend(rewriter, node, blend);
    default: return false;
  }
}

/* ---- Building */

static bool is_identity(Matrix m) {
  for (int64_t i = 0; i < m.from * m.to; i++) {
    if (m.at[i] != (i / m.to == i % m.to ? 1.0F : 0.0F)) return false;
  }
  return m.from == m.to;
}

/* NULL unless each matrix interpolates, once the factors that they share are spread evenly. */
static const Value *build_blend(Rewriter *rewriter, Blend blend) {
  Builder *b = &rewriter->builder;
  for (int side = 0; side < blend.side_count; side++) {
    Matrix old = blend.matrices[side];
    double total = 0;
    for (int64_t row = 0; row < old.from; row++) total += old.at[row * old.to];
    if (fabs(total) < WEIGHT_SLACK) return NULL;
    float *at = new_matrix(b->arena, &blend.matrices[side], old.from, old.to);
    for (int64_t i = 0; i < old.from * old.to; i++) at[i] = (float)(old.at[i] / total);
    if (!interpolates(blend.matrices[side])) return NULL;
    blend.factor *= total;
  }
  if (fabs(blend.factor - 1) > 1e-5) return NULL;
  const Value *x = rewritten(rewriter, blend.source);
  for (int side = 0; side < blend.side_count; side++) {
    Matrix m = blend.matrices[side];
    if (m.from == 1) { /* as where a pooled feature is spread over the image again */
      Dims all = dims_iota(rank_of(x));
      Dims shape = dims_from(shape_of(x));
      shape.at[blend.first_axis + side] = m.to;
      x = build_broadcast(b, x, VIEW(all), VIEW(shape));
    } else if (!is_identity(m)) {
      x = build_resample(b, x, blend.first_axis + side, m, dtype_of(x));
    }
  }
  return x;
}

/* x[:, rows, columns] for constant pairs that make no lattice, such as a matrix's upper triangle  ->  a take along the
 * two axes merged; or NULL. */
static const Value *as_one_take(Rewriter *rewriter, const Node *node) {
  enum { MOST_PLACES = 4096 };
  Dims axes;
  if (!match_taken_axes(node, &axes) || axes.count != 2 || axes.at[1] != axes.at[0] + 1) return NULL;
  Ints shape = shape_of(operand(node, 0));
  const Value *indices = rewritten(rewriter, operand(node, 1));
  int first = (int)axes.at[0];
  int64_t places = shape.at[first] * shape.at[first + 1];
  if (!indices->is_constant || dtype_of(indices) != DT_I32 || operand(node, 0)->is_constant || places > MOST_PLACES)
    return NULL;
  Builder *b = &rewriter->builder;
  const Value *place = NULL;
  FOR_EACH (axis, axes) {
    const Value *start = build_with_number(b, OP_MAX, build_starts(b, node, indices, axis), 0);
    start = build_with_number(b, OP_MIN, start, (double)shape.at[axis] - 1);
    place = place ? build_binary(b, OP_ADD, build_with_number(b, OP_MULTIPLY, place, (double)shape.at[axis]), start)
                  : start;
  }
  Dims merged = dims_from(ints_range(shape, 0, first));
  dims_push(&merged, places);
  dims_append(&merged, ints_range(shape, first + 2, shape.count));
  const Value *x = build_reshape(b, rewritten(rewriter, operand(node, 0)), VIEW(merged));
  return build_gathered(b, node, build_take(b, x, first, build_reshape(b, place, INTS(elements_of(place)))),
                        INTS(first));
}

static bool raise_blend(Rewriter *rewriter, const Node *node) {
  if (!makes_model_floats(node)) return false;
  Builder *b = &rewriter->builder;
  const Value *y = result(node, 0);
  Lattice lattice;
  Blend blend;
  bool is_gather = match_lattice(rewriter, node, &lattice);
  bool is_blend =
      is_gather ? blend_of_gather(b->arena, node, &lattice, &blend) : follow_arithmetic(rewriter, node, &blend);
  if (is_blend) *map_slot(b->arena, rewriter->context, (uintptr_t)y) = arena_copy(b->arena, &blend, 1, sizeof blend);
  if (is_gather && lattice.axes.count > 1) { /* alone, as in a nearest resize, it is one take for each axis */
    const Value *rows = rewritten(rewriter, operand(node, 0));
    FOR_EACH (axis, lattice.axes) rows = build_take(b, rows, (int)axis, lattice.starts[axis_index]);
    return rewrite_replace(rewriter, y, build_gathered(b, node, rows, VIEW(lattice.axes)));
  }
  const Value *taken = is_gather ? NULL : as_one_take(rewriter, node);
  if (taken) return rewrite_replace(rewriter, y, taken);
  const Value *resampled = is_blend && !is_gather ? build_blend(rewriter, blend) : NULL;
  return resampled && rewrite_replace(rewriter, y, build_reshape(b, resampled, shape_of(y)));
}

const Region *raise_blends(Arena *arena, const Region *region) {
  return rewrite_region(arena, region, raise_blend, &(Map){0});
}
