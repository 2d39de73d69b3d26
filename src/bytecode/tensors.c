/* Imports tensor attributes, as constants or as lists of integers. */
#include "bytecode/tensors.h"

#include <string.h>

/* Booleans are stored a bit each, the lowest first. */
static void unpack_bits(Bytes bits, Blob *blob) {
  uint8_t *elements = blob->data;
  for (size_t i = 0; i < blob->size; i++) elements[i] = (unsigned)bits.at[i / 8] >> (i % 8) & 1U;
}

static void copy_elements(Bytes source, DType dtype, Blob *blob) {
  uint8_t *elements = blob->data;
  if (dtype == DT_BOOL) {
    for (size_t i = 0; i < blob->size; i++) elements[i] = source.at[i] != 0;
  } else if (dtype_bits(dtype) < 8) {
    unsigned mask = (1U << (unsigned)dtype_bits(dtype)) - 1;
    for (size_t i = 0; i < blob->size; i++) elements[i] = source.at[i] & mask;
  } else {
    memcpy(elements, source.at, blob->size);
  }
}

static Tensor decode(File *file, Type type, Bytes bytes) {
  size_t whole = type_bytes(type);
  bool is_packed = type.dtype == DT_BOOL && bytes.size != whole && bytes.size == (whole + 7) / 8;
  if (is_packed && bytes.size == 1 && (bytes.at[0] == 0 || bytes.at[0] == UINT8_MAX)) is_packed = false;
  if (!is_packed && bytes.size != whole) {
    type.shape = NO_INTS;
    if (bytes.size != type_bytes(type)) report_damage(&file->failure, "a constant has the wrong size");
  }
  if (file->failure) return (Tensor){0};
  Blob *blob = blob_in_arena(file->output, type_bytes(type));
  if (is_packed) {
    unpack_bits(bytes, blob);
  } else {
    copy_elements(bytes, type.dtype, blob);
  }
  return (Tensor){{type.dtype, ints_copy(file->output, type.shape)}, blob};
}

Tensor tensor_import(File *file, int index) {
  SourceAttr *attr = attribute_expect(file, index, SOURCE_TENSOR);
  if (file->failure) return (Tensor){0};
  if (!attr->imported) {
    Tensor tensor = decode(file, attr->type->type, attr->bytes);
    attr->imported = arena_copy(file->scratch, &tensor, 1, sizeof tensor);
  }
  return *(const Tensor *)attr->imported;
}

Tensor tensor_import_whole(File *file, int index, int limit) {
  Tensor stored = tensor_import(file, index);
  if (!stored.blob) return stored;
  Type type = attribute_decode(file, index)->type->type;
  if (type_equal(stored.type, type)) return stored;
  if (type_elements(type) > limit) {
    FAIL(file, STATUS_INVALID, "an attribute repeats one element more than %d times", limit);
    return (Tensor){0};
  }
  Blob *blob = blob_in_arena(file->output, type_bytes(type));
  size_t size = stored.blob->size;
  for (size_t at = 0; at < blob->size; at += size) memcpy((char *)blob->data + at, stored.blob->data, size);
  return (Tensor){{type.dtype, ints_copy(file->output, type.shape)}, blob};
}

Ints tensor_ints(File *file, int index) {
  Tensor stored = tensor_import(file, index);
  if (!stored.blob) return NO_INTS;
  int64_t count = type_elements(attribute_decode(file, index)->type->type);
  DType dtype = stored.type.dtype;
  if (count > 2 * (int64_t)MAX_RANK || (dtype != DT_I64 && dtype != DT_BOOL)) {
    report_damage(&file->failure, "a list of axes or sizes is too long, or not of integers");
    return NO_INTS;
  }
  bool is_splat = type_elements(stored.type) != count;
  if (dtype == DT_I64 && !is_splat) return (Ints){(int)count, stored.blob->data};
  int64_t *ints = NEW_ARRAY(file->scratch, int64_t, count);
  for (int i = 0; i < count; i++) {
    int from = is_splat ? 0 : i;
    ints[i] = dtype == DT_I64 ? ((const int64_t *)stored.blob->data)[from] : ((const uint8_t *)stored.blob->data)[from];
  }
  return (Ints){(int)count, ints};
}
