/* Small questions about values, for passes and lowerings. */
#pragma once

#include "ir/graph.h"

/* Element `index` of an OP_CONSTANT. False for complex numbers, and for types narrower than int8 or float16. */
bool constant_element(const Node *constant, int64_t index, double *number);

/* The number in every element of `value`, if it is one scalar constant seen through broadcasts, reshapes and converts.
 * A convert to a float type is not rounded; simplify() folds those. */
bool match_splat(const Value *value, double *number);
bool is_splat_of(const Value *value, double number);

/* `value` before the broadcasts and reshapes that made it. */
const Value *strip_broadcasts(const Value *value);
const Value *strip_reshapes(const Value *value);

/* `value` before the broadcasts, reshapes, transposes and converts that made it. */
const Value *strip_moves(const Value *value);

/* The operand of a binary op that is not `value`, or `value` if both are. */
const Value *other_operand(const Node *binary, const Value *value);

/* The size of the last axis. */
int64_t last_size(const Value *value);

bool compare_holds(Direction direction, double x, double y);

/* Whether `node` is a dot or a convolution. */
bool is_product(const Node *node);

/* The axes of one operand of a dot. */
typedef struct {
  const Value *value;
  Ints batch, contracting;
  Dims free;
  int first_free; /* where the free axes start in the result */
} DotSide;

DotSide dot_side(const Node *dot, int index);

/* The batch axes and then the side's free ones, as the result numbers them, and as the operand does. */
Dims dot_result_axes(const DotSide *side);
Dims dot_operand_axes(const DotSide *side);

/* Whether `dtype` is float16, bfloat16 or float32: the types that ops are raised in. */
bool is_model_float(DType dtype);

/* Whether `node` has one result, which is not empty and has such a type. */
bool makes_model_floats(const Node *node);

/* By value id: whether it depends on a float parameter, or on a table or a product of floats. Any other value is made
 * from constants and integers alone, as a mask or a position is. */
bool *find_float_data(Arena *arena, const Region *region);

/* How far, relatively, a few roundings to one of those types may move a number. */
double rounding_slack(DType dtype);
