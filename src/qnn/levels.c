#include "qnn/levels.h"

/* Adding this leaves a float no bits for a fraction, which rounds it to even in a way that vectorizes. */
static const float ROUNDER = 0x1.8p23F;

static int32_t level_of(float x, float inverse_scale, float lowest, float highest) {
  float steps = x * inverse_scale;
  steps = steps > lowest ? steps : lowest;
  steps = steps < highest ? steps : highest;
  return (int32_t)(steps + ROUNDER - ROUNDER - lowest);
}

void qnn_levels_from_floats(const QnnTensor *port, void *levels, const float *floats) {
  int64_t count = ints_product(port->shape);
  float inverse = 1 / port->encoding.scales[0];
  float lowest = (float)port->encoding.offset;
  if (port->type == QNN_UFIXED8) {
    for (int64_t i = 0; i < count; i++)
      ((uint8_t *)levels)[i] = (uint8_t)level_of(floats[i], inverse, lowest, lowest + UINT8_MAX);
  } else {
    for (int64_t i = 0; i < count; i++)
      ((uint16_t *)levels)[i] = (uint16_t)level_of(floats[i], inverse, lowest, lowest + UINT16_MAX);
  }
}

void qnn_floats_from_levels(const QnnTensor *port, float *floats, const void *levels) {
  int64_t count = ints_product(port->shape);
  float scale = port->encoding.scales[0];
  int offset = port->encoding.offset;
  if (port->type == QNN_UFIXED8) {
    for (int64_t i = 0; i < count; i++) floats[i] = (float)(((const uint8_t *)levels)[i] + offset) * scale;
  } else {
    for (int64_t i = 0; i < count; i++) floats[i] = (float)(((const uint16_t *)levels)[i] + offset) * scale;
  }
}

void qnn_pack_int4(void *packed, const int8_t *levels, int64_t count) {
  const uint8_t *bytes = (const uint8_t *)levels;
  uint8_t *pairs = packed;
  for (int64_t i = 0; i < count / 2; i++)
    pairs[i] = (uint8_t)((bytes[2 * i] & 0xFU) | (unsigned)bytes[2 * i + 1] << 4U);
  if (count % 2) pairs[count / 2] = bytes[count - 1] & 0xFU;
}

static int8_t sign_extended(unsigned nibble) {
  return (int8_t)((int)(nibble ^ 8U) - 8);
}

const void *qnn_unpack_int4(Blob *levels, const void *packed) {
  const uint8_t *pairs = packed;
  int8_t *bytes = levels->data;
  size_t count = levels->size;
  for (size_t i = 0; i < count / 2; i++) {
    bytes[2 * i] = sign_extended(pairs[i] & 0xFU);
    bytes[2 * i + 1] = sign_extended(pairs[i] >> 4U);
  }
  if (count % 2) bytes[count - 1] = sign_extended(pairs[count / 2] & 0xFU);
  return bytes;
}
