/* Arithmetic on the quantization parameters of activations. */
#include <float.h>
#include <math.h>

#include "lower/fixed/conversion.h"

static int top_level(int bits) {
  return bits == 8 ? UINT8_MAX : UINT16_MAX;
}

bool params_equal(QuantParams a, QuantParams b) {
  return a.bits == b.bits && a.scale == b.scale && a.offset == b.offset;
}

Interval params_interval(QuantParams params) {
  return (Interval){(double)params.offset * params.scale,
                    (double)(params.offset + top_level(params.bits)) * params.scale};
}

QuantParams params_covering(Interval interval, int bits) {
  double low = fmin(interval.low, 0);
  double high = fmax(interval.high, 0);
  if (high - low < FLT_MIN * UINT16_MAX) high = 1;
  int steps = top_level(bits);
  if (low < 0 && high > 0) steps--; /* one is lost in making zero a level */
  double scale = (high - low) / steps;
  return (QuantParams){bits, (float)scale, (int)fmax(floor(low / scale), -top_level(bits))};
}

/* A signed grid keeps its zero in the middle, which the second operand of QOP_MATMUL needs. */
QuantParams params_of_grid(Grid grid) {
  int bits = grid_bits(grid);
  int half = top_level(bits) / 2 + 1;
  bool is_centred = grid.lowest < 0 && grid.lowest >= -half && grid.highest < half;
  return (QuantParams){bits, grid.scale, is_centred ? -half : grid.lowest};
}

QuantParams widened_params(QuantParams params, int bits) {
  return params.bits >= bits ? params : (QuantParams){bits, params.scale / 256, params.offset * 256};
}

QuantParams symmetric_params(QuantParams params) {
  int half = top_level(params.bits) / 2 + 1;
  if (params.offset == -half) return params;
  Interval interval = params_interval(params);
  return (QuantParams){params.bits, (float)(fmax(-interval.low, interval.high) / (half - 1)), -half};
}

QuantParams params_of(const Conversion *c, QnnTensorId fixed) {
  QnnTensor tensor = tensor_at(c, fixed);
  return (QuantParams){tensor.type == QNN_UFIXED8 ? 8 : 16, tensor.encoding.scales[0], tensor.encoding.offset};
}
