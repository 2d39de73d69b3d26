/* The integer kernels other than products. */
#include <math.h>
#include <string.h>

#include "lower/fixed/conversion.h"

enum { MOST_INPUTS = 2 };

/* Sixteen bits are shared between inputs only if that stretches the encoding of one by at most this. */
static const double LOOSEST_COVER = 16;

/* How far below every visible logit a hidden one goes, for exp() of the gap to round to nothing. */
static const double HIDING_GAP_8_BITS = 8;
static const double HIDING_GAP_16_BITS = 24;

static Code input_code(const Conversion *c, const QnnNode *node, int index) {
  return code_of(c, c->forms[node->inputs.at[index]].fixed);
}

static Code wanted_of(const Conversion *c, const QnnNode *node) {
  return c->forms[node->outputs.at[0]].wanted;
}

/* ---- Ops that are given, or can work out, the interval of their result */

static Interval of_sum(Interval a, Interval b) {
  return (Interval){a.low + b.low, a.high + b.high};
}

static Interval of_difference(Interval a, Interval b) {
  return (Interval){a.low - b.high, a.high - b.low};
}

static Interval of_product(Interval a, Interval b) {
  return (Interval){fmin(fmin(a.low * b.low, a.low * b.high), fmin(a.high * b.low, a.high * b.high)),
                    fmax(fmax(a.low * b.low, a.low * b.high), fmax(a.high * b.low, a.high * b.high))};
}

static Interval of_either(Interval a, Interval b) {
  return (Interval){fmin(a.low, b.low), fmax(a.high, b.high)};
}

static Interval of_either_sign(Interval a, Interval b) {
  return of_either(a, (Interval){-b.high, -b.low});
}

typedef struct {
  const char *op;
  Interval (*bound)(Interval a, Interval b); /* an op with one input gets it twice; NULL if no bound is tight */
} Kernel;

static const Kernel KERNELS[] = {
    {"ElementWiseAbs", of_either_sign},
    {"ElementWiseAdd", of_sum},
    {"ElementWiseMaximum", of_either},
    {"ElementWiseMinimum", of_either},
    {"ElementWiseMultiply", of_product},
    {"ElementWiseNeg", of_either_sign},
    {"ElementWiseSubtract", of_difference},
    {"Gelu", of_either},
    {"HardSwish", of_either},
    {"PoolAvg2d", of_either},
    {"ReduceMean", of_either},
    {"ReduceSum", NULL},
};

static QnnTensorId convert_arithmetic(Conversion *c, const QnnNode *node, const Kernel *kernel) {
  Form *made = &c->forms[node->outputs.at[0]];
  Interval intervals[MOST_INPUTS] = {0};
  Code output = made->wanted;
  int bits = output.bits ? output.bits : 16;
  int guesses = 0;
  FOR_EACH (input, node->inputs) {
    if (!is_fixed(c, input) && !is_static(c, input)) return NO_TENSOR;
    Interval interval =
        is_static(c, input) ? constant_interval(c, input) : code_interval(input_code(c, node, input_index));
    if (!isfinite(interval.high - interval.low)) return NO_TENSOR;
    intervals[input_index] = interval;
    if (is_fixed(c, input)) bits = MAX(bits, input_code(c, node, input_index).bits);
    guesses = MAX(guesses, c->forms[input].guesses);
  }
  if (!output.bits) {
    if (!kernel->bound || !made->reaches_marker || guesses >= MOST_GUESSES) return NO_TENSOR;
    output = code_covering(kernel->bound(intervals[0], intervals[node->inputs.count - 1]), bits);
    made->guesses = guesses + 1;
  }
  QnnTensorId inputs[MOST_INPUTS];
  FOR_EACH (input, node->inputs) {
    inputs[input_index] = as_fixed(c, input,
                                   is_static(c, input) ? code_covering(intervals[input_index], bits)
                                                       : widened_code(input_code(c, node, input_index), bits));
  }
  return add_coded(c, node, (Ids){node->inputs.count, inputs}, widened_code(output, bits));
}

/* ---- Ops whose result lies within 1 of zero. The HTP's 16-bit kernels accept one encoding of it. */

static bool follows_matrix_product(const Conversion *c, QnnTensorId id) {
  const QnnNode *maker = c->forms[id].maker;
  if (op_is_named(maker, MARKER) || op_is_named(maker, "Reshape"))
    return follows_matrix_product(c, maker->inputs.at[0]);
  return op_is_named(maker, "FullyConnected") || op_is_named(maker, "MatMul");
}

/* A minimum with the last level but one. Unlike a clamp that changes nothing, it keeps Qualcomm's compiler from joining
 * the ops on its two sides. It has the shape of the node's result. */
static QnnTensorId kept_apart(Conversion *c, const QnnNode *node, QnnTensorId x) {
  QnnNode clamp = {"ElementWiseMinimum", .outputs = node->outputs};
  QnnTensor top = coded_tensor(c, (Ints){1, arena_copy(c->arena, &(int64_t){1}, 1, sizeof(int64_t))}, code_of(c, x));
  Blob *level = blob_in_arena(c->arena, qnn_tensor_bytes(&top));
  memset(level->data, UINT8_MAX, level->size);
  --*(uint8_t *)level->data;
  top.role = QNN_STATIC;
  top.data = level;
  return add_coded(c, &clamp, IDS(x, add_tensor(c, top)), code_of(c, x));
}

static QnnTensorId convert_squashing(Conversion *c, const QnnNode *node, bool is_signed) {
  Code wanted = wanted_of(c, node);
  int bits = MAX(input_code(c, node, 0).bits, wanted.bits);
  int levels = bits == 8 ? UINT8_MAX + 1 : UINT16_MAX + 1;
  Code output = {bits, (is_signed ? 2.0F : 1.0F) / (float)levels, is_signed ? -levels / 2 : 0};
  if (wanted.bits == bits && (bits == 8 || op_is_named(node, "Softmax"))) output = wanted;
  QnnTensorId x = as_fixed(c, node->inputs.at[0], widened_code(input_code(c, node, 0), bits));
  /* QAIRT 2.51 silently shuffles the rows of a 16-bit Tanh that directly follows a FullyConnected. */
  if (is_signed && bits == 16 && follows_matrix_product(c, node->inputs.at[0])) x = kept_apart(c, node, x);
  return add_coded(c, node, IDS(x), output);
}

/* ---- The mask or bias of a softmax */

static bool comes_from_outside(const Conversion *c, QnnTensorId id) {
  const QnnNode *maker = c->forms[id].maker;
  return !maker ||
         ((op_is_named(maker, "Cast") || op_is_named(maker, "Reshape")) && comes_from_outside(c, maker->inputs.at[0]));
}

/* Lowering has made each row of a mask or bias at most zero, and zero somewhere. A logit that falls well below the
 * range of those before masking so weighs nothing, and may saturate. */
static QnnTensorId convert_masking(Conversion *c, const QnnNode *node) {
  const Form *made = &c->forms[node->outputs.at[0]];
  bool selects = op_is_named(node, "ElementWiseSelect");
  QnnTensorId logits = node->inputs.at[selects];
  QnnTensorId mask = node->inputs.at[node->inputs.count - 1];
  if (!is_fixed(c, logits) || !comes_from_outside(c, mask)) return NO_TENSOR;
  Code input = code_of(c, c->forms[logits].fixed);
  Interval range = code_interval(input);
  range.low -= (input.bits == 8 ? HIDING_GAP_8_BITS : HIDING_GAP_16_BITS) / node_param(made->softmax, "beta");
  Code output = code_covering(range, input.bits);
  if (op_is_named(node, "ElementWiseAdd")) {
    double depth = exp2(ceil(log2(range.high - range.low))); /* a round number, which the layers can share */
    Code drop = code_covering((Interval){-depth, 0}, input.bits);
    return add_coded(c, node, IDS(c->forms[logits].fixed, as_fixed(c, mask, drop)), output);
  }
  QnnTensorId inputs[] = {node->inputs.at[0], as_fixed(c, logits, output), as_fixed(c, mask, output)};
  return add_coded(c, node, (Ids){node->inputs.count, inputs + !selects}, output);
}

static bool is_masking(const Conversion *c, const QnnNode *node) {
  const QnnNode *softmax = c->forms[node->outputs.at[0]].softmax;
  return softmax && softmax->origin == node->origin &&
         (op_is_named(node, "ElementWiseAdd") || op_is_named(node, "ElementWiseMinimum") ||
          op_is_named(node, "ElementWiseSelect"));
}

/* ---- Norms */

static QnnTensorId convert_norm(Conversion *c, const QnnNode *node) {
  Code wanted = wanted_of(c, node);
  Interval gains = constant_interval(c, node->inputs.at[1]);
  Interval shifts = constant_interval(c, node->inputs.at[2]);
  if (!isfinite(gains.high - gains.low + shifts.high - shifts.low)) return NO_TENSOR;
  if (!wanted.bits) { /* no element is further from zero than the root of their count */
    if (!c->forms[node->outputs.at[0]].reaches_marker) return NO_TENSOR;
    double reach = sqrt((double)ints_product(tensor_at(c, node->inputs.at[1]).shape));
    wanted = code_covering(of_sum(of_product((Interval){-reach, reach}, gains), shifts), 16);
    c->forms[node->outputs.at[0]].guesses = 1;
  }
  Code input = widened_code(input_code(c, node, 0), wanted.bits);
  Code gain = code_covering(gains, takes_16_bit_weights(c) ? input.bits : 8);
  if (gain.bits == 16) gain = symmetric_code(gain);
  QnnTensorId shift = as_fixed(c, node->inputs.at[2], code_covering(shifts, gain.bits));
  return add_coded(c, node, IDS(as_fixed(c, node->inputs.at[0], input), as_fixed(c, node->inputs.at[1], gain), shift),
                   widened_code(wanted, input.bits));
}

/* ---- Ops that move or pick elements, and so keep their encoding */

/* The encoding that all moved inputs have, or else one for them all. */
static Code shared_code(Conversion *c, const QnnNode *node) {
  Code wanted = wanted_of(c, node);
  Code code = {0};
  bool are_all_same = true;
  Interval all = {0};
  FOR_EACH (input, node->inputs) {
    if (!commutes_with_rounding(node, input_index) || is_static(c, input)) continue;
    if (!is_fixed(c, input)) return wanted;
    are_all_same &= !code.bits || codes_equal(code, input_code(c, node, input_index));
    code = input_code(c, node, input_index);
    all = of_either(all, code_interval(code));
  }
  if (!code.bits) return wanted;
  FOR_EACH (input, node->inputs) {
    if (!commutes_with_rounding(node, input_index) || !is_static(c, input)) continue;
    Interval constants = constant_interval(c, input);
    are_all_same &= constants.low == 0 && constants.high == 0; /* padding, which every encoding holds exactly */
    all = of_either(all, constants);
  }
  if (are_all_same || wanted.bits) return are_all_same ? code : wanted;
  bool is_tight = all.high - all.low <= LOOSEST_COVER * (code_interval(code).high - code_interval(code).low);
  return is_tight && c->forms[node->outputs.at[0]].reaches_marker ? code_covering(all, 16) : (Code){0};
}

/* Whether the encoding already clamps as much as the node does. */
static bool is_needless(const QnnNode *node, Code code) {
  Interval range = code_interval(code);
  if (op_is_named(node, "Relu")) return range.low >= 0;
  if (!op_is_named(node, "ReluMinMax")) return op_is_named(node, "Cast");
  return range.low >= node_param(node, "min_value") - code.scale / 2 &&
         range.high <= node_param(node, "max_value") + code.scale / 2;
}

static QnnTensorId convert_move(Conversion *c, const QnnNode *node) {
  Code code = shared_code(c, node);
  if (!code.bits) return NO_TENSOR;
  QnnTensorId *inputs = NEW_ARRAY(c->arena, QnnTensorId, node->inputs.count);
  FOR_EACH (input, node->inputs) {
    if (commutes_with_rounding(node, input_index) && !holds_floats(c, input)) return NO_TENSOR;
    inputs[input_index] = commutes_with_rounding(node, input_index) ? as_fixed(c, input, code) : input;
    c->forms[node->outputs.at[0]].guesses = MAX(c->forms[node->outputs.at[0]].guesses, c->forms[input].guesses);
  }
  if (is_copy(node)) return kept_apart(c, node, inputs[0]);
  return is_needless(node, code) ? inputs[0] : add_coded(c, node, (Ids){node->inputs.count, inputs}, code);
}

QnnTensorId convert_kernel(Conversion *c, const QnnNode *node) {
  if (is_masking(c, node)) return convert_masking(c, node);
  if (commutes_with_rounding(node, 0) || commutes_with_rounding(node, 1)) return convert_move(c, node);
  for (int i = 0; i < COUNT_OF(KERNELS); i++) {
    if (op_is_named(node, KERNELS[i].op)) return convert_arithmetic(c, node, &KERNELS[i]);
  }
  if (!is_fixed(c, node->inputs.at[0])) return NO_TENSOR;
  if (op_is_named(node, "LayerNorm") || op_is_named(node, "RmsNorm")) return convert_norm(c, node);
  bool is_tanh = op_is_named(node, "Tanh");
  if (!is_tanh && !op_is_named(node, "Sigmoid") && !op_is_named(node, "Softmax")) return NO_TENSOR;
  return c->forms[node->outputs.at[0]].reaches_marker ? convert_squashing(c, node, is_tanh) : NO_TENSOR;
}
