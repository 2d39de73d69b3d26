/* Dots. One with constant weights is a dense layer, which has several forms; any other is a matmul. */
#include "lower/images.h"
#include "lower/legalize/legalize.h"
#include "lower/tiling.h"
#include "passes/encoding.h"
#include "passes/match.h"

enum { QUICK_ANSWERS = 14, MOST_FULLY_CONNECTED_ROWS = 256, MOST_UNEVEN_ROWS_OF_8_BITS = 64 };

/* One operand's axes, each group in the order in which the product will read it. */
typedef struct {
  const Value *value;
  Dims batch, free, contracting;
  Dims results; /* the result's axis for each free one */
} MatmulOperand;

typedef struct {
  MatmulOperand rows, columns;
  Dims order; /* of the result: batch, rows, columns */
} Matmul;

/* Puts two lists of paired axes in the order in which `value` stores the first. */
static void follow_storage(const Lowering *l, const Value *value, Dims *mine, Dims *theirs) {
  Dims stored = stored_order_of(l, value, VIEW(*mine));
  Dims paired = {0};
  FOR_EACH (axis, stored) dims_push(&paired, theirs->at[ints_find(VIEW(*mine), axis)]);
  *mine = stored;
  *theirs = paired;
}

static MatmulOperand describe_operand(const Lowering *l, const Value *value, Ints batch, Ints contracting,
                                      int first_result) {
  MatmulOperand input = {value, dims_from(batch), {0}, dims_from(contracting)};
  Dims taken = input.batch;
  dims_append(&taken, contracting);
  Dims free = dims_other_axes(rank_of(value), VIEW(taken));
  input.free = stored_order_of(l, value, VIEW(free));
  FOR_EACH (axis, input.free) dims_push(&input.results, first_result + ints_find(VIEW(free), axis));
  return input;
}

/* A constant operand gives the columns, whichever side it is on, and takes the other's order of axes. */
static Matmul describe_matmul(const Lowering *l, const Node *node) {
  Ints batch = node_ints(node, ATTR_LHS_BATCH);
  MatmulOperand lhs = describe_operand(l, operand(node, 0), batch, node_ints(node, ATTR_LHS_CONTRACTING), batch.count);
  MatmulOperand rhs = describe_operand(l, operand(node, 1), node_ints(node, ATTR_RHS_BATCH),
                                       node_ints(node, ATTR_RHS_CONTRACTING), batch.count + lhs.free.count);
  bool swaps = lhs.value->is_constant;
  Matmul p = {swaps ? rhs : lhs, swaps ? lhs : rhs};
  follow_storage(l, p.rows.value, &p.rows.batch, &p.columns.batch);
  follow_storage(l, p.rows.value, &p.rows.contracting, &p.columns.contracting);
  FOR_EACH (axis, swaps ? p.columns.batch : p.rows.batch) dims_push(&p.order, ints_find(batch, axis));
  dims_append(&p.order, VIEW(p.rows.results));
  dims_append(&p.order, VIEW(p.columns.results));
  return p;
}

static Dims operand_order(const MatmulOperand *input, bool contracts_last) {
  Dims order = input->batch;
  dims_append(&order, contracts_last ? VIEW(input->free) : VIEW(input->contracting));
  dims_append(&order, contracts_last ? VIEW(input->contracting) : VIEW(input->free));
  return order;
}

/* The input as matrices under the `batch` shape. */
static QnnTensorId as_matrices(Lowering *l, const MatmulOperand *input, Ints batch, bool contracts_last) {
  int64_t free = size_of_axes(input->value, VIEW(input->free));
  int64_t depth = size_of_axes(input->value, VIEW(input->contracting));
  Dims order = operand_order(input, contracts_last);
  Dims shape = dims_from(batch);
  dims_append(&shape, contracts_last ? INTS(free, depth) : INTS(depth, free));
  return arrange(l, input->value, VIEW(order), VIEW(shape));
}

/* Whether the innermost stored axis is contracted; `otherwise` where either way costs nothing. */
static bool stores_contraction_last(const Lowering *l, const MatmulOperand *input, bool otherwise) {
  Layout layout = layout_of(l, input->value);
  if (input->value->is_constant || size_of_axes(input->value, VIEW(input->free)) == 1) return otherwise;
  for (int i = layout.order.count - 1; i >= 0; i--) {
    if (layout.extent.at[layout.order.at[i]] == 1) continue;
    if (ints_contain(VIEW(input->batch), layout.order.at[i])) return otherwise;
    return ints_contain(VIEW(input->contracting), layout.order.at[i]);
  }
  return otherwise;
}

static QnnTensorId emit_matmul(Lowering *l, const Matmul *p) {
  int rank = must_avoid(l->target, FAULT_MATMUL_RANK_5, l->numbers) ? NPU_RANK : QNN_MAX_RANK;
  Dims batch_sizes = dims_pick(shape_of(p->rows.value), VIEW(p->rows.batch));
  Dims shape = shape_within_rank(VIEW(batch_sizes), rank - 2);
  if (shape.count == 1) shape = shape.at[0] == 1 ? (Dims){0} : dims_from(INTS(1, shape.at[0]));
  bool transposes_rows = !stores_contraction_last(l, &p->rows, true);
  bool transposes_columns = stores_contraction_last(l, &p->columns, false);
  QnnTensorId rows = as_matrices(l, &p->rows, VIEW(shape), !transposes_rows);
  QnnTensorId columns = as_matrices(l, &p->columns, VIEW(shape), transposes_columns);
  dims_push(&shape, size_of_axes(p->rows.value, VIEW(p->rows.free)));
  dims_push(&shape, size_of_axes(p->columns.value, VIEW(p->columns.free)));
  return emit(&l->emitter, QOP_MATMUL, IDS(rows, columns),
              PARAMS(scalar_param("transpose_in0", QNN_BOOL, transposes_rows),
                     scalar_param("transpose_in1", QNN_BOOL, transposes_columns)),
              QNN_FLOAT16, VIEW(shape));
}

/* Any other answer is a 1x1 convolution with the tiling of that number. */
enum { AS_FULLY_CONNECTED = -1, AS_MATMUL = -2 };

/* The ops and the tilings are one question, or the search would give up on convolutions after one poor tiling. */
static int choose_dense(Lowering *l, int64_t rows, int bits, Tilings tilings, bool has_integer_weights,
                        bool joins_heads) {
  int tiling_count = tilings.count;
  bool is_image = tilings.at[0].is_in_use;
  enum { TILINGS_BEFORE_MATMUL = 4 };
  /* A matmul takes no bias, which a fixed-point kernel must add before it rounds, and no integer weights beside floats.
   */
  bool takes_matmul = l->numbers == IN_FLOATS && !has_integer_weights;
  /* Qualcomm's compiler makes an image of 8-bit rows only if they fill whole lines. */
  bool stays_a_line = bits == 8 && rows > MOST_UNEVEN_ROWS_OF_8_BITS && rows % BLOCK_HEIGHT != 0;
  bool prefers_image = is_image || stays_a_line || rows > MOST_FULLY_CONNECTED_ROWS;
  Dims forms = dims_from(prefers_image ? INTS(0, AS_FULLY_CONNECTED) : INTS(AS_FULLY_CONNECTED, 0));
  for (int tiling = 1; tiling < tiling_count; tiling++) {
    if (tiling == TILINGS_BEFORE_MATMUL && takes_matmul) dims_push(&forms, AS_MATMUL);
    dims_push(&forms, tiling);
  }
  if (tiling_count <= TILINGS_BEFORE_MATMUL && takes_matmul) dims_push(&forms, AS_MATMUL);
  Ints site = INTS(rows, l->numbers, takes_matmul, is_image, stays_a_line, joins_heads);
  return (int)forms.at[choose_among(&l->scheduler, "dense", site, QUICK_ANSWERS, forms.count)];
}

/* The axis of a reshape's result that `axis` of its operand has become, or -1. */
static int axis_after_reshape(const Node *reshape, int64_t axis) {
  Ints from = shape_of(operand(reshape, 0));
  Ints to = shape_of(result(reshape, 0));
  Dims from_places = dims_strides(from);
  Dims to_places = dims_strides(to);
  for (int i = to.count - 1; i >= 0; i--) {
    if (to.at[i] == from.at[axis] && to_places.at[i] == from_places.at[axis]) return i;
  }
  return -1;
}

/* The addition that `x` reaches through reshapes and transposes alone. Sets `axes` to what `axes` of `x` are there. */
static const Node *find_addition(const Lowering *l, const Value **x, Dims *axes) {
  for (;;) {
    const Node *user = l->only_user[(*x)->id];
    if (!user || user->op == OP_ADD) return user;
    if (user->op == OP_TRANSPOSE) {
      Dims places = dims_inverse(node_ints(user, ATTR_PERMUTATION));
      *axes = dims_pick(VIEW(places), VIEW(*axes));
    } else if (user->op == OP_RESHAPE && axes->count == 1 && axis_after_reshape(user, axes->at[0]) >= 0) {
      axes->at[0] = axis_after_reshape(user, axes->at[0]);
    } else {
      return NULL;
    }
    *x = result(user, 0);
  }
}

QnnTensorId take_bias(Lowering *l, const Node *product, Ints channel_axes) {
  const Value *sum = result(product, 0);
  Dims channels = dims_from(channel_axes);
  const Node *add = find_addition(l, &sum, &channels);
  const Value *bias = add ? other_operand(add, sum) : NULL;
  if (!bias || !bias->is_constant) return NO_TENSOR;
  Layout layout = layout_of(l, bias);
  Dims order = dims_other_axes(rank_of(sum), VIEW(channels));
  Dims extent = dims_from(shape_of(sum));
  FOR_EACH (axis, order) {
    if (layout.extent.at[axis] != 1) return NO_TENSOR;
    extent.at[axis] = 1;
  }
  dims_append(&order, VIEW(channels));
  l->fused[add->id] = sum;
  return arrange_layout(l, layout, VIEW(extent), VIEW(order), INTS(size_of_axes(sum, VIEW(channels))));
}

/* Those of the rounding that `x` comes from, or 0. */
static int rounded_bits(const Value *x) {
  const Node *rounding = made_by(strip_moves(x), OP_QUANTIZE);
  return rounding ? grid_bits(node_grid(rounding)) : 0;
}

/* Whether `x` is the heads of a float attention side by side. They arrive in an image of their own, whatever suits the
 * layers before them. */
static bool joins_heads(const Lowering *l, const Value *x) {
  const Node *join = made_by(strip_moves(x), OP_CONCATENATE);
  const Node *product = made_by(strip_moves(join ? operand(join, 0) : x), OP_DOT);
  return l->numbers == IN_FLOATS && product && node_ints(product, ATTR_LHS_BATCH).count;
}

/* Rows times constant weights. */
static QnnTensorId emit_dense(Lowering *l, const Node *node, const Matmul *p) {
  Emitter *e = &l->emitter;
  int64_t rows = size_of_axes(p->rows.value, VIEW(p->rows.free));
  int64_t depth = size_of_axes(p->rows.value, VIEW(p->rows.contracting));
  int64_t columns = size_of_axes(p->columns.value, VIEW(p->columns.free));
  Tilings tilings = list_tilings(l, rows);
  int bits = rounded_bits(p->rows.value);
  int form = 0;
  if (depth > FEW_CHANNELS && choose_padding(l, rows, bits)) {
    tilings.at[form] = (Tiling){1, 1, rows};
  } else {
    form = choose_dense(l, rows, bits, tilings, is_for_htp(l->target) && has_encoding(p->columns.value),
                        joins_heads(l, p->rows.value));
  }
  if (form >= 0 && depth <= FEW_CHANNELS && MIN(tilings.at[form].height, tilings.at[form].width) == 1 &&
      must_avoid(l->target, FAULT_FEW_CHANNELS, l->numbers))
    form = AS_FULLY_CONNECTED;
  if (form == AS_MATMUL) return emit_matmul(l, p);
  QnnTensorId bias = take_bias(l, node, VIEW(p->columns.results));
  int input_count = bias == NO_TENSOR ? 2 : 3;
  if (form == AS_FULLY_CONNECTED) {
    QnnTensorId inputs[] = {as_matrices(l, &p->rows, NO_INTS, true), as_matrices(l, &p->columns, NO_INTS, true), bias};
    QnnTensorId y =
        emit(e, QOP_FULLY_CONNECTED, (Ids){input_count, inputs}, NO_PARAMS, QNN_FLOAT16, INTS(rows, columns));
    return after_fully_connected(l, p->rows.value, y);
  }
  Tiling t = tilings.at[form];
  Dims order = operand_order(&p->rows, true);
  QnnTensorId inputs[] = {arrange(l, p->rows.value, VIEW(order), INTS(t.batch, t.height, t.width, depth)),
                          as_matrices(l, &p->columns, INTS(1, 1), false), bias};
  return emit_pointwise(e, (Ids){input_count, inputs}, INTS(t.batch, t.height, t.width, columns));
}

/* As in a resize along the height, or a mixer's layer over tokens: the channels are the last axis of the data, and not
 * what the weights sum over. With the weights on the left, they stay there. */
static bool mixes_rows(Lowering *l, const Matmul *p) {
  Dims wanted = operand_order(&p->rows, /*contracts_last=*/false);
  if (!is_for_htp(l->target) || l->numbers != IN_FLOATS || has_encoding(p->columns.value) ||
      size_of_axes(p->rows.value, VIEW(p->rows.free)) == 1 ||
      !is_stored_in(layout_of(l, p->rows.value), VIEW(wanted)) || !ints_contain(VIEW(p->rows.results), l->channel_axis))
    return false;
  Layout layout = layout_of(l, p->rows.value);
  bool is_matrix = layout.stored || size_of_axes(p->rows.value, VIEW(p->rows.free)) ==
                                        shape_of(p->rows.value).at[wanted.at[wanted.count - 1]];
  return is_matrix && choose_whether_locally(&l->scheduler, "weights first", shape_of(p->rows.value), true);
}

void lower_dot(Lowering *l, const Node *node) {
  Matmul p = describe_matmul(l, node);
  bool is_dense = p.columns.value->is_constant && size_of_axes(p.rows.value, VIEW(p.rows.batch)) == 1;
  if (is_dense && mixes_rows(l, &p)) {
    p = (Matmul){p.columns, p.rows, dims_from(ints_range(VIEW(p.order), 0, p.rows.batch.count))};
    dims_append(&p.order, VIEW(p.rows.results));
    dims_append(&p.order, VIEW(p.columns.results));
    is_dense = false;
  }
  define_result(l, node, is_dense ? emit_dense(l, node, &p) : emit_matmul(l, &p), VIEW(p.order));
}
