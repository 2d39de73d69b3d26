#include "qnn/fixed_point.h"

#include <string.h>

enum { ABI_DEFINED = 1 };
enum {
  ABI_PER_TENSOR = 0,
  ABI_PER_CHANNEL = 1,
  ABI_NARROW_PER_CHANNEL = 3,
  ABI_STEPPED_BLOCKS = 5,
  ABI_PER_BLOCK = 11
};

typedef struct {
  float scale;
  int32_t offset;
} AbiScale;

typedef struct {
  int32_t axis;
  const AbiScale *scales;
  uint32_t blocks_in_a_channel, step_bits;
  uint32_t step_storage; /* 0 for bytes */
  const uint8_t *steps;
} AbiSteppedBlocks;

typedef union {
  uint64_t words[4];
  const AbiSteppedBlocks *stepped_blocks;
  AbiScale per_tensor;
  struct {
    int32_t axis;
    uint32_t count;
    const AbiScale *scales;
  } per_channel;
  struct {
    uint32_t bits;
    int32_t axis;
    uint32_t count;
    const float *scales;
    const int32_t *offsets; /* NULL for zeros */
  } narrow_per_channel;
  struct {
    uint32_t bits;
    const uint32_t *block_shape;
    const AbiScale *scales; /* the offsets are floats, so only 0 carries over */
  } per_block;
} AbiEncoding;
_Static_assert(sizeof(AbiEncoding) == 32 && offsetof(AbiEncoding, narrow_per_channel.scales) == 16, "ABI");

static const AbiScale *abi_scales(Arena *arena, const QnnEncoding *encoding) {
  AbiScale *scales = NEW_ARRAY(arena, AbiScale, encoding->count);
  for (int i = 0; i < encoding->count; i++) scales[i] = (AbiScale){encoding->scales[i], encoding->offset};
  return scales;
}

static const uint32_t *block_shape(Arena *arena, const QnnTensor *tensor) {
  int rank = tensor->shape.count;
  uint32_t *shape = NEW_ARRAY(arena, uint32_t, rank);
  for (int axis = 0; axis < rank; axis++) shape[axis] = 1;
  shape[tensor->encoding.axis == rank - 1 ? rank - 2 : rank - 1] = (uint32_t)tensor->encoding.block;
  return shape;
}

void qnn_describe_fixed_point(Arena *arena, const QnnTensor *tensor, AbiTensor *made) {
  static const float ONE = 1;
  static const QnnEncoding WHOLE_NUMBERS = {.count = 1, .scales = &ONE, .axis = -1};
  bool passes_as_levels = tensor->type == QNN_INT8 || tensor->type == QNN_INT16 || tensor->type == QNN_UINT16;
  const QnnEncoding *encoding = passes_as_levels ? &WHOLE_NUMBERS : &tensor->encoding;
  if (!encoding->count) return;
  AbiEncoding abi = {0};
  uint32_t kind = ABI_PER_TENSOR;
  if (encoding->steps) {
    kind = ABI_STEPPED_BLOCKS;
    AbiSteppedBlocks blocks = {encoding->axis, abi_scales(arena, encoding),
                               (uint32_t)(encoding->step_count / encoding->count), .step_bits = 4,
                               .steps = encoding->steps};
    abi.stepped_blocks = arena_copy(arena, &blocks, 1, sizeof blocks);
  } else if (encoding->block) {
    kind = ABI_PER_BLOCK;
    abi.per_block.bits = tensor->type == QNN_SFIXED4 ? 4 : 8;
    abi.per_block.block_shape = block_shape(arena, tensor);
    abi.per_block.scales = abi_scales(arena, encoding);
  } else if (encoding->axis < 0) {
    abi.per_tensor = (AbiScale){encoding->scales[0], encoding->offset};
  } else if (tensor->type == QNN_SFIXED4) {
    kind = ABI_NARROW_PER_CHANNEL;
    abi.narrow_per_channel.bits = 4;
    abi.narrow_per_channel.axis = encoding->axis;
    abi.narrow_per_channel.count = (uint32_t)encoding->count;
    abi.narrow_per_channel.scales = encoding->scales;
  } else {
    kind = ABI_PER_CHANNEL;
    abi.per_channel.axis = encoding->axis;
    abi.per_channel.count = (uint32_t)encoding->count;
    abi.per_channel.scales = abi_scales(arena, encoding);
  }
  made->quantization = (AbiQuantization){ABI_DEFINED, kind};
  memcpy(made->quantization.parameters, &abi, sizeof abi);
}
