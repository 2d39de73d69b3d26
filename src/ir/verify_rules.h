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
Complaint verify_elementwise(const Node *node);

Complaint verify_constant(const Node *node), verify_iota(const Node *node), verify_bitcast(const Node *node),
    verify_broadcast(const Node *node), verify_concatenate(const Node *node), verify_dynamic_slice(const Node *node),
    verify_dynamic_update_slice(const Node *node), verify_gather(const Node *node), verify_pad(const Node *node),
    verify_reshape(const Node *node), verify_reverse(const Node *node), verify_slice(const Node *node),
    verify_transpose(const Node *node), verify_scatter(const Node *node);

Complaint verify_dot(const Node *node), verify_convolution(const Node *node), verify_reduce(const Node *node),
    verify_reduce_window(const Node *node), verify_select_and_scatter(const Node *node), verify_sort(const Node *node),
    verify_cholesky(const Node *node), verify_fft(const Node *node), verify_rng_bit_generator(const Node *node),
    verify_rng(const Node *node), verify_top_k(const Node *node), verify_triangular_solve(const Node *node);

/* Checks a region that takes a scalar of each of `values` twice over, and returns one of each. */
Complaint verify_combiner(const Region *region, Values values);
