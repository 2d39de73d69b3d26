#include "ir/verify.h"

#include "check.h"
#include "ir/build.h"

#define F32(...) ((Type){DT_F32, INTS(__VA_ARGS__)})
#define I32(...) ((Type){DT_I32, INTS(__VA_ARGS__)})
#define SCALAR(dtype) ((Type){DT_##dtype})
#define LISTED(key, ...) INTS_ATTR(key, INTS(__VA_ARGS__))
#define EMPTY(key) INTS_ATTR(key, NO_INTS)

static Status verify_with(Arena *arena, Op op, Types operands, Attrs attrs, Regions regions, Type result_type) {
  Builder b = build_begin(arena, (Location){"model.py", 7});
  FOR_EACH (type, operands) build_param(&b, type);
  return region_verify(
      build_end(&b, build_node(&b, op, b.region->params, attrs, regions, TYPES(result_type))->results));
}

static Status verify(Arena *arena, Op op, Types operands, Attrs attrs, Type result_type) {
  return verify_with(arena, op, operands, attrs, NO_REGIONS, result_type);
}

/* A region that returns its first parameter. */
static const Region *first_of(Arena *arena, Types params) {
  Builder b = build_begin(arena, (Location){0});
  FOR_EACH (type, params) build_param(&b, type);
  return build_end(&b, VALUES(b.region->params.at[0]));
}

static Status names_the_line_the_op_and_the_rule(void *arena) {
  CHECK_FAILS(verify(arena, OP_ADD, TYPES(F32(2), F32(3)), NO_ATTRS, F32(2)),
              "model.py:7: add(float32[2], float32[3]) -> (float32[2]) needs operands of its result's shape");
  return OK;
}

static Status checks_counts_attributes_and_element_types(void *arena) {
  CHECK_FAILS(verify(arena, OP_ADD, TYPES(F32(2)), NO_ATTRS, F32(2)), "number of operands");
  CHECK_FAILS(verify(arena, OP_IOTA, (Types){0}, NO_ATTRS, F32(2)), "all its attributes");
  CHECK_FAILS(verify(arena, OP_IOTA, (Types){0}, ATTRS(LISTED(AXIS, 0)), F32(2)), "right kinds");
  CHECK_FAILS(verify(arena, OP_SIN, TYPES(I32(2)), NO_ATTRS, I32(2)), "another element type");
  CHECK_FAILS(verify(arena, OP_RESHAPE, TYPES(I32(2)), NO_ATTRS, F32(2)), "element type");
  CHECK_FAILS(verify(arena, OP_CONVERT, TYPES(SCALAR(TOKEN)), NO_ATTRS, SCALAR(F32)), "not tokens");
  return verify(arena, OP_ABS, TYPES(SCALAR(C64)), NO_ATTRS, SCALAR(F32));
}

static Status refuses_sizes_that_overflow(void *arena) {
  int64_t huge = INT64_C(1) << 40;
  CHECK_FAILS(type_verify(F32(huge, huge)), "too large");
  CHECK_FAILS(type_verify(F32(huge, 0, huge)), "too large");
  CHECK_FAILS(type_verify(F32(-1)), "negative");
  CHECK_FAILS(verify(arena, OP_PAD, TYPES(F32(huge + 1), SCALAR(F32)),
                     ATTRS(LISTED(LOW, 0), LISTED(HIGH, 0), LISTED(INTERIOR, huge)), F32(huge + 1)),
              "another shape");
  return OK;
}

static Status keeps_moves_inside_their_operands(void *arena) {
  Attrs slice = ATTRS(LISTED(STARTS, 1), LISTED(LIMITS, 6), LISTED(STRIDES, 2));
  TRY(verify(arena, OP_SLICE, TYPES(F32(6)), slice, F32(3)));
  CHECK_FAILS(verify(arena, OP_SLICE, TYPES(F32(5)), slice, F32(3)), "bounds");
  CHECK_FAILS(verify(arena, OP_TRANSPOSE, TYPES(F32(2, 2)), ATTRS(LISTED(PERMUTATION, 1, 1)), F32(2, 2)),
              "permutation");
  CHECK_FAILS(verify(arena, OP_BROADCAST, TYPES(F32(2)), ATTRS(LISTED(AXES, 0)), F32(3)), "another shape");
  CHECK_FAILS(verify(arena, OP_DYNAMIC_SLICE, TYPES(F32(2), SCALAR(I32)), NO_ATTRS, F32(3)), "fits");
  Attrs rows = ATTRS(LISTED(WINDOW_AXES, 1), LISTED(COLLAPSED_AXES, 0), EMPTY(OPERAND_BATCH), EMPTY(INDEX_BATCH),
                     LISTED(INDEX_MAP, 0), INT_ATTR(INDEX_VECTOR_AXIS, 1), LISTED(SLICE_SIZES, 1, 4));
  TRY(verify(arena, OP_GATHER, TYPES(F32(9, 4), I32(3, 1)), rows, F32(3, 4)));
  CHECK_FAILS(verify(arena, OP_GATHER, TYPES(F32(9, 3), I32(3, 1)), rows, F32(3, 4)), "fit");
  CHECK_FAILS(verify(arena, OP_GATHER, TYPES(F32(9, 4), I32(3, 2)), rows, F32(3, 4)), "each element of an index");
  CHECK_FAILS(verify(arena, OP_GATHER, TYPES(F32(9, 4), I32(3, 1)), rows, F32(2, 4)), "one window for each index");
  return OK;
}

static Status checks_products_and_bodies(void *arena) {
  Attrs matmul = ATTRS(EMPTY(LHS_BATCH), EMPTY(RHS_BATCH), LISTED(LHS_CONTRACTING, 1), LISTED(RHS_CONTRACTING, 0),
                       INT_ATTR(PRECISION, PRECISION_DEFAULT));
  TRY(verify(arena, OP_DOT, TYPES(F32(2, 3), F32(3, 4)), matmul, F32(2, 4)));
  CHECK_FAILS(verify(arena, OP_DOT, TYPES(F32(2, 3), F32(2, 4)), matmul, F32(2, 4)), "contracting axes of equal sizes");
  Types reduced = TYPES(F32(2, 3), SCALAR(F32));
  Attrs axes = ATTRS(LISTED(AXES, 1));
  TRY(verify_with(arena, OP_REDUCE, reduced, axes, REGIONS(first_of(arena, TYPES(SCALAR(F32), SCALAR(F32)))), F32(2)));
  CHECK_FAILS(verify_with(arena, OP_REDUCE, reduced, axes, REGIONS(first_of(arena, TYPES(SCALAR(F32)))), F32(2)),
              "a body");
  const Region *same = first_of(arena, TYPES(F32(2)));
  CHECK_FAILS(verify_with(arena, OP_WHILE, TYPES(F32(2)), NO_ATTRS, REGIONS(same, same), F32(2)), "boolean condition");
  return OK;
}

static Status refuses_a_value_of_another_region(void *arena) {
  const Value *stranger = first_of(arena, TYPES(F32(2)))->params.at[0];
  Builder b = build_begin(arena, (Location){0});
  build_param(&b, F32(2));
  const Value *negated = build_unary(&b, OP_NEGATE, stranger);
  CHECK_FAILS(region_verify(build_end(&b, VALUES(negated))), "has not defined");
  return OK;
}

int main(void) {
  return RUN_TESTS(TEST(names_the_line_the_op_and_the_rule), TEST(checks_counts_attributes_and_element_types),
                   TEST(refuses_sizes_that_overflow), TEST(keeps_moves_inside_their_operands),
                   TEST(checks_products_and_bodies), TEST(refuses_a_value_of_another_region));
}
