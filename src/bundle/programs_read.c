#include <math.h>
#include <string.h>

#include "bundle/fields.h"
#include "bundle/programs.h"

enum { DEEPEST_REGION = 256 };

const char *const *enumeration_of(AttrKey key) {
  static const char *const DIRECTIONS[] = {[COMPARE_EQ] = "EQ",
                                           [COMPARE_NE] = "NE",
                                           [COMPARE_GE] = "GE",
                                           [COMPARE_GT] = "GT",
                                           [COMPARE_LE] = "LE",
                                           [COMPARE_LT] = "LT",
                                           NULL};
  static const char *const FFT_TYPES[] = {
      [FFT_FORWARD] = "FFT", [FFT_INVERSE] = "IFFT", [FFT_REAL_FORWARD] = "RFFT", [FFT_REAL_INVERSE] = "IRFFT", NULL};
  static const char *const ALGORITHMS[] = {
      [RNG_DEFAULT] = "DEFAULT", [RNG_THREE_FRY] = "THREE_FRY", [RNG_PHILOX] = "PHILOX", NULL};
  static const char *const DISTRIBUTIONS[] = {[RNG_UNIFORM] = "UNIFORM", [RNG_NORMAL] = "NORMAL", NULL};
  static const char *const TRANSPOSITIONS[] = {
      [TRANSPOSE_NONE] = "NO_TRANSPOSE", [TRANSPOSE_PLAIN] = "TRANSPOSE", [TRANSPOSE_ADJOINT] = "ADJOINT", NULL};
  static const char *const PRECISIONS[] = {
      [PRECISION_DEFAULT] = "DEFAULT", [PRECISION_HIGH] = "HIGH", [PRECISION_HIGHEST] = "HIGHEST", NULL};
  switch (key) {
    case ATTR_DIRECTION: return DIRECTIONS;
    case ATTR_FFT_TYPE: return FFT_TYPES;
    case ATTR_ALGORITHM: return ALGORITHMS;
    case ATTR_DISTRIBUTION: return DISTRIBUTIONS;
    case ATTR_TRANSPOSE: return TRANSPOSITIONS;
    case ATTR_PRECISION: return PRECISIONS;
    default: return NULL;
  }
}

static Status item_position(const Json *item, const char *key, int count, int *position) {
  int64_t number = 0;
  if (count < 1 || !is_whole_within(item, 0, count - 1, &number)) return invalid_field(key);
  *position = (int)number;
  return OK;
}

/* ---- Attributes */

static Status read_datum(ProgramReader *r, const Json *json, Datum *datum);

static Status read_constant(ProgramReader *r, const Json *pair, Tensor *tensor) {
  int type = 0;
  int section = 0;
  if (pair->items.count != 2) return invalid_field("tensor");
  TRY(item_position(pair->items.at[0], "tensor", r->types.count, &type));
  TRY(item_position(pair->items.at[1], "tensor", r->container->sections.count, &section));
  *tensor = (Tensor){r->types.at[type], r->container->sections.at[section]};
  return tensor->blob->size == type_bytes(tensor->type) ? OK : invalid_field("tensor");
}

/* Names and values take turns. */
static Status read_dict(ProgramReader *r, const Json *list, Dict *dict) {
  DictEntry *entries = NEW_ARRAY(r->arena, DictEntry, list->items.count / 2);
  *dict = (Dict){list->items.count / 2, entries};
  for (int i = 0; i + 1 < list->items.count; i += 2) {
    entries->name = list->items.at[i]->string;
    if (!entries->name) return invalid_field("dict");
    TRY(read_datum(r, list->items.at[i + 1], &entries->datum));
    entries++;
  }
  return OK;
}

static Status read_datum(ProgramReader *r, const Json *json, Datum *datum) {
  if (json->kind == JSON_STRING) {
    *datum = (Datum){IS_STRING, .string = {strlen(json->string), json->string}};
    return OK;
  }
  if (json->kind == JSON_ARRAY) {
    datum->kind = IS_INTS;
    return read_ints(r->arena, json, "attrs", &datum->ints);
  }
  if (json->kind != JSON_OBJECT || json->items.count != 1) {
    datum->kind = IS_INT;
    return is_whole_within(json, -LARGEST_WHOLE, LARGEST_WHOLE, &datum->integer) ? OK : invalid_field("attrs");
  }
  const Json *tagged = json->items.at[0];
  if (!strcmp(tagged->key, "tensor")) {
    datum->kind = IS_TENSOR;
    return read_constant(r, tagged, &datum->tensor);
  }
  if (!strcmp(tagged->key, "dict")) {
    datum->kind = IS_DICT;
    return read_dict(r, tagged, &datum->dict);
  }
  *datum = (Datum){IS_FLOAT, .real = number_or(tagged, NAN)};
  return strcmp(tagged->key, "float") ? unknown_name("kind of attribute", tagged->key) : OK;
}

static Status read_attr(ProgramReader *r, const Json *json, Attr *attr) {
  if (!json->key) return invalid_field("attrs");
  attr->key = 0;
  while (attr->key < ATTR_COUNT && strcmp(attr_name(attr->key), json->key) != 0) attr->key++;
  if (attr->key == ATTR_COUNT) return unknown_name("attribute", json->key);
  const char *const *names = enumeration_of(attr->key);
  if (!names) {
    TRY(read_datum(r, json, &attr->datum));
    return attr->datum.kind == attr_kind(attr->key) ? OK : invalid_field(json->key);
  }
  if (!json->string) return invalid_field(json->key);
  for (attr->datum = (Datum){IS_INT}; names[attr->datum.integer]; attr->datum.integer++) {
    if (!strcmp(names[attr->datum.integer], json->string)) return OK;
  }
  return unknown_name(json->key, json->string);
}

/* ---- Regions */

typedef struct {
  ProgramReader *reader;
  Builder builder;
  Values values; /* by their numbers in the file */
  int depth;
} RegionReader;

static Status read_op(const Json *object, Op *op) {
  const char *name = NULL;
  TRY(read_string(object, "op", &name));
  for (*op = 0; *op < OP_COUNT; ++*op) {
    if (!op_is(*op, OP_RAISED) && !strcmp(op_name(*op), name)) return OK;
  }
  return unknown_name("op", name);
}

static Status read_uses(RegionReader *r, const Json *object, const char *key, Values *values) {
  FOR_EACH (item, json_member(object, key)->items) {
    int64_t position = 0;
    if (!r->values.at || !is_whole_within(item, 0, r->values.count - 1, &position)) return invalid_field(key);
    PUSH(r->reader->arena, *values, r->values.at[position]);
  }
  return OK;
}

static Status read_types(ProgramReader *r, const Json *object, const char *key, Types *types) {
  const Json *list = json_member(object, key);
  Type *found = NEW_ARRAY(r->arena, Type, list->items.count);
  *types = (Types){list->items.count, found};
  FOR_EACH (item, list->items) {
    int position = 0;
    TRY(item_position(item, key, r->types.count, &position));
    found[item_index] = r->types.at[position];
  }
  return OK;
}

static Status take_region(ProgramReader *r, const Json *number, const char *key, const Region **region, int *depth) {
  int position = 0;
  TRY(item_position(number, key, r->regions.count, &position));
  *region = r->regions.at[position];
  *depth = MAX(*depth, r->depths.at[position] + 1);
  r->regions.at[position] = NULL;
  return *region && *depth <= DEEPEST_REGION ? OK : invalid_field(key);
}

Status programs_take(ProgramReader *reader, const Json *object, const char *key, const Region **region) {
  return take_region(reader, json_member(object, key), key, region, &(int){0});
}

static Status read_node(RegionReader *r, const Json *object) {
  ProgramReader *reader = r->reader;
  Op op = 0;
  int location = 0;
  Values operands = {0};
  Types results = {0};
  TRY(read_op(object, &op));
  TRY(item_position(json_member(object, "at"), "at", reader->locations.count, &location));
  TRY(read_uses(r, object, "in", &operands));
  TRY(read_types(reader, object, "out", &results));
  const Json *listed = json_member(object, "attrs");
  Attr *found = NEW_ARRAY(reader->arena, Attr, listed->items.count);
  FOR_EACH (item, listed->items) TRY(read_attr(reader, item, &found[item_index]));
  Attrs attrs = {listed->items.count, found};
  listed = json_member(object, "regions");
  Regions regions = {listed->items.count, NEW_ARRAY(reader->arena, const Region *, listed->items.count)};
  FOR_EACH (item, listed->items) TRY(take_region(reader, item, "regions", &regions.at[item_index], &r->depth));

  r->builder.location = reader->locations.at[location];
  int index = 0;
  if (op == OP_LAUNCH) TRY(read_position(json_member(object, "attrs"), "index", INT32_MAX, &index));
  const Node *node = op == OP_LAUNCH ? build_stored_launch(&r->builder, index, operands, results)
                                     : build_node(&r->builder, op, operands, attrs, regions, results);
  FOR_EACH (value, node->results) PUSH(reader->arena, r->values, value);
  return OK;
}

static Status read_region(ProgramReader *reader, const Json *object) {
  RegionReader r = {reader, build_begin(reader->arena, (Location){0})};
  Types params = {0};
  TRY(read_types(reader, object, "params", &params));
  FOR_EACH (type, params) PUSH(reader->arena, r.values, build_param(&r.builder, type));
  FOR_EACH (node, json_member(object, "nodes")->items) TRY(read_node(&r, node));
  Values results = {0};
  TRY(read_uses(&r, object, "results", &results));
  PUSH(reader->arena, reader->regions, build_end(&r.builder, results));
  PUSH(reader->arena, reader->depths, r.depth);
  return OK;
}

Status programs_read(Arena *arena, const Container *container, ProgramReader *reader) {
  *reader = (ProgramReader){arena, container};
  FOR_EACH (item, json_member(container->index, "types")->items) {
    Type type;
    TRY(read_type(arena, item, &type));
    PUSH(arena, reader->types, type);
  }
  FOR_EACH (item, json_member(container->index, "locations")->items) {
    Location location = {json_member(item, "file")->string, .scope = json_member(item, "scope")->string};
    TRY(read_position(item, "line", INT32_MAX, &location.line));
    PUSH(arena, reader->locations, location);
  }
  FOR_EACH (item, json_member(container->index, "regions")->items)
    TRY(status_context(read_region(reader, item), "regions[%d]", item_index));
  return OK;
}
