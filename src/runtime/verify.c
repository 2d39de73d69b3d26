#include "runtime/verify.h"

#include <math.h>

#include "base/half.h"
#include "ir/rewrite.h"
#include "runtime/host_call.h"

/* A result of a graph is float32, float16, bfloat16 or bool. */
static const float *as_floats(Arena *arena, const Value *value, const Blob *blob) {
  if (dtype_of(value) == DT_F32) return blob->data;
  size_t count = (size_t)elements_of(value);
  void *floats = blob_in_arena(arena, count * sizeof(float))->data;
  if (dtype_of(value) == DT_F16) floats_from_halves(floats, blob->data, count);
  for (size_t i = 0; dtype_of(value) == DT_BF16 && i < count; i++)
    ((uint32_t *)floats)[i] = (uint32_t)((const uint16_t *)blob->data)[i] << 16U;
  for (size_t i = 0; dtype_of(value) == DT_BOOL && i < count; i++)
    ((float *)floats)[i] = ((const uint8_t *)blob->data)[i];
  return floats;
}

bool all_finite(Arena *arena, Values values, Blob *const *blobs) {
  for (int i = 0; i < values.count; i++) {
    const Value *value = values.at[i];
    if (!isfinite(floats_peak(as_floats(arena, value, blobs[i]), (size_t)elements_of(value)))) return false;
  }
  return true;
}

static double ratio(double difference, double size) {
  if (difference == 0) return 0;
  return size > 0 ? difference / size : INFINITY;
}

Error measure_error(Arena *arena, Values values, const Run *run, Blob *const *expected) {
  if (run->outcome != RUN_CLEAN || !all_finite(arena, values, expected)) return (Error){INFINITY, INFINITY};
  Error worst = {0};
  for (int i = 0; i < values.count; i++) {
    const float *got = as_floats(arena, values.at[i], run->results[i]);
    const float *want = as_floats(arena, values.at[i], expected[i]);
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
  if (result(node, 0)->is_constant) return false;
  bool tests_for_zero = node->op == OP_CONVERT && dtype_of(result(node, 0)) == DT_BOOL;
  return node->op == OP_COMPARE || node->op == OP_FLOOR || node->op == OP_CEIL || node->op == OP_SIGN || tests_for_zero;
}

bool has_jumps(const Region *region) {
  FOR_EACH (node, region->nodes) {
    if (jumps(node)) return true;
  }
  return false;
}

/* `region` with the operands of its jumps as further results. With `takes_them`, the jumps themselves read further
 * parameters instead. */
static const Region *expose_jumps(Arena *arena, const Region *region, bool takes_them) {
  Rewriter r = rewrite_begin(arena, region, NULL);
  Builder *b = &r.builder;
  FOR_EACH (param, region->params) rewrite_replace(&r, param, build_param(b, param->type));

  Values exposed = {0};
  FOR_EACH (node, region->nodes) {
    Values operands = rewritten_all(&r, node->operands);
    for (int i = 0; jumps(node) && i < operands.count; i++) {
      b->location = node->location;
      if (operands.at[i]->is_constant) { /* as the NPU holds it */
        operands.at[i] = build_convert(b, build_convert(b, operands.at[i], DT_F16), dtype_of(operands.at[i]));
        continue;
      }
      PUSH(arena, exposed, operands.at[i]);
      if (takes_them) operands.at[i] = build_param(b, operands.at[i]->type);
    }
    rewrite_replace_all(&r, node->results, build_clone(b, node, operands)->results);
  }
  Values results = {0};
  FOR_EACH (value, region->results) PUSH(arena, results, rewritten(&r, value));
  FOR_EACH (value, exposed) PUSH(arena, results, value);
  return build_end(b, results);
}

static Status compare_exposed(Arena *arena, Toolchain toolchain, const Region *region, Spelling spelling,
                              Blob *const *arguments, bool *agrees) {
  Candidate *candidate = NEW(arena, Candidate);
  *candidate = (Candidate){expose_jumps(arena, region, false), spelling};
  TRY(candidate_compile(arena, toolchain, candidate));
  if (candidate->refusal) return OK;
  NpuGraph *graph = NULL;
  Run run;
  TRY(npu_graph_create(arena, candidate, &graph));
  TRY(npu_graph_run(arena, graph, arguments, NULL, &run));
  if (run.outcome != RUN_CLEAN) return OK;
  const Region *reference = expose_jumps(arena, region, true);
  Blob **extended = NEW_ARRAY(arena, Blob *, reference->params.count);
  for (int i = 0; i < reference->params.count; i++) {
    extended[i] =
        i < region->params.count ? arguments[i] : run.results[region->results.count + i - region->params.count];
  }
  Blob **expected = NULL;
  TRY(host_call_once(arena, reference, extended, &expected));
  *agrees = measure_error(arena, reference->results, &run, expected).largest <= WRONG_ERROR;
  return OK;
}

Status agrees_with_host(Arena *arena, Toolchain toolchain, const Region *region, Spelling spelling,
                        Blob *const *arguments, bool *agrees) {
  Arena *scratch = arena_child(arena);
  *agrees = false;
  Status status = compare_exposed(scratch, toolchain, region, spelling, arguments, agrees);
  arena_clear(scratch);
  return status;
}
