#include <float.h>
#include <math.h>

#include "lower/fixed/conversion.h"

static int top_level(int bits) {
  return bits == 8 ? UINT8_MAX : UINT16_MAX;
}

bool codes_equal(Code a, Code b) {
  return a.bits == b.bits && a.scale == b.scale && a.offset == b.offset;
}

Interval code_interval(Code code) {
  return (Interval){(double)code.offset * code.scale, (double)(code.offset + top_level(code.bits)) * code.scale};
}

Code code_covering(Interval interval, int bits) {
  double low = fmin(interval.low, 0);
  double high = fmax(interval.high, 0);
  if (high - low < FLT_MIN * UINT16_MAX) high = 1;
  int steps = top_level(bits) - (low < 0 && high > 0); /* one is lost in making zero a level */
  double scale = (high - low) / steps;
  return (Code){bits, (float)scale, (int)fmax(floor(low / scale), -top_level(bits))};
}

/* A signed grid keeps its zero in the middle, which the second operand of a MatMul needs. */
Code code_of_grid(Grid grid) {
  int bits = grid.highest - grid.lowest <= UINT8_MAX ? 8 : 16;
  int half = top_level(bits) / 2 + 1;
  bool is_centred = grid.lowest < 0 && grid.lowest >= -half && grid.highest < half;
  return (Code){bits, grid.scale, is_centred ? -half : grid.lowest};
}

Code widened_code(Code code, int bits) {
  return code.bits >= bits ? code : (Code){bits, code.scale / 256, code.offset * 256};
}

Code symmetric_code(Code code) {
  int half = top_level(code.bits) / 2 + 1;
  if (code.offset == -half) return code;
  Interval interval = code_interval(code);
  return (Code){code.bits, (float)(fmax(-interval.low, interval.high) / (half - 1)), -half};
}

Code code_of(const Conversion *c, QnnTensorId fixed) {
  QnnTensor tensor = tensor_at(c, fixed);
  return (Code){tensor.type == QNN_UFIXED8 ? 8 : 16, tensor.encoding.scales[0], tensor.encoding.offset};
}
