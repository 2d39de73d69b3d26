/* Quantized weights. A constant has an encoding if it is (levels - zero_points) * scales, for integer levels of 8 bits
 * or fewer. raise_encodings() makes such a constant an OP_DEQUANTIZE, and whatever later passes do to it,
 * find_encoding() does to the levels and the scales in its place. So the integers reach QNN without ever having been
 * floats.
 *
 * OP_DEQUANTIZE has the operands of an Encoding, in order. Attributes: BITS; BLOCK, the levels along each axis that
 * share a scale. */
#pragma once

#include "ir/build.h"

/* The scales and the zero points are float32, with the rank of the levels. Each of their sizes divides the levels', and
 * neighbouring levels share an entry. For levels of [4096, 1024], scales of [1, 1024] are one for each output channel,
 * and scales of [128, 1024] one for each block of 32 inputs. Where a scale is 0, as in padding, the level does not
 * matter. */
typedef struct {
  const Value *levels; /* int8 or uint8 */
  const Value *scales, *zero_points;
  int bits;
} Encoding;

/* Whether find_encoding() is likely to succeed. It builds nothing. */
bool has_encoding(const Value *value);

/* Builds the encoding of `value`, a constant of the region that `b` is building. Roundings to 16-bit floats on the way
 * are left out, since they would take the weights off their grid. */
bool find_encoding(Builder *b, const Value *value, Encoding *encoding);

/* An OP_DEQUANTIZE whose result has `dtype`. */
const Value *build_dequantize(Builder *b, Encoding encoding, DType dtype);
