#include "arrays.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/half.h"
#include "base/mapping.h"
#include "base/text.h"
#include "host/call.h"
#include "ir/numbers.h"
#include "qnn/levels.h"

static const char MAGIC[] = "\x93NUMPY";
enum { MAGIC_SIZE = sizeof MAGIC - 1, HEADER_ALIGNMENT = 64 };

static char kind_of(DType dtype) {
  static const char LETTERS[] = {
      [KIND_BOOL] = 'b', [KIND_SIGNED] = 'i', [KIND_UNSIGNED] = 'u', [KIND_FLOAT] = 'f', [KIND_COMPLEX] = 'c'};
  bool is_numpys = dtype_kind(dtype) == KIND_COMPLEX || (is_number_type(dtype) && dtype != DT_BF16);
  if (!is_numpys) return 'V';
  return LETTERS[dtype_kind(dtype)];
}

/* The type of a file's elements. It takes a byte that numpy cannot name for the port's own type. DTYPE_COUNT if none
 * fits. */
static DType dtype_in(const ArrayFile *file, DType of_port) {
  if (file->kind == kind_of(of_port) && file->width == dtype_size(of_port)) return of_port;
  DType dtype = 0;
  while (dtype < DTYPE_COUNT &&
         !(is_number_type(dtype) && kind_of(dtype) == file->kind && dtype_size(dtype) == file->width))
    dtype++;
  return dtype;
}

/* Converts as JAX would. */
static Status convert(Arena *arena, Type from, const void *elements, DType to, const void **converted) {
  Builder b = build_begin(arena, (Location){0});
  Blob *view = NEW(arena, Blob);
  blob_init_view(view, elements, type_bytes(from));
  Blob **made = NULL;
  TRY(host_call_once(arena, build_end(&b, VALUES(build_convert(&b, build_param(&b, from), to))), &view, &made));
  *converted = made[0]->data;
  return OK;
}

/* ---- The header */

/* Where the value of `key` starts in the header, which is a dict in Python's notation. */
static const char *value_of(const char *header, const char *key) {
  const char *found = strstr(header, key);
  found = found ? strchr(found, ':') : NULL;
  return found ? found + 1 + strspn(found + 1, " ") : "";
}

static bool read_type(const char *text, ArrayFile *npy) {
  if (strlen(text) < 5 || !strchr("<>|=", text[1]) || !strchr("biufcV", text[2])) return false;
  char *end = NULL;
  npy->kind = text[2];
  npy->width = strtoul(text + 3, &end, 10);
  npy->is_big_endian = text[1] == '>';
  return *end == text[0] && npy->width >= 1 && npy->width <= dtype_size(DT_C128);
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

static Status read_header(Arena *arena, const unsigned char *bytes, size_t size, ArrayFile *npy) {
  size_t length_width = size > MAGIC_SIZE && bytes[MAGIC_SIZE] == 1 ? 2 : 4;
  size_t start = MAGIC_SIZE + 2 + length_width;
  uint32_t length = 0;
  if (size >= start) memcpy(&length, bytes + start - length_width, length_width); /* its low bytes come first */
  if (size < start || length > size - start) return status_error(STATUS_DATA_LOSS, "its .npy header is cut short");
  char *header = memcpy(NEW_ARRAY(arena, char, (size_t)length + 1), bytes + start, length);
  if (!read_type(value_of(header, "descr"), npy))
    return status_error(STATUS_INVALID, "its elements are not plain numbers");
  npy->is_fortran = *value_of(header, "fortran_order") == 'T';
  npy->data = bytes + start + length;
  npy->size = size - start - length;
  return read_shape(value_of(header, "shape"), &npy->shape)
             ? OK
             : status_error(STATUS_DATA_LOSS, "its .npy header is damaged");
}

Status array_open(Arena *arena, const char *path, ArrayFile *file) {
  Blob *bytes = NULL;
  TRY(file_map(path, &bytes));
  blob_give_to_arena(arena, bytes);
  bool is_raw = bytes->size < MAGIC_SIZE || memcmp(bytes->data, MAGIC, MAGIC_SIZE) != 0;
  *file = (ArrayFile){path, is_raw, .data = bytes->data, .size = bytes->size};
  return is_raw ? OK : status_context(read_header(arena, bytes->data, bytes->size, file), "%s", path);
}

/* ---- Reading */

/* What holds the numbers of a context binary's port on their way to the graph: float32, int32 or the port's own type.
 */
static DType wide_dtype(const Port *port) {
  if (!port->tensor) return port->type.dtype;
  if (dtype_is_float(port->type.dtype)) return DT_F32;
  return port->tensor->type == QNN_INT32 ? DT_I32 : port->type.dtype;
}

static Status check_raw(const ArrayFile *file, const Port *port) {
  Type wide = {wide_dtype(port), port->type.shape};
  if (file->size == type_bytes(wide) || file->size == type_bytes(port->type)) return OK;
  if (port->tensor && file->size == qnn_tensor_bytes(port->tensor)) return OK;
  return status_error(
      STATUS_INVALID,
      "it is no .npy file, and as raw data it has the wrong size: %" PRIu64 " bytes, where %s takes %" PRIu64,
      (uint64_t)file->size, type_text(dtype_name(wide.dtype), wide.shape).text, (uint64_t)type_bytes(wide));
}

static Status check_npy(const ArrayFile *file, const Port *port) {
  Ints shape = VIEW(file->shape);
  DType wanted = port->type.dtype;
  DType dtype = dtype_in(file, wanted);
  if (dtype == DTYPE_COUNT) {
    return status_error(STATUS_INVALID, "its elements are not plain real numbers, and the model takes %s",
                        dtype_name(wanted));
  }
  bool has_shape = ints_equal(shape, port->type.shape) || (port->tensor && ints_equal(shape, port->tensor->shape));
  if (!has_shape || dtype_is_float(dtype) != dtype_is_float(wanted)) {
    return status_error(STATUS_INVALID, "it has the wrong %s: it holds %s, and the model takes %s",
                        has_shape ? "type" : "shape", type_text(dtype_name(dtype), shape).text,
                        type_text(dtype_name(wanted), port->type.shape).text);
  }
  size_t bytes = (size_t)ints_product(shape) * file->width;
  if (file->size >= bytes) return OK;
  return status_error(STATUS_DATA_LOSS, "it is cut short: its shape needs %" PRIu64 " bytes, and it has %" PRIu64,
                      (uint64_t)bytes, (uint64_t)file->size);
}

Status array_check(const ArrayFile *file, const Port *port) {
  return status_context(file->is_raw ? check_raw(file, port) : check_npy(file, port), "%s", file->path);
}

/* Where the element at `index`, in row-major order, is stored. */
static int64_t stored_index(const ArrayFile *npy, int64_t index) {
  if (!npy->is_fortran) return index;
  int64_t stored = 0;
  for (int axis = npy->shape.count - 1; axis >= 0; axis--) {
    stored = (stored * npy->shape.at[axis]) + (index % npy->shape.at[axis]);
    index /= npy->shape.at[axis];
  }
  return stored;
}

/* The elements in row-major order, and in this machine's order of bytes. */
static void *in_order(Arena *arena, const ArrayFile *file, Type type) {
  unsigned char *ordered = blob_in_arena(arena, type_bytes(type))->data;
  size_t flip = file->is_big_endian ? dtype_size(dtype_real_part(type.dtype)) - 1 : 0;
  for (int64_t i = 0, count = type_elements(type); i < count; i++) {
    const unsigned char *element = file->data + ((size_t)stored_index(file, i) * file->width);
    for (size_t byte = 0; byte < file->width; byte++) ordered[((size_t)i * file->width) + byte] = element[byte ^ flip];
  }
  if (dtype_bits(type.dtype) < 8) clear_spare_bits(type.dtype, ordered, type_bytes(type));
  return ordered;
}

/* JAX's numbers, from the float16 values or the levels of the graph's own tensor. */
static const float *from_tensor(Arena *arena, const Port *port, const void *stored) {
  size_t count = (size_t)type_elements(port->type);
  float *floats = blob_in_arena(arena, count * sizeof(float))->data;
  if (port->tensor->encoding.count) {
    qnn_floats_from_levels(port->tensor, floats, stored);
  } else {
    floats_from_halves(floats, stored, count);
  }
  for (size_t i = 0; i < count; i++) floats[i] = (float)(floats[i] * port->factor);
  return floats;
}

static const void *raw_elements(Arena *arena, const ArrayFile *file, const Port *port, Type *type) {
  *type = (Type){wide_dtype(port), port->type.shape};
  if (file->size == type_bytes(*type)) return file->data;
  if (file->size == qnn_tensor_bytes(port->tensor)) return from_tensor(arena, port, file->data);
  *type = port->type;
  return file->data;
}

static Status check_integers(Type type, const void *elements, DType to, const void *converted) {
  for (int64_t i = 0, count = type_elements(type); i < count; i++) {
    double number = number_at(type.dtype, elements, i);
    if (number == number_at(to, converted, i)) continue;
    return status_error(STATUS_INVALID, "element %" PRId64 " is %.0f, which does not fit in %s", i, number,
                        dtype_name(to));
  }
  return OK;
}

Status array_read(Arena *arena, const ArrayFile *file, const Port *port, void *data) {
  DType wanted = port->type.dtype;
  Type type = {dtype_in(file, wanted), port->type.shape};
  const void *elements = file->is_raw ? raw_elements(arena, file, port, &type) : in_order(arena, file, type);
  const void *converted = elements;
  if (type.dtype != wanted) {
    TRY(convert(arena, type, elements, wanted, &converted));
    if (dtype_is_integer(wanted) && is_number_type(wanted))
      TRY(status_context(check_integers(type, elements, wanted, converted), "%s", file->path));
  }
  memcpy(data, converted, type_bytes(port->type));
  return OK;
}

/* ---- Writing */

DType written_dtype(const Port *port) {
  return port->type.dtype == DT_BF16 ? DT_F32 : wide_dtype(port);
}

Status array_write(Arena *arena, FILE *stream, const Port *port, const void *data) {
  Type type = {written_dtype(port), port->type.shape};
  if (type.dtype != port->type.dtype) TRY(convert(arena, port->type, data, type.dtype, &data));
  size_t width = dtype_size(type.dtype);
  Text header = {arena};
  text_printf(&header, "{'descr': '%c%c%d', 'fortran_order': False, 'shape': (", width > 1 ? '<' : '|',
              kind_of(type.dtype), (int)width);
  FOR_EACH (size, type.shape) text_printf(&header, "%" PRId64 ", ", size);
  text_printf(&header, ")}");
  while ((MAGIC_SIZE + 4 + header.length + 1) % HEADER_ALIGNMENT) text_printf(&header, " ");
  text_printf(&header, "\n");
  (void)fprintf(stream, "%s%c%c%c%c%s", MAGIC, 1, 0, (int)(header.length & 0xFFU), (int)(header.length >> 8U),
                header.chars);
  (void)fwrite(data, 1, type_bytes(type), stream);
  return OK;
}
