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

static QuantParams input_params(const Conversion *c, const QnnNode *node, int index) {
  return params_of(c, c->forms[node->inputs.at[index]].fixed);
}

static QuantParams wanted_of(const Conversion *c, const QnnNode *node) {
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

static Interval of_leaky(Interval x, Interval slopes) {
  return of_either(x, of_product(x, slopes));
}

/* An op with one input gets it twice. */
typedef Interval (*Bound)(Interval a, Interval b);

/* `bound` is NULL if none is tight. */
static QnnTensorId convert_arithmetic(Conversion *c, const QnnNode *node, Bound bound) {
  Form *made = &c->forms[node->outputs.at[0]];
  Interval intervals[MOST_INPUTS] = {0};
  QuantParams output = made->wanted;
  int bits = output.bits ? output.bits : 16;
  int guesses = 0;
  FOR_EACH (input, node->inputs) {
    if (!is_fixed(c, input) && !is_static(c, input)) return NO_TENSOR;
  }
  FOR_EACH (input, node->inputs) {
    Interval interval =
        is_static(c, input) ? constant_interval(c, input) : params_interval(input_params(c, node, input_index));
    if (!isfinite(interval.high - interval.low)) return NO_TENSOR;
    intervals[input_index] = interval;
    if (is_fixed(c, input)) bits = MAX(bits, input_params(c, node, input_index).bits);
    guesses = MAX(guesses, c->forms[input].guesses);
  }
  if (!output.bits) {
    if (!bound || !made->reaches_rounding || guesses >= MOST_GUESSES) return NO_TENSOR;
    output = params_covering(bound(intervals[0], intervals[node->inputs.count - 1]), bits);
    made->guesses = guesses + 1;
  }
  QnnTensorId inputs[MOST_INPUTS];
  FOR_EACH (input, node->inputs) {
    inputs[input_index] = as_fixed(c, input,
                                   is_static(c, input) ? params_covering(intervals[input_index], bits)
                                                       : widened_params(input_params(c, node, input_index), bits));
  }
  return add_quantized(c, node, (Ids){node->inputs.count, inputs}, widened_params(output, bits));
}

/* ---- Ops whose result lies within 1 of zero. The HTP's 16-bit kernels accept one encoding of it. */

static QnnTensorId convert_squashing(Conversion *c, const QnnNode *node, bool is_signed) {
  if (!is_fixed(c, node->inputs.at[0]) || !c->forms[node->outputs.at[0]].reaches_rounding) return NO_TENSOR;
  QuantParams wanted = wanted_of(c, node);
  int bits = MAX(input_params(c, node, 0).bits, wanted.bits);
  int levels = bits == 8 ? UINT8_MAX + 1 : UINT16_MAX + 1;
  QuantParams output = {bits, (is_signed ? 2.0F : 1.0F) / (float)levels, is_signed ? -levels / 2 : 0};
  if (wanted.bits == bits && (bits == 8 || node_is(node, QOP_SOFTMAX))) output = wanted;
  QnnTensorId x = as_fixed(c, node->inputs.at[0], widened_params(input_params(c, node, 0), bits));
  return node_is(node, QOP_SOFTMAX) ? add_softmax(c, node, x, output) : add_quantized(c, node, IDS(x), output);
}

/* ---- The mask or bias of a softmax */

/* Whether the host has shifted each of its rows, or the lowering of a softmax has: this one, or an earlier layer's. */
static bool is_shifted(const Conversion *c, QnnTensorId id) {
  const QnnNode *maker = maker_of(c, id);
  if (node_is(maker, QOP_CAST) || node_is(maker, QOP_RESHAPE)) return is_shifted(c, maker->inputs.at[0]);
  if (!node_is(maker, QOP_SUBTRACT)) return !maker;
  const QnnNode *peaks = maker_of(c, maker->inputs.at[1]);
  return node_is(peaks, QOP_REDUCE_MAX) && peaks->inputs.at[0] == maker->inputs.at[0] && peaks->origin == maker->origin;
}

/* Lowering has made each row of a mask or bias at most zero, and zero somewhere. A logit that falls well below the
 * range of those before masking so weighs nothing, and may saturate. */
static QnnTensorId convert_masking(Conversion *c, const QnnNode *node) {
  const Form *made = &c->forms[node->outputs.at[0]];
  bool selects = node_is(node, QOP_SELECT);
  QnnTensorId logits = node->inputs.at[selects ? 1 : 0];
  QnnTensorId mask = node->inputs.at[node->inputs.count - 1];
  if (!is_fixed(c, logits) || !is_shifted(c, mask)) return NO_TENSOR;
  QuantParams input = params_of(c, c->forms[logits].fixed);
  Interval range = params_interval(input);
  range.low -= (input.bits == 8 ? HIDING_GAP_8_BITS : HIDING_GAP_16_BITS) / node_param(made->softmax, "beta");
  QuantParams output = params_covering(range, input.bits);
  if (node_is(node, QOP_ADD)) {
    double depth = exp2(ceil(log2(range.high - range.low))); /* a round number, which the layers can share */
    QuantParams drop = params_covering((Interval){-depth, 0}, input.bits);
    return add_quantized(c, node, IDS(c->forms[logits].fixed, as_fixed(c, mask, drop)), output);
  }
  QnnTensorId visible = as_fixed(c, logits, output);
  QnnTensorId hidden = as_fixed(c, mask, output);
  return add_quantized(c, node, selects ? IDS(node->inputs.at[0], visible, hidden) : IDS(visible, hidden), output);
}

static bool is_masking(const Conversion *c, const QnnNode *node) {
  const QnnNode *softmax = c->forms[node->outputs.at[0]].softmax;
  return softmax && softmax->origin == node->origin &&
         (node_is(node, QOP_ADD) || node_is(node, QOP_MINIMUM) || node_is(node, QOP_SELECT));
}

/* ---- Norms */

/* How many elements are normalised together. */
static double norm_size(const Conversion *c, const QnnNode *node) {
  if (node->op != QOP_GROUP_NORM) return (double)ints_product(tensor_at(c, node->inputs.at[1]).shape);
  Ints images = tensor_at(c, node->inputs.at[0]).shape;
  return (double)ints_product(ints_range(images, 1, images.count)) / node_param(node, "group");
}

static QnnTensorId convert_norm(Conversion *c, const QnnNode *node) {
  if (!is_fixed(c, node->inputs.at[0])) return NO_TENSOR;
  QuantParams wanted = wanted_of(c, node);
  Interval gains = constant_interval(c, node->inputs.at[1]);
  Interval shifts = constant_interval(c, node->inputs.at[2]);
  if (!isfinite(gains.high - gains.low + shifts.high - shifts.low)) return NO_TENSOR;
  if (!wanted.bits) { /* no element is further from zero than the root of their count */
    if (!c->forms[node->outputs.at[0]].reaches_rounding) return NO_TENSOR;
    double reach = sqrt(norm_size(c, node));
    wanted = params_covering(of_sum(of_product((Interval){-reach, reach}, gains), shifts), 16);
    c->forms[node->outputs.at[0]].guesses = 1;
  }
  QuantParams input = widened_params(input_params(c, node, 0), wanted.bits);
  QuantParams gain = params_covering(gains, c->l->target->has_16_bit_weights ? input.bits : 8);
  if (gain.bits == 16) gain = symmetric_params(gain);
  QnnTensorId shift = as_fixed(c, node->inputs.at[2], params_covering(shifts, gain.bits));
  return add_quantized(c, node,
                       IDS(as_fixed(c, node->inputs.at[0], input), as_fixed(c, node->inputs.at[1], gain), shift),
                       widened_params(wanted, input.bits));
}

/* ---- Ops that move or pick elements, and so keep their encoding */

/* The encoding that all moved inputs have, or else one for them all. */
static QuantParams shared_params(Conversion *c, const QnnNode *node) {
  QuantParams wanted = wanted_of(c, node);
  QuantParams params = {0};
  bool are_all_same = true;
  Interval all = {0};
  FOR_EACH (input, node->inputs) {
    if (!commutes_with_rounding(node, input_index) || is_static(c, input)) continue;
    if (!is_fixed(c, input)) return wanted;
    are_all_same &= !params.bits || params_equal(params, input_params(c, node, input_index));
    params = input_params(c, node, input_index);
    all = of_either(all, params_interval(params));
  }
  if (!params.bits) return wanted;
  FOR_EACH (input, node->inputs) {
    if (!commutes_with_rounding(node, input_index) || !is_static(c, input)) continue;
    Interval constants = constant_interval(c, input);
    are_all_same &= constants.low == 0 && constants.high == 0; /* padding, which every encoding holds exactly */
    all = of_either(all, constants);
  }
  if (are_all_same) return params;
  if (wanted.bits) return wanted;
  bool is_tight = all.high - all.low <= LOOSEST_COVER * (params_interval(params).high - params_interval(params).low);
  return is_tight && c->forms[node->outputs.at[0]].reaches_rounding ? params_covering(all, 16) : (QuantParams){0};
}

/* Whether the encoding already clamps as much as the node does. */
static bool is_needless(const QnnNode *node, QuantParams params) {
  Interval range = params_interval(params);
  if (node_is(node, QOP_RELU)) return range.low >= 0;
  if (!node_is(node, QOP_CLAMP)) return node_is(node, QOP_CAST);
  return range.low >= node_param(node, "min_value") - params.scale / 2 &&
         range.high <= node_param(node, "max_value") + params.scale / 2;
}

static QnnTensorId convert_move(Conversion *c, const QnnNode *node) {
  QuantParams params = shared_params(c, node);
  if (!params.bits) return NO_TENSOR;
  QnnTensorId *inputs = NEW_ARRAY(c->arena, QnnTensorId, node->inputs.count);
  FOR_EACH (input, node->inputs) {
    if (commutes_with_rounding(node, input_index) && !holds_floats(c, input)) return NO_TENSOR;
    inputs[input_index] = commutes_with_rounding(node, input_index) ? as_fixed(c, input, params) : input;
    c->forms[node->outputs.at[0]].guesses = MAX(c->forms[node->outputs.at[0]].guesses, c->forms[input].guesses);
  }
  if (is_float_copy(node)) return emit_copy(c->e, inputs[0]);
  return is_needless(node, params) ? inputs[0] : add_quantized(c, node, (Ids){node->inputs.count, inputs}, params);
}

static QnnTensorId convert_blend(Conversion *c, const QnnNode *node) {
  const Form *input = &c->forms[node->inputs.at[0]];
  if (input->fixed == NO_TENSOR) return NO_TENSOR;
  c->forms[node->outputs.at[0]].guesses = input->guesses;
  return add_quantized(c, node, IDS(input->fixed), input_params(c, node, 0));
}

QnnTensorId convert_kernel(Conversion *c, const QnnNode *node) {
  if (is_masking(c, node)) return convert_masking(c, node);
  switch (qnn_op_integer_kernel(node->op)) {
    case KERNEL_PICKS:
    case KERNEL_PICKS_FROM_ALL:
    case KERNEL_SELECT: return convert_move(c, node);
    case KERNEL_BLENDS: return convert_blend(c, node);
    case KERNEL_SUM: return convert_arithmetic(c, node, of_sum);
    case KERNEL_DIFFERENCE: return convert_arithmetic(c, node, of_difference);
    case KERNEL_MULTIPLE: return convert_arithmetic(c, node, of_product);
    case KERNEL_WITHIN: return convert_arithmetic(c, node, of_either);
    case KERNEL_EITHER_SIGN: return convert_arithmetic(c, node, of_either_sign);
    case KERNEL_LEAKY: return convert_arithmetic(c, node, of_leaky);
    case KERNEL_UNBOUNDED: return convert_arithmetic(c, node, NULL);
    case KERNEL_ZERO_TO_ONE: return convert_squashing(c, node, /*is_signed=*/false);
    case KERNEL_MINUS_ONE_TO_ONE: return convert_squashing(c, node, /*is_signed=*/true);
    case KERNEL_NORM: return convert_norm(c, node);
    case KERNEL_PRODUCT:
    case KERNEL_NONE: break;
  }
  return NO_TENSOR;
}
