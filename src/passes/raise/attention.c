/* Finds dot(softmax(dot(q, k)), v) in any axis order.
 *
 * Everything is seen from the softmax's index space, cut into atoms: dimensions so fine that each array has one stride
 * along each. What an atom means follows from which of q, k and v move along it. */
#include "passes/match.h"
#include "passes/raise/rules.h"
#include "passes/raised.h"

typedef enum { ROLE_BATCH, ROLE_HEAD, ROLE_GROUP, ROLE_QUERY, ROLE_KEY, ROLE_COUNT } Role;

typedef struct {
  StridedDim dim; /* its stride is in the softmax */
  Role role;
} Atom;

/* The index space of q, k and v is the softmax's, followed by their own depth. */
typedef struct {
  View view;
  int64_t depth;
} Input;

typedef struct {
  const Node *softmax;
  const Value *factor; /* NULL, or what the softmax is multiplied by, as to give zeros for a row that is all hidden */
  Logits logits;
  Grid score_grid, weight_grid;
  Input q, k, v;
  Access out; /* from v's index space to the result of the second dot */
  struct {
    int count;
    Atom at[MAX_ACCESS_DIMS];
  } atoms;
} Match;

/* ---- The two dots */

/* Follows `access`, which reads `from`, into `to`, where from_axes[i] is to_axes[i] and the other axes stand still.
 * Then walks the `depth` axes of `to`. */
static bool carry_over(Access access, const Value *from, Ints from_axes, const Value *to, Ints to_axes, Ints depth,
                       Access *carried) {
  Dims places = dims_strides(shape_of(to));
  Dims strides = dims_filled(rank_of(from), 0);
  for (int i = 0; i < from_axes.count; i++) strides.at[from_axes.at[i]] = places.at[to_axes.at[i]];
  Access inner;
  return access_strided(shape_of(from), VIEW(strides), &inner) && access_compose(&access, &inner, carried) &&
         access_push_axes(carried, shape_of(to), depth);
}

static bool is_plain_dot(const Node *dot) {
  return dot && dot->op == OP_DOT && node_int(dot, ATTR_PRECISION) == PRECISION_DEFAULT &&
         is_model_float(dtype_of(operand(dot, 0))) && is_model_float(dtype_of(operand(dot, 1)));
}

static Input input_of(const View *user, const Value *value, const Access *access, const Match *a) {
  return (Input){view_through(user, value, access), access_points(access) / elements_of(result(a->softmax, 0))};
}

static bool match_scores_operand(const View *scores, int index, const Match *a, Input *input) {
  DotSide side = dot_side(scores->value->node, index);
  Dims from = dot_result_axes(&side);
  Dims to = dot_operand_axes(&side);
  Access access;
  if (!carry_over(scores->access, scores->value, VIEW(from), side.value, VIEW(to), side.contracting, &access)) {
    return false;
  }
  *input = input_of(scores, side.value, &access, a);
  return true;
}

/* Steps down through a rounding, if the view is at one, and notes its grid. */
static View before_rounding(View view, Grid *grid) {
  const Node *rounding = made_by(view.value, OP_QUANTIZE);
  *grid = rounding ? node_grid(rounding) : (Grid){0};
  return rounding ? view_operand(&view, 0) : view;
}

/* Scores that anything else uses stay as they are, since raising would compute them twice. */
static bool match_scores(const View *weights, Match *a) {
  Access in_order = access_in_order(elements_of(weights->value));
  View scores = before_rounding(view_through(weights, operand(a->softmax, 0), &in_order), &a->score_grid);
  return !scores.is_shared && is_plain_dot(scores.value->node) && !access_repeats(&scores.access) &&
         match_scores_operand(&scores, 0, a, &a->q) && match_scores_operand(&scores, 1, a, &a->k);
}

/* Whether the dot contracts the softmax's axis, and nothing else. */
static bool contracts_keys(const View *weights, const DotSide *side) {
  Access keys = {0};
  Access contracted = {0};
  return access_push_axes(&keys, shape_of(weights->value), INTS(node_int(weights->value->node, ATTR_AXIS))) &&
         access_push_axes(&contracted, shape_of(side->value), side->contracting) &&
         access_compose(&contracted, &weights->access, &contracted) && access_equal(&keys, &contracted);
}

/* Operand `index` of the root is the softmax, and the other is v. */
static bool match_mix(const View *root, int index, Match *a) {
  const Node *dot = root->value->node;
  DotSide own = dot_side(dot, index);
  DotSide other = dot_side(dot, 1 - index);
  Access access = access_in_order(elements_of(own.value));
  View weights = before_rounding(view_through(root, own.value, &access), &a->weight_grid);
  const Node *product = made_by(weights.value, OP_MULTIPLY);
  bool has_factor = product && made_by(operand(product, 0), OP_SOFTMAX) && a->weight_grid.scale == 0;
  a->factor = has_factor ? operand(product, 1) : NULL;
  if (has_factor) weights = view_operand(&weights, 0);
  a->softmax = made_by(weights.value, OP_SOFTMAX);
  Access back;
  if (!a->softmax || !contracts_keys(&weights, &own) || !access_invert(&weights.access, &back)) return false;
  Dims own_bound = dims_from(own.batch);
  Dims other_bound = dims_from(other.batch);
  dims_append(&own_bound, own.contracting);
  dims_append(&other_bound, other.contracting);
  if (!carry_over(back, own.value, VIEW(own_bound), other.value, VIEW(other_bound), VIEW(other.free), &access)) {
    return false;
  }
  a->v = input_of(root, other.value, &access, a);
  Dims from = dot_operand_axes(&own);
  Dims to = dot_result_axes(&own);
  Dims depth = dims_other_axes(rank_of(root->value), VIEW(to));
  return carry_over(back, own.value, VIEW(from), root->value, VIEW(to), VIEW(depth), &a->out) &&
         match_scores(&weights, a);
}

/* ---- Atoms and their roles */

/* How far `access` moves along an atom, where each point of the softmax stands for `depth` of its own. */
static int64_t stride_along(const Access *access, int64_t depth, StridedDim atom) {
  Access part = {0};
  access_push_through(&part, (StridedDim){atom.size, atom.stride * depth}, access);
  return part.count ? part.at[0].stride : 0;
}

static int64_t stride_in(const Input *input, StridedDim atom) {
  return stride_along(&input->view.access, input->depth, atom);
}

/* Splits the atom that has the place value `place` inside it. */
static bool cut_at(Match *a, int64_t place) {
  for (int i = 0; i < a->atoms.count; i++) {
    StridedDim dim = a->atoms.at[i].dim;
    int64_t end = dim.size * dim.stride;
    if (place <= dim.stride || place >= end) continue;
    if (place % dim.stride || end % place || a->atoms.count == MAX_ACCESS_DIMS) return false;
    a->atoms.at[i].dim = (StridedDim){end / place, place};
    a->atoms.at[a->atoms.count++].dim = (StridedDim){place / dim.stride, dim.stride};
  }
  return true;
}

static bool cut_for(Match *a, const Access *access, int64_t depth) {
  int64_t place = access_points(access);
  FOR_EACH (dim, *access) {
    place /= dim.size;
    if (place > depth && (place % depth || !cut_at(a, place / depth))) return false;
  }
  return true;
}

static bool cut_into_atoms(Match *a) {
  const Value *weights = result(a->softmax, 0);
  a->atoms.count = 1;
  a->atoms.at[0].dim = (StridedDim){elements_of(weights), 1};
  Dims places = dims_strides(shape_of(weights));
  FOR_EACH (place, places) {
    if (!cut_at(a, place)) return false;
  }
  return cut_for(a, &a->q.view.access, a->q.depth) && cut_for(a, &a->k.view.access, a->k.depth) &&
         cut_for(a, &a->v.view.access, a->v.depth) && cut_for(a, &a->out, a->v.depth);
}

static int axis_of(const Match *a, StridedDim atom) {
  Dims places = dims_strides(shape_of(result(a->softmax, 0)));
  int axis = 0;
  while (places.at[axis] > atom.stride) axis++;
  return axis;
}

static bool moves_along_keys(const Match *a, const Input *input) {
  FOR_EACH (atom, a->atoms) {
    if (atom.role == ROLE_KEY && stride_in(input, atom.dim)) return true;
  }
  return false;
}

/* Keys in the softmax's order, and the others as q stores them, so that q needs no transpose if it can be helped. */
static void sort_atoms(Match *a) {
  for (int i = 1; i < a->atoms.count; i++) {
    for (int j = i; j > 0; j--) {
      Atom before = a->atoms.at[j - 1];
      Atom after = a->atoms.at[j];
      int64_t lead = stride_in(&a->q, before.dim) - stride_in(&a->q, after.dim);
      if (lead > 0 || (lead == 0 && before.dim.stride > after.dim.stride)) break;
      a->atoms.at[j - 1] = after;
      a->atoms.at[j] = before;
    }
  }
}

/* Queries and the heads of a group both share their keys and values, so either reading is right. Programs put the
 * queries on the last axis of the scores that is not a key's or a batch's. */
static void choose_queries(Match *a) {
  Dims taken = {0};
  FOR_EACH (atom, a->atoms) {
    if (atom.role != ROLE_GROUP) dims_push(&taken, axis_of(a, atom.dim));
  }
  Dims others = dims_other_axes(rank_of(result(a->softmax, 0)), VIEW(taken));
  for (int i = 0; i < a->atoms.count && others.count; i++) {
    if (axis_of(a, a->atoms.at[i].dim) == others.at[others.count - 1]) a->atoms.at[i].role = ROLE_QUERY;
  }
}

static bool is_outermost(const Input *input, StridedDim atom) {
  return stride_in(input, atom) * atom.size == elements_of(input->view.value);
}

/* Whether the atom and the depth are one axis cut in two, and that is not the innermost. */
static bool is_cut_with_depth(const Input *input, StridedDim atom) {
  int64_t step = stride_along(&input->view.access, 1, (StridedDim){input->depth, 1});
  return step > 1 && stride_in(input, atom) == step * input->depth;
}

/* Likewise for heads and batches. Equinox's projections store their features first, and the heads are a part of those.
 * Otherwise the heads are the innermost, unless that leads q, k and v, as a batch does. */
static void choose_heads(Match *a) {
  for (int i = 0; i < a->atoms.count; i++) {
    Atom *atom = &a->atoms.at[i];
    if (atom->role != ROLE_BATCH || !is_cut_with_depth(&a->q, atom->dim)) continue;
    atom->role = ROLE_HEAD;
    return;
  }
  for (int i = a->atoms.count - 1; i >= 0; i--) {
    Atom *atom = &a->atoms.at[i];
    if (atom->role != ROLE_BATCH) continue;
    bool is_batch = is_outermost(&a->q, atom->dim) && is_outermost(&a->k, atom->dim) &&
                    is_outermost(&a->v, atom->dim) && axis_of(a, atom->dim) == 0;
    if (!is_batch) atom->role = ROLE_HEAD;
    return;
  }
}

static bool assign_roles(Match *a) {
  for (int i = 0; i < a->atoms.count; i++) {
    bool is_key = axis_of(a, a->atoms.at[i].dim) == node_int(a->softmax, ATTR_AXIS);
    a->atoms.at[i].role = is_key ? ROLE_KEY : ROLE_BATCH;
  }
  if (moves_along_keys(a, &a->q)) {
    Input keys = a->q;
    a->q = a->k;
    a->k = keys;
  }
  if (moves_along_keys(a, &a->q)) return false;
  for (int i = 0; i < a->atoms.count; i++) {
    Atom *atom = &a->atoms.at[i];
    bool shares_keys = !stride_in(&a->k, atom->dim) && !stride_in(&a->v, atom->dim);
    if (atom->role == ROLE_BATCH && shares_keys) atom->role = ROLE_GROUP;
  }
  sort_atoms(a);
  choose_queries(a);
  choose_heads(a);
  return true;
}

/* ---- The canonical layout */

/* Rewrites `access` for an index space that walks the atoms of each of `roles` in turn, and then the depth. */
static bool arrange(const Match *a, Ints roles, int64_t depth, Access *access) {
  Access order = {0};
  FOR_EACH (role, roles) {
    FOR_EACH (atom, a->atoms) {
      if (atom.role == role && !access_push(&order, (StridedDim){atom.dim.size, atom.dim.stride * depth})) return false;
    }
  }
  return access_push(&order, (StridedDim){depth, 1}) && access_compose(&order, access, access);
}

static bool arrange_input(const Match *a, Ints roles, Input *input) {
  input->view.whole = NULL;
  return arrange(a, roles, input->depth, &input->view.access);
}

/* A bias or a mask, if there is one, as [batch, heads, queries, keys]. */
static bool arrange_term(const Match *a, const View *root, const Value *term, View *view) {
  *view = (View){0};
  if (!term) return true;
  Dims strides = dims_strides(shape_of(term));
  for (int axis = 0; axis < strides.count; axis++) {
    if (shape_of(term).at[axis] == 1) strides.at[axis] = 0;
  }
  Access access;
  if (!access_strided(shape_of(result(a->softmax, 0)), VIEW(strides), &access) ||
      !arrange(a, INTS(ROLE_BATCH, ROLE_HEAD, ROLE_GROUP, ROLE_QUERY, ROLE_KEY), 1, &access)) {
    return false;
  }
  *view = view_through(root, term, &access);
  return true;
}

static bool arrange_all(Match *a) {
  Ints by_query = INTS(ROLE_BATCH, ROLE_QUERY, ROLE_HEAD, ROLE_GROUP);
  Ints by_key = INTS(ROLE_BATCH, ROLE_KEY, ROLE_HEAD);
  Access out = a->out;
  return arrange_input(a, by_query, &a->q) && arrange_input(a, by_key, &a->k) && arrange_input(a, by_key, &a->v) &&
         arrange(a, by_query, a->v.depth, &out) && access_invert(&out, &a->out);
}

static const Value *build_canonical(Rewriter *rewriter, Match *a, const View *bias, const View *mask, DType dtype) {
  int64_t sizes[ROLE_COUNT] = {1, 1, 1, 1, 1};
  FOR_EACH (atom, a->atoms) sizes[atom.role] *= atom.dim.size;
  int64_t batch = sizes[ROLE_BATCH];
  int64_t heads = sizes[ROLE_HEAD] * sizes[ROLE_GROUP];
  const Value *q = build_view(rewriter, &a->q.view, (Type){dtype, INTS(batch, sizes[ROLE_QUERY], heads, a->q.depth)});
  const Value *k =
      build_view(rewriter, &a->k.view, (Type){dtype, INTS(batch, sizes[ROLE_KEY], sizes[ROLE_HEAD], a->k.depth)});
  const Value *v =
      build_view(rewriter, &a->v.view, (Type){dtype, INTS(batch, sizes[ROLE_KEY], sizes[ROLE_HEAD], a->v.depth)});
  Ints scores = INTS(batch, heads, sizes[ROLE_QUERY], sizes[ROLE_KEY]);
  if (bias->value) a->logits.bias = build_compact_view(rewriter, bias, (Type){dtype, scores});
  if (mask->value) a->logits.mask = build_compact_view(rewriter, mask, (Type){DT_BOOL, scores});
  return build_attention(&rewriter->builder, (Attention){q, k, v, a->logits, a->score_grid, a->weight_grid});
}

/* (weights * factor) . v  ->  (weights . v) * factor. Returns NULL unless the factor is the same for all keys. */
static const Value *times_factor(Rewriter *rewriter, const Value *y, const View *factor, int64_t keys) {
  Builder *b = &rewriter->builder;
  Ints shape = shape_of(y);
  const Value *by_head =
      build_compact_view(rewriter, factor, (Type){dtype_of(y), INTS(shape.at[0], shape.at[2], shape.at[1], keys)});
  if (last_size(by_head) > 1) return NULL;
  const Value *by_query = build_transpose(b, by_head, INTS(0, 2, 1, 3));
  return build_binary(b, OP_MULTIPLY, y, build_broadcast(b, by_query, INTS(0, 1, 2, 3), shape));
}

bool raise_attention(Rewriter *rewriter, const Node *node) {
  if (!is_plain_dot(node)) return false;
  const Value *root = result(node, 0);
  View view = view_root(rewriter, root);
  Match a;
  if (!match_mix(&view, 0, &a) && !match_mix(&view, 1, &a)) return false;
  a.logits = node_logits(a.softmax);
  bool may_rescale_scores = a.score_grid.scale == 0;
  while (may_rescale_scores && (peel_scale(&a.q.view, &a.logits.scale) || peel_scale(&a.k.view, &a.logits.scale))) {
  }
  View bias;
  View mask;
  View factor;
  if (!cut_into_atoms(&a) || !assign_roles(&a) || !arrange_term(&a, &view, a.logits.bias, &bias) ||
      !arrange_term(&a, &view, a.logits.mask, &mask) || !arrange_term(&a, &view, a.factor, &factor) ||
      !arrange_all(&a)) {
    return false;
  }
  if (a.k.view.value->is_constant && !a.v.view.value->is_constant) return false; /* a router's weights are no keys */
  DType dtype = wider_float(wider_float(dtype_of(root), a.q.view.dtype), wider_float(a.k.view.dtype, a.v.view.dtype));
  if (bias.value) dtype = wider_float(dtype, bias.dtype);
  const Value *y = build_canonical(rewriter, &a, &bias, &mask, dtype);
  if (a.factor)
    y = times_factor(rewriter, y, &factor, shape_of(result(a.softmax, 0)).at[node_int(a.softmax, ATTR_AXIS)]);
  return y && replace_root(rewriter, root, build_access(&rewriter->builder, y, &a.out, shape_of(root)));
}
