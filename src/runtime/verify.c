#include "runtime/verify.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/half.h"
#include "host/call.h"
#include "ir/rewrite.h"
#include "passes/numbers.h"
#include "passes/quantized.h"
#include "passes/raised.h"
#include "passes/yardstick.h"
#include "runtime/verify_quantized.h"

/* How far rounding may have moved the operand of a jump, as a share of its largest magnitude. */
static const double JUMP_SLACK = 0.02;

/* All else must be exact. */
static bool is_measured(const Value *value) {
  return is_number_type(dtype_of(value)) && !dtype_is_integer(dtype_of(value));
}

bool all_finite(Arena *arena, Values values, Blob *const *blobs) {
  for (int i = 0; i < values.count; i++) {
    const Value *value = values.at[i];
    if (!is_measured(value)) continue;
    if (!isfinite(floats_peak(elements_as_floats(arena, value->type, blobs[i]), (size_t)elements_of(value))))
      return false;
  }
  return true;
}

static int by_size(const void *a, const void *b) {
  return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

enum { SAMPLES = 64 };

/* The magnitudes of those that are not 0. Returns their count. */
static size_t sample_magnitudes(Type type, const Blob *blob, float sample[SAMPLES]) {
  static const uint32_t GOLDEN_RATIO =
      0x9E3779B9; /* of 2^32; its multiples fall evenly on rows and columns of any size */
  size_t count = 0;
  int64_t elements = dtype_is_float(type.dtype) && is_number_type(type.dtype) ? type_elements(type) : 0;
  for (uint32_t i = 0; elements && i < SAMPLES; i++) {
    double size = fabs(number_at(type.dtype, blob->data, (int64_t)(0x1p-32 * (i * GOLDEN_RATIO) * (double)elements)));
    if (size > 0) sample[count++] = (float)size;
  }
  return count;
}

float quiet_level(Type type, const Blob *blob) {
  float sample[SAMPLES];
  size_t count = sample_magnitudes(type, blob, sample);
  qsort(sample, count, sizeof *sample, by_size);
  return count ? sample[count / 4] : INFINITY;
}

bool is_quieter_than(Type type, const Blob *blob, float level) {
  float sample[SAMPLES];
  size_t count = sample_magnitudes(type, blob, sample);
  size_t below = 0;
  for (size_t i = 0; i < count; i++) below += sample[i] < level ? 1 : 0;
  return below > count / 4;
}

static double ratio(double difference, double size) {
  if (difference == 0) return 0;
  return size > 0 ? difference / size : INFINITY;
}

Error measure_error(Arena *arena, Values values, const Run *run, Blob *const *expected) {
  if (run->outcome != RUN_CLEAN || !all_finite(arena, values, expected)) return (Error){INFINITY, INFINITY};
  Error worst = {0};
  for (int i = 0; i < values.count; i++) {
    if (!is_measured(values.at[i])) {
      if (memcmp(run->results[i]->data, expected[i]->data, type_bytes(values.at[i]->type)) != 0)
        return (Error){INFINITY, INFINITY};
      continue;
    }
    const float *got = elements_as_floats(arena, values.at[i]->type, run->results[i]);
    const float *want = elements_as_floats(arena, values.at[i]->type, expected[i]);
    Error difference = {0};
    Error size = {0};
    for (int64_t j = 0, count = elements_of(values.at[i]); j < count; j++) {
      double gap = fabs((double)got[j] - want[j]);
      difference = (Error){MAX(difference.largest, gap), difference.typical + gap * gap};
      size = (Error){MAX(size.largest, fabsf(want[j])), size.typical + (double)want[j] * want[j]};
    }
    worst.largest = MAX(worst.largest, ratio(difference.largest, size.largest));
    worst.typical = MAX(worst.typical, sqrt(ratio(difference.typical, size.typical)));
  }
  return worst;
}

static bool jumps(const Node *node) {
  return !result(node, 0)->is_constant && node_jumps(node);
}

bool has_jumps(const Region *region) {
  FOR_EACH (node, region->nodes) {
    if (jumps(node)) return true;
  }
  return false;
}

/* How far from equal the numbers are that a comparison, a test for zero or a ranking has to tell apart. */
static const Value *gap_at(Builder *b, const Node *jump, const Value *from_npu) {
  const Value *x = operand(jump, 0);
  if (jump->op == OP_RANKING)
    return build_binary(b, OP_SUBTRACT, build_take_along(b, x, from_npu), build_take_along(b, x, result(jump, 0)));
  return jump->op == OP_COMPARE ? build_binary(b, OP_SUBTRACT, x, operand(jump, 1)) : x;
}

/* The result of a jump as the NPU gave it, wherever rounding its operands explains that, and the true one elsewhere. */
static const Value *excused(Builder *b, const Node *jump, const Value *from_npu) {
  const Value *x = operand(jump, 0);
  Dims axes = dims_iota(rank_of(x));
  const Value *peak = build_reduce(b, OP_MAX, build_unary(b, OP_ABS, x), VIEW(axes), 0);
  const Value *slack =
      build_broadcast(b, build_with_number(b, OP_MULTIPLY, peak, JUMP_SLACK), NO_INTS, shape_of(from_npu));
  if (dtype_of(from_npu) != DT_BOOL && jump->op != OP_RANKING) {
    const Value *low = build_unary(b, jump->op, build_binary(b, OP_SUBTRACT, x, slack));
    const Value *high = build_unary(b, jump->op, build_binary(b, OP_ADD, x, slack));
    return build_op(b, OP_CLAMP, VALUES(low, from_npu, high), NO_ATTRS, x->type);
  }
  const Value *gap = build_unary(b, OP_ABS, gap_at(b, jump, from_npu));
  return build_select(b, build_compare(b, COMPARE_LE, gap, slack), from_npu, result(jump, 0));
}

/* `region` with the results of its jumps as further results. With `follows_npu`, it takes the NPU's as further
 * parameters. */
static const Region *expose_jumps(Arena *arena, const Region *region, bool follows_npu) {
  Rewriter r = rewrite_begin_with_params(arena, region, NULL);
  Builder *b = &r.builder;
  Values results = {0};
  FOR_EACH (value, region->results) PUSH(arena, results, value);
  FOR_EACH (node, region->nodes) {
    const Node *copy = rewrite_keep(&r, node);
    if (!jumps(node)) continue;
    const Value *value = result(node, 0);
    if (follows_npu) rewrite_replace(&r, value, excused(b, copy, build_param(b, value->type)));
    PUSH(arena, results, value);
  }
  return build_end(b, rewritten_all(&r, results));
}

Blob **extended_arguments(Arena *arena, const Region *taker, const Region *region, Blob *const *arguments,
                          Blob **more) {
  Blob **all = NEW_ARRAY(arena, Blob *, taker->params.count);
  int count = region->params.count;
  for (int i = 0; i < taker->params.count; i++) all[i] = i < count ? arguments[i] : more[i - count];
  return all;
}

/* Whether the host's results for the rest move only a little when it goes on from the NPU's. */
static Status rest_agrees(Arena *arena, const Comparison *c, Blob **from_npu, Blob **from_host, bool *agrees) {
  Run run = {RUN_CLEAN};
  Blob **expected = NULL;
  TRY(host_call_once(arena, c->rest, extended_arguments(arena, c->rest, c->region, c->arguments, from_npu),
                     &run.results));
  TRY(host_call_once(arena, c->rest, extended_arguments(arena, c->rest, c->region, c->arguments, from_host),
                     &expected));
  *agrees = !all_finite(arena, c->rest->results, expected) ||
            (all_finite(arena, c->rest->results, run.results) &&
             measure_error(arena, c->rest->results, &run, expected).largest <= WRONG_ERROR);
  return OK;
}

static Status compare_exposed(Arena *arena, const Comparison *c, bool *agrees) {
  Candidate *candidate = NEW(arena, Candidate);
  *candidate =
      (Candidate){expose_jumps(arena, c->region, /*follows_npu=*/false), c->like->schedule, c->like->standalone};
  TRY(candidate_compile(arena, c->toolchain, candidate));
  if (candidate->refusal) return OK;
  NpuGraph *graph = NULL;
  Run run;
  TRY(npu_graph_create(arena, candidate, &graph));
  TRY(npu_graph_run(arena, graph, c->arguments, NULL, &run));
  if (run.outcome != RUN_CLEAN) return OK;
  const Region *reference = expose_jumps(arena, c->region, /*follows_npu=*/true);
  Blob **jumped = run.results + c->region->results.count;
  Blob **expected = NULL;
  TRY(host_call_once(arena, reference, extended_arguments(arena, reference, c->region, c->arguments, jumped),
                     &expected));
  *agrees = measure_error(arena, reference->results, &run, expected).largest <= WRONG_ERROR;
  if (!*agrees) return is_within_rounding(arena, c->region, c->arguments, &run, expected, agrees);
  return c->rest && !has_jumps(c->rest) && !has_quantized_activations(c->rest)
             ? rest_agrees(arena, c, run.results, expected, agrees)
             : OK;
}

Status agrees_with_host(Arena *arena, Comparison comparison, bool *agrees) {
  Arena *scratch = arena_child(arena);
  *agrees = false;
  Status status = compare_exposed(scratch, &comparison, agrees);
  arena_clear(scratch);
  return status;
}
