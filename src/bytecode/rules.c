/* Every op that we can read, and how. */
#include "bytecode/importer.h"

#define A(key) (ATTR_##key + 1)
#define LISTING(...)                            \
  COUNT_OF(((const uint8_t[]){__VA_ARGS__})), { \
    __VA_ARGS__                                 \
  }

/* An op that differs from ours only in name, with no properties that we need, or with those listed. */
#define SAME(name, op) \
  { name, import_plain, OP_##op }
#define WITH(name, op, ...) \
  { name, import_plain, OP_##op, LISTING(__VA_ARGS__) }

/* The second version adds the accuracy that the program asks for. Ours is always the host's best. */
#define WITH_ACCURACY(name, op) SAME(name "_v1", op), SAME(name "_v2", op)

// clang-format off
static const OpRule VHLO_RULES[] = {
    SAME("abs_v1", ABS),
    SAME("add_v1", ADD),
    SAME("after_all_v1", AFTER_ALL),
    SAME("and_v1", AND),
    SAME("atan2_v1", ATAN2),
    SAME("bitcast_convert_v1", BITCAST),
    SAME("ceil_v1", CEIL),
    SAME("complex_v1", COMPLEX),
    SAME("convert_v1", CONVERT),
    SAME("count_leading_zeros_v1", CLZ),
    SAME("create_token_v1", AFTER_ALL),
    SAME("divide_v1", DIVIDE),
    SAME("dynamic_slice_v1", DYNAMIC_SLICE),
    SAME("dynamic_update_slice_v1", DYNAMIC_UPDATE_SLICE),
    SAME("exp2_v1", EXP2),
    SAME("floor_v1", FLOOR),
    SAME("fma_v1", FMA),
    SAME("imag_v1", IMAG),
    SAME("is_finite_v1", IS_FINITE),
    SAME("log2_v1", LOG2),
    SAME("maximum_v1", MAX),
    SAME("minimum_v1", MIN),
    SAME("multiply_v1", MULTIPLY),
    SAME("negate_v1", NEGATE),
    SAME("not_v1", NOT),
    SAME("or_v1", OR),
    SAME("popcnt_v1", POPCNT),
    SAME("power_v1", POWER),
    SAME("real_v1", REAL),
    SAME("remainder_v1", REMAINDER),
    SAME("reshape_v1", RESHAPE),
    SAME("round_nearest_afz_v1", ROUND_AWAY),
    SAME("round_nearest_even_v1", ROUND_EVEN),
    SAME("shift_left_v1", SHIFT_LEFT),
    SAME("shift_right_arithmetic_v1", SHIFT_RIGHT_ARITHMETIC),
    SAME("shift_right_logical_v1", SHIFT_RIGHT_LOGICAL),
    SAME("sign_v1", SIGN),
    SAME("subtract_v1", SUBTRACT),
    SAME("xor_v1", XOR),

    WITH_ACCURACY("cbrt", CBRT),
    WITH_ACCURACY("cosine", COS),
    WITH_ACCURACY("exponential", EXP),
    WITH_ACCURACY("exponential_minus_one", EXPM1),
    WITH_ACCURACY("log", LOG),
    WITH_ACCURACY("log_plus_one", LOG1P),
    WITH_ACCURACY("logistic", LOGISTIC),
    WITH_ACCURACY("rsqrt", RSQRT),
    WITH_ACCURACY("sine", SIN),
    WITH_ACCURACY("sqrt", SQRT),
    WITH_ACCURACY("tan", TAN),
    WITH_ACCURACY("tanh", TANH),

    WITH("broadcast_in_dim_v1", BROADCAST, A(AXES)),
    WITH("concatenate_v1", CONCATENATE, A(AXIS)),
    WITH("fft_v1", FFT, A(FFT_LENGTHS), A(FFT_TYPE)),
    WITH("gather_v2", GATHER, A(COLLAPSED_AXES), A(INDEX_VECTOR_AXIS), 0, A(WINDOW_AXES), A(OPERAND_BATCH),
         A(SLICE_SIZES), A(INDEX_MAP), A(INDEX_BATCH)),
    WITH("iota_v1", IOTA, A(AXIS)),
    WITH("pad_v1", PAD, A(HIGH), A(LOW), A(INTERIOR)),
    WITH("reduce_precision_v1", REDUCE_PRECISION, A(EXPONENT_BITS), A(MANTISSA_BITS)),
    WITH("reverse_v1", REVERSE, A(AXES)),
    WITH("rng_bit_generator_v1", RNG_BIT_GENERATOR, A(ALGORITHM)),
    WITH("scatter_v2", SCATTER, A(INDEX_VECTOR_AXIS), 0, A(OPERAND_BATCH), A(COLLAPSED_AXES), A(INDEX_MAP),
         A(INDEX_BATCH), 0, A(WINDOW_AXES)),
    WITH("slice_v1", SLICE, A(LIMITS), A(STARTS), A(STRIDES)),
    WITH("transpose_v1", TRANSPOSE, A(PERMUTATION)),

    {"broadcast_v1", import_broadcast, OP_BROADCAST},
    {"cholesky_v1", import_widened, OP_CHOLESKY, LISTING(A(LOWER))},
    {"clamp_v1", import_with_scalars, OP_CLAMP},
    {"compare_v1", import_compare, OP_COMPARE, LISTING(0, A(DIRECTION))},
    {"constant_v1", import_constant, OP_CONSTANT, 1},
    {"convolution_v1", import_convolution, OP_CONVOLUTION, 17, {A(BATCH_GROUPS), A(FEATURE_GROUPS)}},
    {"dot_general_v1", import_dot_general, OP_DOT,
     LISTING(A(LHS_BATCH), A(LHS_CONTRACTING), 0, A(RHS_BATCH), A(RHS_CONTRACTING))},
    {"dot_general_v2", import_dot_with_algorithm, OP_DOT,
     LISTING(0, 0, A(LHS_BATCH), 0, A(LHS_CONTRACTING), 0, 0, 0, A(RHS_BATCH), 0, A(RHS_CONTRACTING), 0)},
    {"dot_v1", import_dot, OP_DOT, 1},
    {"dynamic_broadcast_in_dim_v1", import_without_shape, OP_BROADCAST, LISTING(A(AXES))},
    {"dynamic_iota_v1", import_without_shape, OP_IOTA, LISTING(A(AXIS))},
    {"dynamic_reshape_v1", import_without_shape, OP_RESHAPE},
    {"gather_v1", import_unbatched, OP_GATHER,
     LISTING(A(COLLAPSED_AXES), A(INDEX_VECTOR_AXIS), 0, A(WINDOW_AXES), A(SLICE_SIZES), A(INDEX_MAP))},
    {"get_dimension_size_v1", import_dimension_size, OP_CONSTANT, 1},
    {"map_v1", import_map},
    {"reduce_v1", import_reduce, OP_REDUCE, 1},
    {"reduce_window_v1", import_reduce_window, OP_REDUCE_WINDOW, 5},
    {"rng_v1", import_without_shape, OP_RNG, LISTING(A(DISTRIBUTION))},
    {"scatter_v1", import_unbatched, OP_SCATTER,
     LISTING(A(INDEX_VECTOR_AXIS), 0, A(COLLAPSED_AXES), A(INDEX_MAP), 0, A(WINDOW_AXES))},
    {"select_and_scatter_v1", import_select_and_scatter, OP_SELECT_AND_SCATTER, 3},
    {"select_v1", import_with_scalars, OP_SELECT},
    {"sort_v1", import_sort, OP_SORT, 1},
    {"triangular_solve_v1", import_widened, OP_TRIANGULAR_SOLVE,
     LISTING(A(LEFT_SIDE), A(LOWER), A(TRANSPOSE), A(UNIT_DIAGONAL))},

    {"call_v1", import_call, .property_count = 1},
    {"case_v1", import_case},
    {"composite_v1", import_composite, .property_count = 3},
    {"composite_v2", import_composite, .property_count = 3},
    {"custom_call_v1", import_custom_call, .property_count = 5},
    {"custom_call_v2", import_custom_call, .property_count = 5},
    {"get_tuple_element_v1", import_tuple_element, .property_count = 1},
    {"if_v1", import_if},
    {"optimization_barrier_v1", import_identity},
    {"tuple_v1", import_identity},
    {"while_v1", import_while},

    /* Collectives, which are trivial on our one device. */
    {"all_gather_v1", import_collective},
    {"all_gather_v2", import_collective},
    {"all_reduce_v1", import_collective},
    {"all_reduce_v2", import_collective},
    {"all_to_all_v1", import_collective},
    {"all_to_all_v2", import_collective},
    {"async_done_v1", import_identity},
    {"async_start_v1", import_inline},
    {"collective_broadcast_v1", import_collective},
    {"collective_broadcast_v2", import_collective},
    {"collective_permute_v1", import_permute, .property_count = 2},
    {"collective_reduce_v1", import_collective},
    {"partition_id_v1", import_zeros},
    {"reduce_scatter_v1", import_collective},
    {"replica_id_v1", import_zeros},
};

static const OpRule SDY_RULES[] = {
    {"all_gather", import_identity},
    {"all_reduce", import_identity},
    {"all_slice", import_identity},
    {"all_to_all", import_identity},
    {"collective_permute", import_identity},
    {"data_flow_edge", import_identity},
    {"func_data_flow_edge", import_identity},
    {"manual_computation", import_inline},
    {"named_computation", import_inline},
    {"propagation_barrier", import_identity},
    {"reduce_scatter", import_identity},
    {"replicated_to_unreduced", import_identity},
    {"reshard", import_identity},
    {"sharded_to_unreduced", import_identity},
    {"sharding_constraint", import_identity},
    {"sharding_group", import_nothing},
};

/* This cast stands between Shardy's ops (sdy), which have builtin types, and VHLO's. It changes no value. */
static const OpRule BUILTIN_RULES[] = {{"unrealized_conversion_cast", import_identity}};
// clang-format on

static const OpRule *search(const OpRule *rules, int count, Bytes name) {
  for (int i = 0; i < count && name.size; i++) {
    if ((uint8_t)rules[i].name[0] == name.at[0] && bytes_are(name, rules[i].name)) return &rules[i];
  }
  return NULL;
}

const OpRule *rule_find(OpName name) {
  switch (name.dialect) {
    case DIALECT_VHLO: return search(VHLO_RULES, COUNT_OF(VHLO_RULES), name.name);
    case DIALECT_SDY: return search(SDY_RULES, COUNT_OF(SDY_RULES), name.name);
    case DIALECT_BUILTIN: return search(BUILTIN_RULES, COUNT_OF(BUILTIN_RULES), name.name);
    default: return NULL;
  }
}
