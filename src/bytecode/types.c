/* Decodes VHLO types. */
#include "bytecode/types.h"

#include "bytecode/limits.h"
#include "ir/verify.h"

/* The codes of the types that are more than a name. */
enum {
  CODE_COMPLEX = 1,
  CODE_TENSOR = 20,
  CODE_TENSOR_WITH_ENCODING = 21,
  CODE_TOKEN = 22,
  CODE_TUPLE = 23,
  CODE_QUANTIZED = 24,
  CODE_UNRANKED_TENSOR = 25,
  CODE_QUANTIZED_PER_AXIS = 30,
  CODE_BUFFER = 41,
  CODE_FUTURE = 42,
};

static const struct {
  uint8_t code;
  DType dtype;
} ELEMENTS[] = {
    {0, DT_BOOL},           {2, DT_BF16},      {3, DT_F16},       {4, DT_F32},         {5, DT_F64},
    {6, DT_F8E4M3FN},       {7, DT_F8E5M2},    {9, DT_I64},       {10, DT_I4},         {11, DT_I8},
    {12, DT_I16},           {13, DT_I32},      {14, DT_I64},      {15, DT_U4},         {16, DT_U8},
    {17, DT_U16},           {18, DT_U32},      {19, DT_U64},      {27, DT_F8E4M3FNUZ}, {28, DT_F8E5M2FNUZ},
    {29, DT_F8E4M3B11FNUZ}, {31, DT_I2},       {32, DT_U2},       {35, DT_F8E4M3},     {36, DT_F8E3M4},
    {37, DT_F4E2M1FN},      {38, DT_F6E2M3FN}, {39, DT_F6E3M2FN}, {40, DT_F8E8M0FNU},
};

static const int64_t DYNAMIC_SIZE = INT64_MIN;

static const SourceType *decode_at_depth(File *file, int index, int depth);

static SourceType unsupported(const char *description) {
  return (SourceType){FORM_UNSUPPORTED, description};
}

static SourceType array_of(File *file, Type type) {
  return (SourceType){FORM_ARRAY, .type = type, .leaves = {1, arena_copy(file->scratch, &type, 1, sizeof type)}};
}

static const SourceType *read_inner(File *file, Cursor *cursor, int depth) {
  return decode_at_depth(file, cursor_index(cursor, file->types.count), depth + 1);
}

static SourceType decode_complex(File *file, Cursor *cursor, int depth) {
  const SourceType *part = read_inner(file, cursor, depth);
  DType dtype = part->type.dtype;
  if (part->form != FORM_ELEMENT || (dtype != DT_F32 && dtype != DT_F64)) return unsupported("this complex type");
  return (SourceType){FORM_ELEMENT, .type = {dtype == DT_F32 ? DT_C64 : DT_C128}};
}

static SourceType decode_tensor(File *file, Cursor *cursor, int depth) {
  int rank = cursor_count(cursor);
  int64_t *sizes = NEW_ARRAY(file->scratch, int64_t, rank);
  for (int i = 0; i < rank; i++) sizes[i] = cursor_signed_varint(cursor);
  const SourceType *element = read_inner(file, cursor, depth);
  if (element->form == FORM_UNSUPPORTED) return *element;
  if (element->form != FORM_ELEMENT) return unsupported("an array of arrays");
  Type type = {element->type.dtype, {rank, sizes}};
  if (ints_contain(type.shape, DYNAMIC_SIZE)) return unsupported("a dynamic shape");
  keep_first_failure(&file->failure, type_verify(type));
  return file->failure ? unsupported("this shape") : array_of(file, type);
}

static SourceType decode_tuple(File *file, Cursor *cursor, int depth) {
  SourceType tuple = {FORM_TUPLE};
  LIST(Type) leaves = {0};
  for (int left = cursor_count(cursor); left > 0; left--) {
    const SourceType *member = read_inner(file, cursor, depth);
    if (member->form == FORM_UNSUPPORTED) return *member;
    if (member->form == FORM_ELEMENT) return unsupported("a tuple of bare numbers");
    if (MAX(leaves.count + member->leaves.count, left) > MAX_TUPLE_SIZE) return unsupported("so large a tuple");
    PUSH(file->scratch, tuple.members, member);
    FOR_EACH (leaf, member->leaves) PUSH(file->scratch, leaves, leaf);
  }
  tuple.leaves = (Types){leaves.count, leaves.at};
  return tuple;
}

static SourceType decode(File *file, Cursor *cursor, int depth) {
  uint64_t code = cursor_varint(cursor);
  switch (code) {
    case CODE_COMPLEX: return decode_complex(file, cursor, depth);
    case CODE_TENSOR:
    case CODE_BUFFER: return decode_tensor(file, cursor, depth);
    case CODE_TOKEN: return array_of(file, (Type){DT_TOKEN});
    case CODE_TUPLE:
    case CODE_FUTURE: return decode_tuple(file, cursor, depth);
    case CODE_TENSOR_WITH_ENCODING:
    case CODE_UNRANKED_TENSOR: return unsupported("a dynamic shape");
    case CODE_QUANTIZED:
    case CODE_QUANTIZED_PER_AXIS: return unsupported("a quantized type");
    default: break;
  }
  for (int i = 0; i < COUNT_OF(ELEMENTS); i++) {
    if (ELEMENTS[i].code == code) return (SourceType){FORM_ELEMENT, .type = {ELEMENTS[i].dtype}};
  }
  return unsupported("this type");
}

static const SourceType *decode_at_depth(File *file, int index, int depth) {
  static const SourceType FOREIGN = {FORM_UNSUPPORTED, "a type from outside StableHLO"};
  Entry *entry = &file->types.at[index];
  if (entry->decoded) return entry->decoded;
  if (depth > MAX_NESTING) report_damage(&file->failure, "a type contains itself, or is nested too deeply");
  if (file->failure || entry->dialect != DIALECT_VHLO) return &FOREIGN;
  Cursor cursor = file_cursor(file, entry->bytes);
  SourceType type = decode(file, &cursor, depth);
  entry->decoded = arena_copy(file->scratch, &type, 1, sizeof type);
  return entry->decoded;
}

const SourceType *type_decode(File *file, int index) {
  return decode_at_depth(file, index, 0);
}

Types type_leaves(File *file, int index) {
  const SourceType *type = type_decode(file, index);
  if (type->form == FORM_UNSUPPORTED) FAIL(file, STATUS_UNIMPLEMENTED, "%s is not supported", type->description);
  if (type->form == FORM_ELEMENT) report_damage(&file->failure, "a value is not an array");
  return type->leaves;
}
