/* Decodes the attributes of the builtin and VHLO dialects. */
#include "bytecode/attributes.h"

#include "bytecode/limits.h"

enum {
  BUILTIN_ARRAY = 0,
  BUILTIN_DICTIONARY = 1,
  BUILTIN_STRING = 2,
  BUILTIN_CALL_LOCATION = 10,
  BUILTIN_FILE_LOCATION = 11,
  BUILTIN_FUSED_LOCATION = 12,
  BUILTIN_FUSED_LOCATION_WITH_METADATA = 13,
  BUILTIN_NAME_LOCATION = 14,
  BUILTIN_FILE_RANGE_LOCATION = 22,
};

enum {
  VHLO_ARRAY = 1,
  VHLO_BOOLEAN = 2,
  VHLO_COMPARISON_DIRECTION = 3,
  VHLO_COMPARISON_TYPE = 4,
  VHLO_API_VERSION = 5,
  VHLO_DICTIONARY = 6,
  VHLO_FFT_TYPE = 7,
  VHLO_FLOAT = 8,
  VHLO_INTEGER = 9,
  VHLO_PRECISION = 11,
  VHLO_RNG_ALGORITHM = 12,
  VHLO_RNG_DISTRIBUTION = 13,
  VHLO_STRING = 14,
  VHLO_TENSOR = 15,
  VHLO_TRANSPOSE = 16,
  VHLO_TYPE = 17,
};

static SourceAttr read_children(File *file, Cursor *cursor, SourceKind kind, int count) {
  SourceAttr attr = {kind, .children = {count, NEW_ARRAY(file->scratch, int, count)}};
  for (int i = 0; i < count; i++) attr.children.at[i] = cursor_index(cursor, file->attributes.count);
  return attr;
}

static SourceAttr read_dictionary(File *file, Cursor *cursor) {
  int count = cursor_count(cursor);
  if (count > MAX_DICTIONARY_ENTRIES) {
    FAIL(file, STATUS_INVALID, "an attribute has more than %d entries", MAX_DICTIONARY_ENTRIES);
  }
  return read_children(file, cursor, SOURCE_DICTIONARY, file->failure ? 0 : 2 * count);
}

/* A range lists up to four numbers, of which the first is the line. */
static SourceAttr read_file_location(File *file, Cursor *cursor, bool is_range) {
  SourceAttr attr = read_children(file, cursor, SOURCE_FILE_LOCATION, 1);
  if (!is_range || cursor_varint(cursor)) attr.integer = (int64_t)cursor_varint(cursor);
  return attr;
}

static SourceAttr decode_builtin(File *file, Cursor *cursor) {
  switch (cursor_varint(cursor)) {
    case BUILTIN_ARRAY: return read_children(file, cursor, SOURCE_ARRAY, cursor_count(cursor));
    case BUILTIN_DICTIONARY: return read_dictionary(file, cursor);
    case BUILTIN_STRING: return (SourceAttr){SOURCE_STRING, .bytes = file_string(file, cursor)};
    case BUILTIN_CALL_LOCATION: return read_children(file, cursor, SOURCE_LOCATION_LIST, 2);
    case BUILTIN_FUSED_LOCATION:
    case BUILTIN_FUSED_LOCATION_WITH_METADATA:
      return read_children(file, cursor, SOURCE_LOCATION_LIST, cursor_count(cursor));
    case BUILTIN_NAME_LOCATION: return read_children(file, cursor, SOURCE_NAME_LOCATION, 2);
    case BUILTIN_FILE_LOCATION: return read_file_location(file, cursor, /*is_range=*/false);
    case BUILTIN_FILE_RANGE_LOCATION: return read_file_location(file, cursor, /*is_range=*/true);
    default: return (SourceAttr){SOURCE_OTHER};
  }
}

static const SourceType *read_type(File *file, Cursor *cursor) {
  return type_decode(file, cursor_index(cursor, file->types.count));
}

/* An integer or a float: its type, then its bits. */
static SourceAttr read_number(File *file, Cursor *cursor) {
  const SourceType *type = read_type(file, cursor);
  if (type->form != FORM_ELEMENT) return (SourceAttr){SOURCE_OTHER};
  DType dtype = type->type.dtype;
  uint64_t bits = dtype_bits(dtype) <= 8 ? cursor_byte(cursor) : (uint64_t)cursor_signed_varint(cursor);
  if (dtype_is_integer(dtype) || dtype == DT_BOOL) {
    unsigned unused = dtype_kind(dtype) == KIND_SIGNED ? 64U - (unsigned)dtype_bits(dtype) : 0;
    return (SourceAttr){SOURCE_INTEGER, .integer = (int64_t)(bits << unused) >> unused};
  }
  if (dtype != DT_F32 && dtype != DT_F64) return (SourceAttr){SOURCE_OTHER};
  union {
    uint64_t bits;
    float single;
    double real;
  } number = {bits};
  return (SourceAttr){SOURCE_FLOAT, .real = dtype == DT_F32 ? number.single : number.real};
}

static SourceAttr read_tensor(File *file, Cursor *cursor) {
  const SourceType *type = read_type(file, cursor);
  if (type->form != FORM_ARRAY || type->type.dtype == DT_TOKEN) return (SourceAttr){SOURCE_OTHER};
  return (SourceAttr){SOURCE_TENSOR, .type = type, .bytes = cursor_blob(cursor)};
}

static SourceAttr decode_vhlo(File *file, Cursor *cursor) {
  switch (cursor_varint(cursor)) {
    case VHLO_ARRAY: return read_children(file, cursor, SOURCE_ARRAY, cursor_count(cursor));
    case VHLO_DICTIONARY: return read_dictionary(file, cursor);
    case VHLO_STRING: return (SourceAttr){SOURCE_STRING, .bytes = file_string(file, cursor)};
    case VHLO_TYPE: return (SourceAttr){SOURCE_TYPE, .type = read_type(file, cursor)};
    case VHLO_TENSOR: return read_tensor(file, cursor);
    case VHLO_FLOAT:
    case VHLO_INTEGER: return read_number(file, cursor);
    case VHLO_BOOLEAN:
    case VHLO_COMPARISON_DIRECTION:
    case VHLO_COMPARISON_TYPE:
    case VHLO_API_VERSION:
    case VHLO_FFT_TYPE:
    case VHLO_PRECISION:
    case VHLO_RNG_ALGORITHM: return (SourceAttr){SOURCE_INTEGER, .integer = (int64_t)cursor_varint(cursor)};
    case VHLO_RNG_DISTRIBUTION:
    case VHLO_TRANSPOSE: /* these two count from 1, and ours from 0 */
      return (SourceAttr){SOURCE_INTEGER, .integer = (int64_t)(cursor_varint(cursor) - 1)};
    default: return (SourceAttr){SOURCE_OTHER};
  }
}

SourceAttr *attribute_decode(File *file, int index) {
  Entry *entry = &file->attributes.at[index == ABSENT ? file->attributes.count : index];
  if (entry->decoded) return entry->decoded;
  Cursor cursor = file_cursor(file, entry->bytes);
  SourceAttr *attr = NEW(file->scratch, SourceAttr);
  if (entry->dialect == DIALECT_BUILTIN) *attr = decode_builtin(file, &cursor);
  if (entry->dialect == DIALECT_VHLO) *attr = decode_vhlo(file, &cursor);
  entry->decoded = attr;
  return attr;
}

SourceAttr *attribute_expect(File *file, int index, SourceKind kind) {
  SourceAttr *attr = attribute_decode(file, index);
  if (attr->kind == kind) return attr;
  report_damage(&file->failure, "an attribute is missing or of the wrong kind");
  return NEW(file->scratch, SourceAttr);
}

int64_t attribute_integer(File *file, int index) {
  return attribute_expect(file, index, SOURCE_INTEGER)->integer;
}

String attribute_string(File *file, int index) {
  SourceAttr *attr = attribute_expect(file, index, SOURCE_STRING);
  if (!attr->imported) attr->imported = file_keep_string(file, attr->bytes);
  return (String){attr->bytes.size, attr->imported};
}

int attribute_find(File *file, int dictionary, const char *name) {
  const SourceAttr *attr = attribute_decode(file, dictionary);
  for (int i = 0; attr->kind == SOURCE_DICTIONARY && i < attr->children.count; i += 2) {
    if (bytes_are(attribute_decode(file, attr->children.at[i])->bytes, name)) return attr->children.at[i + 1];
  }
  return ABSENT;
}
