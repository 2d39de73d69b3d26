/* The checks that every node gets, those of control flow, and the table that leads to the rest. */
#include "ir/verify.h"

#include "ir/print.h"
#include "ir/verify_rules.h"

Status type_verify(Type type) {
  if (type.shape.count > MAX_RANK) {
    return status_error(STATUS_UNIMPLEMENTED, "an array has %d axes, and the most is %d", type.shape.count, MAX_RANK);
  }
  int64_t elements = 1;
  FOR_EACH (size, type.shape) {
    if (size < 0) return status_error(STATUS_INVALID, "an array has a negative size");
    if (__builtin_mul_overflow(elements, MAX(size, 1), &elements) || elements > LARGEST_SIZE) {
      return status_error(STATUS_EXHAUSTED, "an array is too large to address");
    }
  }
  return type.dtype == DT_TOKEN && type.shape.count ? status_error(STATUS_INVALID, "a token has a shape") : OK;
}

/* ---- Shared by the rules */

bool are_distinct_axes(Ints first, Ints second, int rank) {
  uint64_t seen = 0;
  for (int i = 0; i < first.count + second.count; i++) {
    int64_t axis = i < first.count ? first.at[i] : second.at[i - first.count];
    if (!is_axis(axis, MIN(rank, MAX_RANK)) || seen >> (uint64_t)axis & 1U) return false;
    seen |= UINT64_C(1) << (uint64_t)axis;
  }
  return true;
}

bool are_ascending(Ints ints) {
  for (int i = 1; i < ints.count; i++) {
    if (ints.at[i - 1] >= ints.at[i]) return false;
  }
  return true;
}

bool are_at_least(Ints ints, int64_t least) {
  FOR_EACH (value, ints) {
    if (value < least) return false;
  }
  return true;
}

bool has_shape(const Value *value, Dims shape) {
  return ints_equal(shape_of(value), VIEW(shape));
}

bool is_scalar_of(const Value *value, DType dtype) {
  return type_equal(value->type, (Type){dtype});
}

int64_t padded_size(int64_t size, int64_t gap, int64_t padding) {
  int64_t gaps = 0;
  if (__builtin_mul_overflow(MAX(size - 1, 0), gap, &gaps) || gaps > LARGEST_SIZE) return 4 * LARGEST_SIZE;
  return size + gaps + padding;
}

/* ---- Control */

static bool have_same_types(Values a, Values b) {
  for (int i = 0; i < MIN(a.count, b.count); i++) {
    if (!type_equal(a.at[i]->type, b.at[i]->type)) return false;
  }
  return a.count == b.count;
}

static Complaint verify_after_all(const Node *node) {
  FOR_EACH (value, node->operands) REQUIRE(dtype_of(value) == DT_TOKEN, "tokens as operands");
  REQUIRE(dtype_of(result(node, 0)) == DT_TOKEN, "a token as its result");
  return NULL;
}

static Complaint verify_branch(const Region *region, Values arguments, Values results) {
  REQUIRE(have_same_types(region->params, arguments), "regions that take its operands");
  REQUIRE(have_same_types(region->results, results), "regions that return its results");
  return NULL;
}

static Complaint verify_case(const Node *node) {
  REQUIRE(node->operands.count && is_scalar_of(operand(node, 0), DT_I32), "an int32 scalar as its index");
  REQUIRE(node->regions.count, "a branch");
  Values arguments = {node->operands.count - 1, node->operands.at + 1};
  FOR_EACH (branch, node->regions) PASS_ON(verify_branch(branch, arguments, node->results));
  return NULL;
}

static Complaint verify_while(const Node *node) {
  const Region *condition = node->regions.at[0];
  Values carried = {MIN(node->results.count, node->operands.count), node->operands.at};
  REQUIRE(have_same_types(carried, node->results), "results like its leading operands");
  REQUIRE(have_same_types(condition->params, node->operands), "a condition that takes its operands");
  REQUIRE(condition->results.count == 1 && is_scalar_of(condition->results.at[0], DT_BOOL), "a boolean condition");
  return verify_branch(node->regions.at[1], node->operands, node->results);
}

/* A launch or a raised op means what its region does. */
static Complaint verify_wrapper(const Node *node) {
  return verify_branch(node->regions.at[0], node->operands, node->results);
}

/* ---- Every node */

enum { ANY = -1, MOST_ATTRS = 12 };

typedef struct {
  VerifyOp *verify;
  int results, regions;
  uint8_t attrs[MOST_ATTRS]; /* each one more than its key */
  bool is_general;           /* it may pass tokens, and have no operands */
} OpSignature;

#define A(key) (ATTR_##key + 1)
#define INDEXING A(WINDOW_AXES), A(COLLAPSED_AXES), A(OPERAND_BATCH), A(INDEX_BATCH), A(INDEX_MAP), A(INDEX_VECTOR_AXIS)
#define SLIDING A(STRIDES), A(LOW), A(HIGH)
#define DILATION A(BASE_DILATION), A(WINDOW_DILATION)

static const OpSignature ELEMENTWISE = {verify_elementwise, 1, 0};
static const OpSignature RAISED = {verify_wrapper, ANY, 1};
static const OpSignature RULES[OP_COUNT] = {
    [OP_REDUCE_PRECISION] = {verify_elementwise, 1, 0, {A(EXPONENT_BITS), A(MANTISSA_BITS)}},
    [OP_COMPARE] = {verify_elementwise, 1, 0, {A(DIRECTION), A(TOTAL_ORDER)}},
    [OP_CONSTANT] = {verify_constant, 1, 0, {A(VALUE)}},
    [OP_IOTA] = {verify_iota, 1, 0, {A(AXIS)}},
    [OP_BITCAST] = {verify_bitcast, 1, 0},
    [OP_BROADCAST] = {verify_broadcast, 1, 0, {A(AXES)}},
    [OP_CONCATENATE] = {verify_concatenate, 1, 0, {A(AXIS)}},
    [OP_DYNAMIC_SLICE] = {verify_dynamic_slice, 1, 0},
    [OP_DYNAMIC_UPDATE_SLICE] = {verify_dynamic_update_slice, 1, 0},
    [OP_GATHER] = {verify_gather, 1, 0, {INDEXING, A(SLICE_SIZES)}},
    [OP_PAD] = {verify_pad, 1, 0, {A(LOW), A(HIGH), A(INTERIOR)}},
    [OP_RESHAPE] = {verify_reshape, 1, 0},
    [OP_REVERSE] = {verify_reverse, 1, 0, {A(AXES)}},
    [OP_SLICE] = {verify_slice, 1, 0, {A(STARTS), A(LIMITS), A(STRIDES)}},
    [OP_TRANSPOSE] = {verify_transpose, 1, 0, {A(PERMUTATION)}},
    [OP_DOT] = {verify_dot, 1, 0, {A(LHS_BATCH), A(RHS_BATCH), A(LHS_CONTRACTING), A(RHS_CONTRACTING), A(PRECISION)}},
    [OP_CONVOLUTION] = {verify_convolution,
                        1,
                        0,
                        {A(INPUT_LAYOUT), A(OUTPUT_LAYOUT), A(KERNEL_LAYOUT), SLIDING, DILATION, A(REVERSAL),
                         A(FEATURE_GROUPS), A(BATCH_GROUPS), A(PRECISION)}},
    [OP_REDUCE] = {verify_reduce, ANY, 1, {A(AXES)}},
    [OP_REDUCE_WINDOW] = {verify_reduce_window, ANY, 1, {A(WINDOW), SLIDING, DILATION}},
    [OP_SCATTER] = {verify_scatter, ANY, 1, {INDEXING}},
    [OP_SELECT_AND_SCATTER] = {verify_select_and_scatter, 1, 2, {A(WINDOW), SLIDING}},
    [OP_SORT] = {verify_sort, ANY, 1, {A(AXIS)}},
    [OP_CHOLESKY] = {verify_cholesky, 1, 0, {A(LOWER)}},
    [OP_FFT] = {verify_fft, 1, 0, {A(FFT_TYPE), A(FFT_LENGTHS)}},
    [OP_RNG_BIT_GENERATOR] = {verify_rng_bit_generator, 2, 0, {A(ALGORITHM)}},
    [OP_RNG] = {verify_rng, 1, 0, {A(DISTRIBUTION)}},
    [OP_TOP_K] = {verify_top_k, 2, 0},
    [OP_TRIANGULAR_SOLVE] = {verify_triangular_solve, 1, 0, {A(LEFT_SIDE), A(LOWER), A(UNIT_DIAGONAL), A(TRANSPOSE)}},
    [OP_CUSTOM_CALL] = {NULL, ANY, ANY, {A(TARGET), A(CONFIG), A(HAS_EFFECT)}, .is_general = true},
    [OP_AFTER_ALL] = {verify_after_all, 1, 0, .is_general = true},
    [OP_CASE] = {verify_case, ANY, ANY, .is_general = true},
    [OP_WHILE] = {verify_while, ANY, 2, .is_general = true},
    [OP_LAUNCH] = {verify_wrapper, ANY, 1, {A(INDEX)}, .is_general = true},
};

static const OpSignature *rule_of(Op op) {
  if (op_is(op, OP_RAISED)) return &RAISED;
  return RULES[op].verify || RULES[op].is_general ? &RULES[op] : &ELEMENTWISE;
}

static Complaint verify_attrs(const Node *node, const OpSignature *rule) {
  for (int i = 0; i < MOST_ATTRS && rule->attrs[i]; i++) {
    REQUIRE(attrs_find(node->attrs, (AttrKey)(rule->attrs[i] - 1)), "all its attributes");
  }
  FOR_EACH (attr, node->attrs) {
    REQUIRE(attr.datum.kind == attr_kind(attr.key), "attributes of the right kinds");
    if (attr.datum.kind != IS_INTS) continue;
    REQUIRE(attr.datum.ints.count <= MAX_RANK, "at most one number an axis in each attribute");
    FOR_EACH (value, attr.datum.ints) REQUIRE(value >= -LARGEST_SIZE && value <= LARGEST_SIZE, "smaller attributes");
  }
  return NULL;
}

static bool has_token(Values values) {
  FOR_EACH (value, values) {
    if (dtype_of(value) == DT_TOKEN) return true;
  }
  return false;
}

static Complaint verify_node(const Node *node) {
  const OpSignature *rule = rule_of(node->op);
  int operands = op_operand_count(node->op);
  bool has_operands = rule->is_general || node->operands.count;
  REQUIRE(operands == ANY_OPERAND_COUNT ? has_operands : node->operands.count == operands,
          "another number of operands");
  REQUIRE(rule->results == ANY || node->results.count == rule->results, "another number of results");
  REQUIRE(rule->regions == ANY || node->regions.count == rule->regions, "another number of regions");
  REQUIRE(rule->is_general || !(has_token(node->operands) || has_token(node->results)), "arrays, not tokens");
  if (op_is(node->op, OP_MOVES)) {
    REQUIRE(dtype_of(result(node, 0)) == dtype_of(operand(node, 0)), "a result of its operand's element type");
  }
  PASS_ON(verify_attrs(node, rule));
  return rule->verify ? rule->verify(node) : NULL;
}

/* Whether each of `values` is a parameter of `region`, or a result of one of its first `position` nodes. */
static bool are_defined(const Region *region, int position, Values values) {
  FOR_EACH (value, values) {
    if (!value) return false;
    const Node *maker = value->node;
    if (maker && (maker->id >= position || region->nodes.at[maker->id] != maker)) return false;
    Values siblings = maker ? maker->results : region->params;
    if (value->index >= siblings.count || siblings.at[value->index] != value) return false;
  }
  return true;
}

static Status verify_types(Values values) {
  FOR_EACH (value, values) TRY(type_verify(value->type));
  return OK;
}

static void print_types(Text *text, Values values) {
  enum { MOST_SHOWN = 8 };
  for (int i = 0; i < MIN(values.count, MOST_SHOWN); i++) {
    text_printf(text, "%s", i ? ", " : "");
    print_type(text, values.at[i]->type);
  }
  if (values.count > MOST_SHOWN) text_printf(text, ", ...");
}

typedef struct {
  Arena arena;
  const Node *node;
  Complaint complaint;
} Violation;

static Status describe_violation(void *context) {
  Violation *violation = context;
  Text text = {&violation->arena};
  text_printf(&text, "%s(", op_name(violation->node->op));
  print_types(&text, violation->node->operands);
  text_printf(&text, ") -> (");
  print_types(&text, violation->node->results);
  return status_error(STATUS_INVALID, "%s) needs %s", text_string(&text), violation->complaint);
}

static Status verify_in_place(const Region *region, const Node *node, int position) {
  if (node->id != position || !are_defined(region, position, node->operands)) {
    return status_error(STATUS_INTERNAL, "%s uses a value that its region has not defined", op_name(node->op));
  }
  TRY(verify_types(node->results));
  Violation violation = {.node = node, .complaint = verify_node(node)};
  if (!violation.complaint) return OK;
  Status status = arena_guard(describe_violation, &violation);
  arena_clear(&violation.arena);
  return status;
}

Status region_verify(const Region *region) {
  TRY(verify_types(region->params));
  if (!are_defined(region, region->nodes.count, region->results)) {
    return status_error(STATUS_INTERNAL, "a region returns a value that it has not defined");
  }
  FOR_EACH (node, region->nodes) {
    FOR_EACH (inner, node->regions) TRY(region_verify(inner));
    TRY(status_at(node, verify_in_place(region, node, node_index)));
  }
  return OK;
}
