/* What the parts of the verifier share. A rule returns NULL, or what the node should have had. */
#pragma once

#include "ir/graph.h"

/* No size, count of elements or listed integer is larger, so sums of a few of them cannot overflow. */
#define LARGEST_SIZE (INT64_C(1) << 56)

typedef const char *Complaint;

#define RESULT_SHAPE "a result of another shape"

#define REQUIRE(condition, complaint)     \
  do {                                    \
    if (!(condition)) return (complaint); \
  } while (0)

#define PASS_ON(call)                \
  do {                               \
    Complaint complaint = (call);    \
    if (complaint) return complaint; \
  } while (0)

static inline bool is_axis(int64_t axis, int rank) {
  return axis >= 0 && axis < rank;
}

/* Whether `first` and `second` together name axes below `rank`, none twice. */
bool are_distinct_axes(Ints first, Ints second, int rank);
bool are_ascending(Ints ints);
bool are_at_least(Ints ints, int64_t least);
bool has_shape(const Value *value, Dims shape);
bool is_scalar_of(const Value *value, DType dtype);

/* The length of `size` elements with `gap` between each two, and then `padding`; above LARGEST_SIZE on overflow. */
int64_t padded_size(int64_t size, int64_t gap, int64_t padding);

/* Each may assume that the node has its op's attributes, and its numbers of operands, results and regions where those
 * are fixed. Where they are not, there is at least one operand. */
typedef Complaint VerifyOp(const Node *node);

VerifyOp verify_elementwise;

VerifyOp verify_constant, verify_iota, verify_bitcast, verify_broadcast, verify_concatenate, verify_dynamic_slice,
    verify_dynamic_update_slice, verify_gather, verify_pad, verify_reshape, verify_reverse, verify_slice,
    verify_transpose, verify_scatter;

VerifyOp verify_dot, verify_convolution, verify_reduce, verify_reduce_window, verify_select_and_scatter, verify_sort,
    verify_cholesky, verify_fft, verify_rng_bit_generator, verify_rng, verify_top_k, verify_triangular_solve;

/* Checks a region that takes a scalar of each of `values` twice over, and returns one of each. */
Complaint verify_combiner(const Region *region, Values values);
