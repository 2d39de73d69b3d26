/* Finds the levels and scales of a constant, through the ops that have been applied to it. See passes/encoding.h. */
#include "passes/encoding.h"

#include "ir/rewrite.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/quantized/blocks.h"
#include "passes/quantized/levels.h"

/* Of ops with several operands, on one path. It bounds the time that a search takes. */
enum { MOST_FORKS = 12 };

/* ---- Where the levels are */

/* x & 15, as when levels are unpacked from wider words. */
static bool is_masked_to_a_byte(const Value *value) {
  const Node *node = made_by(value, OP_AND);
  double mask = 0;
  return node && dtype_is_integer(dtype_of(value)) &&
         (match_splat(operand(node, 1), &mask) || match_splat(operand(node, 0), &mask)) && mask > 0 &&
         mask <= UINT8_MAX;
}

static bool is_levels(const Value *value) {
  return is_narrow_integer(dtype_of(value)) || is_masked_to_a_byte(value);
}

/* Whether a level less a zero point fits the type. */
static bool is_wide_enough(DType dtype) {
  return is_model_float(dtype) || (dtype_kind(dtype) == KIND_SIGNED && dtype_bits(dtype) >= 16);
}

/* A broadcast that repeats belongs to a scale or a zero point, even if those are quantized too. */
static bool is_plain_move(const Node *node) {
  return blocks_can_follow(node) &&
         (node->op != OP_BROADCAST || elements_of(operand(node, 0)) == elements_of(result(node, 0)));
}

static bool reaches_levels(const Value *value, int forks) {
  const Node *node = value->node;
  if (!value->is_constant || !elements_of(value) || rank_of(value) > MAX_RANK / 2) return false;
  if (node->op == OP_DEQUANTIZE || is_levels(value)) return true;
  if (!is_wide_enough(dtype_of(value)) || forks == MOST_FORKS) return false;
  bool is_float = dtype_is_float(dtype_of(value));
  switch (node->op) {
    case OP_CONVERT: /* to integers, it would round */
      return (is_float || dtype_is_integer(dtype_of(operand(node, 0)))) && reaches_levels(operand(node, 0), forks);
    case OP_NEGATE:
    case OP_DIVIDE: return is_float && reaches_levels(operand(node, 0), forks);
    case OP_SUBTRACT: return reaches_levels(operand(node, 0), forks);
    case OP_ADD:
    case OP_MULTIPLY:
      return (is_float || node->op == OP_ADD) &&
             (reaches_levels(operand(node, 0), forks + 1) || reaches_levels(operand(node, 1), forks + 1));
    case OP_CONCATENATE: {
      bool has_levels = false;
      FOR_EACH (part, node->operands) {
        if (is_splat_of(strip_moves(part), 0)) continue;
        if (!reaches_levels(part, forks + 1)) return false;
        has_levels = true;
      }
      return has_levels;
    }
    default: return is_plain_move(node) && reaches_levels(operand(node, 0), forks);
  }
}

bool has_encoding(const Value *value) {
  return reaches_levels(value, 0);
}

/* ---- Carrying an encoding through an op */

static const Value *one_block(Builder *b, const Value *like, double number) {
  Dims ones = dims_filled(rank_of(like), 1);
  return build_splat(b, (Type){DT_F32, VIEW(ones)}, number);
}

static Encoding encoding_of_levels(Builder *b, const Value *levels, DType dtype, int bits) {
  return (Encoding){build_convert(b, levels, dtype), one_block(b, levels, 1), one_block(b, levels, 0), bits};
}

static Encoding encoding_of_integers(Builder *b, const Value *x) {
  int bits = MIN(dtype_bits(dtype_of(x)), 8);
  bool fits_int8 = is_narrow_integer(dtype_of(x)) && dtype_of(x) != DT_U8;
  return encoding_of_levels(b, x, fits_int8 ? DT_I8 : DT_U8, bits);
}

static bool is_all(const Value *blocks, double number) {
  return is_splat_of(strip_moves(blocks), number);
}

/* Most encodings have no zero points, and those should stay one number. */
static const Value *moved_zero_points(Builder *b, const Node *move, const Value *zero_points) {
  return is_all(zero_points, 0) ? one_block(b, result(move, 0), 0) : blocks_moved(b, move, zero_points);
}

static Encoding moved(Builder *b, const Node *move, Encoding e) {
  DType dtype = dtype_of(e.levels);
  Values operands = VALUES(e.levels, move->op == OP_PAD ? build_splat(b, (Type){dtype}, 0) : NULL);
  operands.count = move->operands.count;
  return (Encoding){build_op(b, move->op, operands, move->attrs, (Type){dtype, shape_of(result(move, 0))}),
                    blocks_moved(b, move, e.scales), moved_zero_points(b, move, e.zero_points), e.bits};
}

static bool find_joined(Builder *b, const Node *node, Encoding *joined) {
  Encoding *parts = NEW_ARRAY(b->arena, Encoding, node->operands.count);
  DType dtype = DTYPE_COUNT;
  FOR_EACH (part, node->operands) {
    if (is_splat_of(strip_moves(part), 0)) continue;
    if (!find_encoding(b, part, &parts[part_index])) return false;
    if (dtype != DTYPE_COUNT && dtype != dtype_of(parts[part_index].levels)) return false;
    dtype = dtype_of(parts[part_index].levels);
  }
  Values levels = {0};
  Values scales = {0};
  Values zero_points = {0};
  bool has_zero_points = false;
  joined->bits = 0;
  FOR_EACH (part, node->operands) {
    Encoding e = parts[part_index];
    if (!e.levels)
      e = (Encoding){build_splat(b, (Type){dtype, shape_of(part)}, 0), one_block(b, part, 0), one_block(b, part, 0)};
    PUSH(b->arena, levels, e.levels);
    PUSH(b->arena, scales, e.scales);
    PUSH(b->arena, zero_points, e.zero_points);
    has_zero_points |= !is_all(e.zero_points, 0);
    joined->bits = MAX(joined->bits, e.bits);
  }
  joined->levels = build_concatenate(b, levels, (int)node_int(node, ATTR_AXIS));
  joined->scales = blocks_joined(b, node, scales);
  joined->zero_points = has_zero_points ? blocks_joined(b, node, zero_points) : one_block(b, result(node, 0), 0);
  return true;
}

/* A factor goes into the scales, and a term into the zero points. One that follows a factor, as a block's minimum does
 * in GGUF's Q4_1, leaves fractions there, or infinities where a scale is 0. */
static bool find_combined(Builder *b, const Node *node, Encoding *e) {
  int own = has_encoding(operand(node, 0)) ? 0 : 1;
  if (!find_encoding(b, operand(node, own), e)) return false;
  const Value *other = blocks_of_constant(b, operand(node, 1 - own));
  if (node->op == OP_MULTIPLY || node->op == OP_DIVIDE) {
    e->scales = blocks_combined(b, node->op, e->scales, other);
    return true;
  }
  if (!is_all(e->scales, 1)) other = blocks_combined(b, OP_DIVIDE, other, e->scales);
  e->zero_points = blocks_combined(b, node->op == OP_ADD ? OP_SUBTRACT : OP_ADD, e->zero_points, other);
  return true;
}

bool find_encoding(Builder *b, const Value *value, Encoding *encoding) {
  if (!has_encoding(value)) return false;
  const Node *node = value->node;
  if (node->op == OP_DEQUANTIZE) {
    *encoding = (Encoding){operand(node, 0), operand(node, 1), operand(node, 2), (int)node_int(node, ATTR_BITS)};
    return true;
  }
  if (is_levels(value)) {
    *encoding = encoding_of_integers(b, value);
    return true;
  }
  if (node->op == OP_CONCATENATE) return find_joined(b, node, encoding);
  if (op_is(node->op, OP_ELEMENTWISE) && node->operands.count == 2) return find_combined(b, node, encoding);
  if (!find_encoding(b, operand(node, 0), encoding)) return false;
  if (node->op == OP_NEGATE) encoding->scales = build_unary(b, OP_NEGATE, encoding->scales);
  if (op_is(node->op, OP_MOVES)) *encoding = moved(b, node, *encoding);
  return true;
}

const Value *build_dequantize(Builder *b, Encoding encoding, DType dtype) {
  Ints shape = shape_of(encoding.levels);
  Builder inner = build_begin(b->arena, b->location);
  const Value *y = build_convert(&inner, build_param(&inner, encoding.levels->type), DT_F32);
  const Value *scales = build_param(&inner, encoding.scales->type);
  const Value *zero_points = build_param(&inner, encoding.zero_points->type);
  if (!is_all(encoding.zero_points, 0))
    y = build_binary(&inner, OP_SUBTRACT, y, blocks_refined(&inner, zero_points, shape));
  y = build_convert(&inner, build_binary(&inner, OP_MULTIPLY, y, blocks_refined(&inner, scales, shape)), dtype);
  Dims block = {0};
  FOR_EACH (size, shape) dims_push(&block, size / shape_of(scales).at[size_index]);
  Attrs attrs = ATTRS(INT_ATTR(BITS, encoding.bits), INTS_ATTR(BLOCK, VIEW(block)));
  Values operands = VALUES(encoding.levels, encoding.scales, encoding.zero_points);
  return result(build_node(b, OP_DEQUANTIZE, operands, attrs, REGIONS(build_end(&inner, VALUES(y))), TYPES(y->type)),
                0);
}

/* ---- The pass */

/* Whether an OP_DEQUANTIZE could stand for the node, whose operands have been raised. The host runs the result, so it
 * takes in no step that would skip a rounding to 16 bits, nor a term that it would have to divide by a scale. */
static bool extends_an_encoding(const Node *node) {
  if (node->op == OP_CONVERT && dtype_is_integer(dtype_of(operand(node, 0)))) return true;
  bool reads_one = false;
  FOR_EACH (value, node->operands) {
    if (!made_by(value, OP_DEQUANTIZE)) continue;
    bool is_scaled = !is_all(operand(value->node, 1), 1);
    if (is_scaled && dtype_of(value) != DT_F32 && !op_is(node->op, OP_MOVES)) return false;
    if (is_scaled && (node->op == OP_ADD || node->op == OP_SUBTRACT)) return false;
    reads_one = true;
  }
  return reads_one && node->op != OP_DEQUANTIZE;
}

static bool raise_encoding(Rewriter *rewriter, const Node *node) {
  if (!makes_model_floats(node) || !result(node, 0)->is_constant || rank_of(result(node, 0)) < 2) return false;
  Builder *b = &rewriter->builder;
  const Node *copy = rewrite_keep(rewriter, node);
  const Value *y = result(copy, 0);
  Encoding encoding;
  DType levels_type = DT_I8;
  if (is_converted_constant(y, &levels_type) && rank_of(y) <= MAX_RANK / 2) {
    encoding = encoding_of_levels(b, y, levels_type, 8);
  } else if (!extends_an_encoding(copy) || !find_encoding(b, y, &encoding)) {
    return true;
  }
  return rewrite_replace(rewriter, result(node, 0), build_dequantize(b, encoding, dtype_of(y)));
}

const Region *raise_encodings(Arena *arena, const Region *region) {
  return rewrite_region(arena, region, raise_encoding, NULL);
}
