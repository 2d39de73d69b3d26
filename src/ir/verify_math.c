/* The rules of products, reductions and library routines. */
#include "ir/verify_rules.h"

static bool is_between(const Node *node, AttrKey key, int64_t first, int64_t last) {
  return node_int(node, key) >= first && node_int(node, key) <= last;
}

static bool is_inexact(DType dtype) {
  return dtype_is_float(dtype) || dtype_kind(dtype) == KIND_COMPLEX;
}

/* ---- Windows */

static Ints ints_or_ones(const Node *node, AttrKey key, const Dims *ones) {
  return attrs_find(node->attrs, key) ? node_ints(node, key) : VIEW(*ones);
}

/* Sets `counts` to the number of places on each axis of `shape` where `window` stops. */
static Complaint count_windows(const Node *node, Ints shape, Ints window, Dims *counts) {
  Dims ones = dims_filled(shape.count, 1);
  Ints strides = node_ints(node, ATTR_STRIDES);
  Ints low = node_ints(node, ATTR_LOW);
  Ints high = node_ints(node, ATTR_HIGH);
  Ints base_dilation = ints_or_ones(node, ATTR_BASE_DILATION, &ones);
  Ints window_dilation = ints_or_ones(node, ATTR_WINDOW_DILATION, &ones);
  int rank = shape.count;
  REQUIRE(window.count == rank && strides.count == rank && low.count == rank && high.count == rank &&
              base_dilation.count == rank && window_dilation.count == rank,
          "a window, stride, padding and dilation for each axis");
  REQUIRE(are_at_least(strides, 1) && are_at_least(base_dilation, 1) && are_at_least(window_dilation, 1),
          "positive strides and dilations");
  *counts = (Dims){0};
  for (int i = 0; i < rank; i++) {
    int64_t length = padded_size(shape.at[i], base_dilation.at[i] - 1, low.at[i] + high.at[i]);
    int64_t span = padded_size(window.at[i], window_dilation.at[i] - 1, 0);
    REQUIRE(length <= LARGEST_SIZE && span <= LARGEST_SIZE, "smaller padding and dilations");
    dims_push(counts, length <= 0 || span > length ? 0 : (length - span) / strides.at[i] + 1);
  }
  return NULL;
}

static Complaint count_listed_windows(const Node *node, Dims *counts) {
  Ints window = node_ints(node, ATTR_WINDOW);
  REQUIRE(are_at_least(window, 1), "a window that is not empty");
  int64_t elements = 1;
  FOR_EACH (size, window) {
    REQUIRE(!__builtin_mul_overflow(elements, size, &elements) && elements <= LARGEST_SIZE, "a smaller window");
  }
  return count_windows(node, shape_of(operand(node, 0)), window, counts);
}

/* ---- Products */

static bool have_equal_sizes(const Node *node, Ints lhs_axes, Ints rhs_axes) {
  Dims lhs = dims_pick(shape_of(operand(node, 0)), lhs_axes);
  Dims rhs = dims_pick(shape_of(operand(node, 1)), rhs_axes);
  return ints_equal(VIEW(lhs), VIEW(rhs));
}

static void append_free_sizes(Dims *shape, const Value *value, Ints batch, Ints contracting) {
  FOR_EACH (size, shape_of(value)) {
    if (!ints_contain(batch, size_index) && !ints_contain(contracting, size_index)) dims_push(shape, size);
  }
}

Complaint verify_dot(const Node *node) {
  const Value *lhs = operand(node, 0);
  const Value *rhs = operand(node, 1);
  Ints lhs_batch = node_ints(node, ATTR_LHS_BATCH);
  Ints rhs_batch = node_ints(node, ATTR_RHS_BATCH);
  Ints lhs_contracting = node_ints(node, ATTR_LHS_CONTRACTING);
  Ints rhs_contracting = node_ints(node, ATTR_RHS_CONTRACTING);
  REQUIRE(is_between(node, ATTR_PRECISION, PRECISION_DEFAULT, PRECISION_HIGHEST), "a known precision");
  REQUIRE(are_distinct_axes(lhs_batch, lhs_contracting, rank_of(lhs)) &&
              are_distinct_axes(rhs_batch, rhs_contracting, rank_of(rhs)),
          "distinct batch and contracting axes");
  REQUIRE(have_equal_sizes(node, lhs_batch, rhs_batch), "batch axes of equal sizes");
  REQUIRE(have_equal_sizes(node, lhs_contracting, rhs_contracting), "contracting axes of equal sizes");
  REQUIRE(rank_of(result(node, 0)) == rank_of(lhs) + rank_of(rhs) - lhs_batch.count - 2 * lhs_contracting.count,
          RESULT_SHAPE);
  Dims shape = dims_pick(shape_of(lhs), lhs_batch);
  append_free_sizes(&shape, lhs, lhs_batch, lhs_contracting);
  append_free_sizes(&shape, rhs, rhs_batch, rhs_contracting);
  REQUIRE(has_shape(result(node, 0), shape), RESULT_SHAPE);
  return NULL;
}

/* Sets `sizes` to the shape of `value` in the order of its layout. */
static Complaint sizes_by_layout(const Node *node, AttrKey key, const Value *value, Dims *sizes) {
  Ints layout = node_ints(node, key);
  int rank = rank_of(operand(node, 0));
  REQUIRE(rank >= 2 && rank_of(value) == rank, "operands and a result of one rank, at least 2");
  REQUIRE(layout.count == rank && are_distinct_axes(layout, NO_INTS, rank), "layouts that name each axis once");
  *sizes = dims_pick(shape_of(value), layout);
  return NULL;
}

Complaint verify_convolution(const Node *node) {
  Dims input;
  Dims kernel;
  Dims output;
  PASS_ON(sizes_by_layout(node, ATTR_INPUT_LAYOUT, operand(node, 0), &input));
  PASS_ON(sizes_by_layout(node, ATTR_KERNEL_LAYOUT, operand(node, 1), &kernel));
  PASS_ON(sizes_by_layout(node, ATTR_OUTPUT_LAYOUT, result(node, 0), &output));
  int rank = input.count;
  int64_t feature_groups = node_int(node, ATTR_FEATURE_GROUPS);
  int64_t batch_groups = node_int(node, ATTR_BATCH_GROUPS);
  REQUIRE(is_between(node, ATTR_PRECISION, PRECISION_DEFAULT, PRECISION_HIGHEST), "a known precision");
  REQUIRE(node_ints(node, ATTR_REVERSAL).count == rank - 2, "a reversal for each spatial axis");
  REQUIRE(MIN(feature_groups, batch_groups) == 1, "feature groups or batch groups, not both");
  REQUIRE(input.at[0] % batch_groups == 0 && input.at[1] % feature_groups == 0 &&
              kernel.at[0] % MAX(feature_groups, batch_groups) == 0,
          "groups that divide the batch and the features");
  REQUIRE(kernel.at[1] == input.at[1] / feature_groups, "a kernel with the input features of one group");
  Dims counts;
  PASS_ON(count_windows(node, ints_range(VIEW(input), 2, rank), ints_range(VIEW(kernel), 2, rank), &counts));
  REQUIRE(output.at[0] == input.at[0] / batch_groups && output.at[1] == kernel.at[0] &&
              ints_equal(ints_range(VIEW(output), 2, rank), VIEW(counts)),
          RESULT_SHAPE);
  return NULL;
}

/* ---- Ops with scalar regions */

Complaint verify_combiner(const Region *region, Values values) {
  const char *complaint = "a body that combines two scalars of each input";
  REQUIRE(region->params.count == 2 * values.count && region->results.count == values.count, complaint);
  FOR_EACH (value, values) {
    REQUIRE(is_scalar_of(region->params.at[value_index], dtype_of(value)) &&
                is_scalar_of(region->params.at[values.count + value_index], dtype_of(value)) &&
                is_scalar_of(region->results.at[value_index], dtype_of(value)),
            complaint);
  }
  return NULL;
}

static Complaint verify_comparator(const Region *region, Values values) {
  const char *complaint = "a body that compares two scalars of each input";
  REQUIRE(region->params.count == 2 * values.count, complaint);
  FOR_EACH (param, region->params) REQUIRE(is_scalar_of(param, dtype_of(values.at[param_index / 2])), complaint);
  REQUIRE(region->results.count == 1 && is_scalar_of(region->results.at[0], DT_BOOL), complaint);
  return NULL;
}

static Complaint verify_reduction(const Node *node, Dims shape) {
  int count = node->results.count;
  REQUIRE(node->operands.count == 2 * count, "an input and an initial value for each result");
  FOR_EACH (value, node->results) {
    Type input = {dtype_of(value), shape_of(operand(node, 0))};
    REQUIRE(type_equal(operand(node, value_index)->type, input),
            "inputs of one shape, and of their results' element types");
    REQUIRE(is_scalar_of(operand(node, count + value_index), input.dtype),
            "scalar initial values of its inputs' types");
    REQUIRE(has_shape(value, shape), RESULT_SHAPE);
  }
  return verify_combiner(node->regions.at[0], node->results);
}

Complaint verify_reduce(const Node *node) {
  Ints axes = node_ints(node, ATTR_AXES);
  Ints shape = shape_of(operand(node, 0));
  REQUIRE(are_distinct_axes(axes, NO_INTS, shape.count) && are_ascending(axes), "ascending axes of its input");
  Dims kept = dims_other_axes(shape.count, axes);
  return verify_reduction(node, dims_pick(shape, VIEW(kept)));
}

Complaint verify_reduce_window(const Node *node) {
  Dims counts;
  PASS_ON(count_listed_windows(node, &counts));
  return verify_reduction(node, counts);
}

Complaint verify_select_and_scatter(const Node *node) {
  Type type = operand(node, 0)->type;
  Dims counts;
  PASS_ON(count_listed_windows(node, &counts));
  REQUIRE(type_equal(operand(node, 1)->type, (Type){type.dtype, VIEW(counts)}),
          "a source with an element for each window");
  REQUIRE(is_scalar_of(operand(node, 2), type.dtype), "a scalar initial value of its input's type");
  REQUIRE(type_equal(result(node, 0)->type, type), "a result of its input's type");
  PASS_ON(verify_comparator(node->regions.at[0], node->results));
  return verify_combiner(node->regions.at[1], node->results);
}

Complaint verify_sort(const Node *node) {
  Ints shape = shape_of(operand(node, 0));
  REQUIRE(is_axis(node_int(node, ATTR_AXIS), shape.count), "an axis of its inputs");
  REQUIRE(node->results.count == node->operands.count, "a result for each input");
  FOR_EACH (value, node->operands) {
    REQUIRE(ints_equal(shape_of(value), shape) && type_equal(result(node, value_index)->type, value->type),
            "inputs and results of one shape");
  }
  return verify_comparator(node->regions.at[0], node->operands);
}

/* ---- Library routines */

static bool are_square_matrices(const Value *value) {
  Ints shape = shape_of(value);
  return is_inexact(dtype_of(value)) && shape.count >= 2 && shape.at[shape.count - 1] == shape.at[shape.count - 2];
}

Complaint verify_cholesky(const Node *node) {
  REQUIRE(are_square_matrices(operand(node, 0)), "square matrices of floats or complex numbers");
  REQUIRE(type_equal(result(node, 0)->type, operand(node, 0)->type), "a result of its operand's type");
  return NULL;
}

Complaint verify_triangular_solve(const Node *node) {
  const Value *a = operand(node, 0);
  const Value *b = operand(node, 1);
  int rank = rank_of(a);
  REQUIRE(is_between(node, ATTR_TRANSPOSE, TRANSPOSE_NONE, TRANSPOSE_ADJOINT), "a known transposition");
  REQUIRE(are_square_matrices(a), "square matrices of floats or complex numbers");
  REQUIRE(dtype_of(b) == dtype_of(a) && rank_of(b) == rank, "operands of one rank and element type");
  int free_axis = node_int(node, ATTR_LEFT_SIDE) ? rank - 1 : rank - 2;
  Dims shape = dims_from(shape_of(a));
  shape.at[free_axis] = shape_of(b).at[free_axis];
  REQUIRE(has_shape(b, shape), "right-hand sides that match its matrices");
  REQUIRE(type_equal(result(node, 0)->type, b->type), "a result of its right-hand side's type");
  return NULL;
}

Complaint verify_fft(const Node *node) {
  REQUIRE(is_between(node, ATTR_FFT_TYPE, FFT_FORWARD, FFT_REAL_INVERSE), "a known kind of transform");
  FftType kind = (FftType)node_int(node, ATTR_FFT_TYPE);
  bool is_real = kind == FFT_REAL_FORWARD || kind == FFT_REAL_INVERSE;
  Type signal = (kind == FFT_REAL_INVERSE ? result(node, 0) : operand(node, 0))->type;
  Type spectrum = (kind == FFT_REAL_INVERSE ? operand(node, 0) : result(node, 0))->type;
  Ints lengths = node_ints(node, ATTR_FFT_LENGTHS);
  int rank = signal.shape.count;
  REQUIRE(dtype_kind(spectrum.dtype) == KIND_COMPLEX &&
              signal.dtype == (is_real ? dtype_real_part(spectrum.dtype) : spectrum.dtype),
          "other element types");
  REQUIRE(lengths.count >= 1 && lengths.count <= rank, "lengths for some of its axes");
  REQUIRE(ints_equal(ints_range(signal.shape, rank - lengths.count, rank), lengths), "the lengths of its last axes");
  Dims shape = dims_from(signal.shape);
  int64_t *last = &shape.at[rank - 1];
  if (is_real && *last) *last = *last / 2 + 1;
  REQUIRE(ints_equal(spectrum.shape, VIEW(shape)), RESULT_SHAPE);
  return NULL;
}

Complaint verify_rng_bit_generator(const Node *node) {
  const Value *state = operand(node, 0);
  DType output = dtype_of(result(node, 1));
  REQUIRE(is_between(node, ATTR_ALGORITHM, RNG_DEFAULT, RNG_PHILOX), "a known algorithm");
  REQUIRE(dtype_is_integer(dtype_of(state)) && rank_of(state) == 1 && type_bytes(state->type) >= 2 * sizeof(uint64_t),
          "a state of at least 128 bits");
  REQUIRE(type_equal(result(node, 0)->type, state->type), "a new state of the old one's type");
  REQUIRE(dtype_is_integer(output) || dtype_is_float(output), "integers or floats as its output");
  return NULL;
}

Complaint verify_rng(const Node *node) {
  DType dtype = dtype_of(result(node, 0));
  REQUIRE(is_between(node, ATTR_DISTRIBUTION, RNG_UNIFORM, dtype_is_float(dtype) ? RNG_NORMAL : RNG_UNIFORM),
          "a distribution that suits its element type");
  REQUIRE(dtype_kind(dtype) != KIND_COMPLEX, "a real result");
  REQUIRE(is_scalar_of(operand(node, 0), dtype) && is_scalar_of(operand(node, 1), dtype),
          "scalars of its result's type");
  return NULL;
}

Complaint verify_top_k(const Node *node) {
  const Value *input = operand(node, 0);
  const Value *values = result(node, 0);
  int last = rank_of(input) - 1;
  REQUIRE(dtype_kind(dtype_of(input)) != KIND_COMPLEX, "a real operand");
  REQUIRE(last >= 0 && rank_of(values) == last + 1 && shape_of(values).at[last] <= shape_of(input).at[last],
          "at most as many elements as its last axis has");
  Dims shape = dims_from(shape_of(input));
  shape.at[last] = shape_of(values).at[last];
  REQUIRE(type_equal(values->type, (Type){dtype_of(input), VIEW(shape)}), RESULT_SHAPE);
  REQUIRE(type_equal(result(node, 1)->type, (Type){DT_I32, VIEW(shape)}), "an int32 index for each value");
  return NULL;
}
