#include "arrays.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/cpu.h"
#include "base/half.h"
#include "base/text.h"
#include "qnn/levels.h"
#include "whole_file.h"

static const char MAGIC[] = "\x93NUMPY";
enum { MAGIC_SIZE = sizeof MAGIC - 1, HEADER_ALIGNMENT = 64 };

typedef struct {
  char kind; /* numpy's letter: b, i, u or f; or V, under which it stores bfloat16 */
  size_t width;
  bool is_big_endian, is_fortran;
  Dims shape;
  const unsigned char *data;
  size_t size;
} Npy;

static uint64_t read_bits(const unsigned char *bytes, size_t width, bool is_big_endian) {
  uint64_t bits = 0;
  for (size_t i = 0; i < width; i++) bits = bits << 8U | bytes[is_big_endian ? i : width - 1 - i];
  return bits;
}

static float widened(Half half) {
  float number = 0;
  floats_from_halves(&number, &half, 1);
  return number;
}

static double npy_element(const Npy *npy, int64_t index) {
  uint64_t bits = read_bits(npy->data + ((size_t)index * npy->width), npy->width, npy->is_big_endian);
  uint64_t sign = UINT64_C(1) << (8 * npy->width - 1);
  switch (npy->kind) {
    case 'i': return (double)(int64_t)((bits ^ sign) - sign);
    case 'V': return float_from_bfloat16((uint16_t)bits);
    case 'f':
      if (npy->width == sizeof(Half)) return widened((Half)bits);
      return npy->width == sizeof(float) ? float_from_bits((uint32_t)bits) : double_from_bits(bits);
    default: return (double)bits;
  }
}

double array_element(const QnnTensor *tensor, const void *data, int64_t index) {
  switch (tensor->type) {
    case QNN_FLOAT32: return ((const float *)data)[index];
    case QNN_BOOL: return ((const uint8_t *)data)[index] != 0;
    default: return ((const int32_t *)data)[index];
  }
}

static void set_element(const QnnTensor *tensor, void *data, int64_t index, double number) {
  switch (tensor->type) {
    case QNN_FLOAT32: ((float *)data)[index] = (float)number; break;
    case QNN_BOOL: ((uint8_t *)data)[index] = number != 0; break;
    default: ((int32_t *)data)[index] = (int32_t)number;
  }
}

/* A copy, unless the factor is 1. */
static void *multiplied(Arena *arena, const Port *port, void *data, double factor) {
  if (factor == 1) return data;
  float *made = blob_in_arena(arena, qnn_tensor_bytes(&port->tensor))->data;
  for (int64_t i = 0, count = ints_product(port->tensor.shape); i < count; i++)
    made[i] = (float)(((const float *)data)[i] * factor);
  return made;
}

void *array_to_stored(Arena *arena, const Port *port, void *data) {
  data = multiplied(arena, port, data, 1 / port->factor);
  if (port->stored.type == port->tensor.type) return data;
  void *stored = blob_in_arena(arena, qnn_tensor_bytes(&port->stored))->data;
  if (port->stored.encoding.count) {
    qnn_levels_from_floats(&port->stored, stored, data);
  } else {
    halves_from_floats(stored, data, (size_t)ints_product(port->stored.shape));
  }
  return stored;
}

void *array_from_stored(Arena *arena, const Port *port, void *stored) {
  if (port->stored.type == port->tensor.type) return multiplied(arena, port, stored, port->factor);
  void *data = blob_in_arena(arena, qnn_tensor_bytes(&port->tensor))->data;
  if (port->stored.encoding.count) {
    qnn_floats_from_levels(&port->stored, data, stored);
  } else {
    floats_from_halves(data, stored, (size_t)ints_product(port->stored.shape));
  }
  return multiplied(arena, port, data, port->factor);
}

/* ---- Reading ---- */

/* Where the value of `key` starts in the header, which is a dict in Python's notation. */
static const char *value_of(const char *header, const char *key) {
  const char *found = strstr(header, key);
  found = found ? strchr(found, ':') : NULL;
  return found ? found + 1 + strspn(found + 1, " ") : "";
}

static bool read_type(const char *text, Npy *npy) {
  if (strlen(text) < 5 || !strchr("<>|=", text[1]) || text[4] != text[0] || !strchr("1248", text[3])) return false;
  *npy = (Npy){text[2], (size_t)(text[3] - '0'), text[1] == '>'};
  return strchr("biu", npy->kind) || (npy->kind == 'f' && npy->width > 1) || (npy->kind == 'V' && npy->width == 2);
}

static bool read_shape(const char *text, Dims *shape) {
  if (*text++ != '(') return false;
  while (*(text += strspn(text, ", L")) != ')') {
    char *end = NULL;
    int64_t size = strtoll(text, &end, 10);
    if (end == text || size < 0 || shape->count == MAX_RANK) return false;
    dims_push(shape, size);
    text = end;
  }
  return true;
}

static Status read_header(Arena *arena, const unsigned char *bytes, size_t size, Npy *npy) {
  size_t length_width = size > MAGIC_SIZE && bytes[MAGIC_SIZE] == 1 ? 2 : 4;
  size_t start = MAGIC_SIZE + 2 + length_width;
  size_t length = size < start ? SIZE_MAX : read_bits(bytes + start - length_width, length_width, false);
  if (size < start || length > size - start) return status_error(STATUS_DATA_LOSS, "its .npy header is cut short");
  char *header = NEW_ARRAY(arena, char, length + 1);
  memcpy(header, bytes + start, length);
  if (!read_type(value_of(header, "descr"), npy))
    return status_error(STATUS_INVALID, "its elements are not plain real numbers");
  npy->is_fortran = *value_of(header, "fortran_order") == 'T';
  npy->data = bytes + start + length;
  npy->size = size - start - length;
  return read_shape(value_of(header, "shape"), &npy->shape)
             ? OK
             : status_error(STATUS_DATA_LOSS, "its .npy header is damaged");
}

static const char *dtype_of(Arena *arena, const Npy *npy) {
  if (npy->kind == 'b') return "bool";
  if (npy->kind == 'V') return "bfloat16";
  return arena_printf(arena, "%s%s%d", npy->kind == 'u' ? "u" : "", npy->kind == 'f' ? "float" : "int",
                      (int)npy->width * 8);
}

static Status check_fit(Arena *arena, const Npy *npy, const Port *port) {
  Ints shape = VIEW(npy->shape);
  bool takes_floats = port->tensor.type == QNN_FLOAT32;
  bool has_shape = ints_equal(shape, port->shape) || ints_equal(shape, port->tensor.shape);
  if (!has_shape || takes_floats != (npy->kind == 'f' || npy->kind == 'V')) {
    return status_error(STATUS_INVALID, "it has the wrong %s: it holds %s, and the model takes %s",
                        has_shape ? "type" : "shape", type_text(arena, dtype_of(arena, npy), shape),
                        type_text(arena, port->dtype, port->shape));
  }
  size_t wanted = (size_t)ints_product(shape) * npy->width;
  if (npy->size >= wanted) return OK;
  return status_error(STATUS_DATA_LOSS, "it is cut short: its shape needs %" PRIu64 " bytes, and it has %" PRIu64,
                      (uint64_t)wanted, (uint64_t)npy->size);
}

/* Where the element at `index`, in row-major order, is stored. */
static int64_t stored_index(const Npy *npy, int64_t index) {
  if (!npy->is_fortran) return index;
  int64_t stored = 0;
  for (int axis = npy->shape.count - 1; axis >= 0; axis--) {
    stored = (stored * npy->shape.at[axis]) + (index % npy->shape.at[axis]);
    index /= npy->shape.at[axis];
  }
  return stored;
}

static Status convert(Arena *arena, const unsigned char *bytes, size_t size, const Port *port, void **data) {
  Npy npy = {0};
  TRY(read_header(arena, bytes, size, &npy));
  TRY(check_fit(arena, &npy, port));
  *data = blob_in_arena(arena, qnn_tensor_bytes(&port->tensor))->data;
  for (int64_t i = 0, count = ints_product(port->shape); i < count; i++) {
    double number = npy_element(&npy, stored_index(&npy, i));
    if (port->tensor.type == QNN_INT32 && (number < INT32_MIN || number > INT32_MAX)) {
      return status_error(STATUS_INVALID, "element %" PRId64 " is %.0f, which does not fit in int32", i, number);
    }
    set_element(&port->tensor, *data, i, number);
  }
  return OK;
}

Status array_read(Arena *arena, const char *path, const Port *port, void **data) {
  Blob *file = NULL;
  size_t size = 0;
  TRY(file_read_whole(arena, path, 0, &file, &size));
  if (size >= MAGIC_SIZE && !memcmp(file->data, MAGIC, MAGIC_SIZE))
    return status_context(convert(arena, file->data, size, port, data), "%s", path);
  *data = file->data;
  size_t wanted = qnn_tensor_bytes(&port->tensor);
  if (size == wanted) return OK;
  if (size == qnn_tensor_bytes(&port->stored)) {
    *data = array_from_stored(arena, port, file->data);
    return OK;
  }
  return status_error(
      STATUS_INVALID,
      "%s: it is no .npy file, and as raw data it has the wrong size: %" PRIu64 " bytes, where %s takes %" PRIu64, path,
      (uint64_t)size, type_text(arena, qnn_type_name(port->tensor.type), port->shape), (uint64_t)wanted);
}

/* ---- Writing ---- */

void array_write(Arena *arena, FILE *stream, const Port *port, const void *data) {
  static const char *const TYPES[] = {[QNN_FLOAT32] = "<f4", [QNN_INT32] = "<i4", [QNN_BOOL] = "|b1"};
  Text header = {arena};
  text_printf(&header, "{'descr': '%s', 'fortran_order': False, 'shape': (", TYPES[port->tensor.type]);
  FOR_EACH (size, port->shape) text_printf(&header, "%" PRId64 ", ", size);
  text_printf(&header, ")}");
  while ((MAGIC_SIZE + 4 + header.length + 1) % HEADER_ALIGNMENT) text_printf(&header, " ");
  text_printf(&header, "\n");
  (void)fprintf(stream, "%s%c%c%c%c%s", MAGIC, 1, 0, (int)(header.length & 0xFFU), (int)(header.length >> 8U),
                header.chars);
  if (port->tensor.type != QNN_BOOL) {
    (void)fwrite(data, 1, qnn_tensor_bytes(&port->tensor), stream);
    return;
  }
  for (int64_t i = 0, count = ints_product(port->shape); i < count; i++)
    (void)fputc(((const uint8_t *)data)[i] != 0, stream);
}
