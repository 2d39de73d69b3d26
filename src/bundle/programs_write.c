#include <string.h>

#include "base/json.h"
#include "bundle/programs.h"

ProgramWriter programs_begin(ContainerWriter *container) {
  Arena *arena = container->arena;
  return (ProgramWriter){container, {arena}, {arena}, {arena}};
}

/* Whether `key` is new. Either way `number` is set to its number, which for a new one is the next of `count`. */
static bool is_new(Arena *arena, Map *known, Ints key, int *count, int *number) {
  const void **slot = map_slot_of_words(arena, known, key);
  bool is_absent = !*slot;
  if (is_absent) {
    *slot = arena_copy(arena, count, 1, sizeof *count);
    ++*count;
  }
  *number = *(const int *)*slot;
  return is_absent;
}

static int type_number(ProgramWriter *w, Type type) {
  int64_t words[1 + MAX_RANK] = {type.dtype};
  FOR_EACH (size, type.shape) words[1 + size_index] = size;
  int number = 0;
  if (is_new(w->container->arena, &w->known_types, (Ints){1 + type.shape.count, words}, &w->type_count, &number)) {
    json_open(&w->types, NULL, '{');
    json_string(&w->types, "dtype", dtype_name(type.dtype));
    json_ints(&w->types, "shape", type.shape);
    json_close(&w->types, '}');
  }
  return number;
}

static int location_number(ProgramWriter *w, Location location) {
  Hasher hasher = {0};
  hasher_add_string(&hasher, location.file);
  hasher_add_string(&hasher, location.scope);
  Digest digest = hasher_digest(&hasher);
  Ints key = INTS((int64_t)digest.low, (int64_t)digest.high, location.line);
  int number = 0;
  if (is_new(w->container->arena, &w->known_locations, key, &w->location_count, &number)) {
    json_open(&w->locations, NULL, '{');
    json_string(&w->locations, "file", location.file);
    json_int(&w->locations, "line", location.line);
    json_string(&w->locations, "scope", location.scope);
    json_close(&w->locations, '}');
  }
  return number;
}

/* A whole number, a list and a string stand as they are. Any other kind is an object whose one member names it. */
static void write_datum(ProgramWriter *w, const char *key, const Datum *datum) {
  Text *json = &w->regions;
  switch (datum->kind) {
    case IS_INT: json_int(json, key, datum->integer); return;
    case IS_INTS: json_ints(json, key, datum->ints); return;
    case IS_STRING: json_string(json, key, datum->string.chars); return;
    case IS_FLOAT:
      json_open(json, key, '{');
      json_exact(json, "float", datum->real);
      break;
    case IS_TENSOR:
      json_open(json, key, '{');
      json_ints(json, "tensor",
                INTS(type_number(w, datum->tensor.type),
                     container_add(w->container, datum->tensor.blob->data, type_bytes(datum->tensor.type))));
      break;
    case IS_DICT:
      json_open(json, key, '{');
      json_open(json, "dict", '[');
      FOR_EACH (entry, datum->dict) {
        json_string(json, NULL, entry.name);
        write_datum(w, NULL, &entry.datum);
      }
      json_close(json, ']');
      break;
  }
  json_close(json, '}');
}

static void write_attrs(ProgramWriter *w, Attrs attrs) {
  json_open(&w->regions, "attrs", '{');
  FOR_EACH (attr, attrs) {
    const char *const *names = enumeration_of(attr.key);
    if (names) {
      json_string(&w->regions, attr_name(attr.key), names[attr.datum.integer]);
    } else {
      write_datum(w, attr_name(attr.key), &attr.datum);
    }
  }
  json_close(&w->regions, '}');
}

/* The file numbers a region's values in order: its parameters, then the results of each node. */
static void write_definitions(ProgramWriter *w, const char *key, Values values, int *numbers, int *count) {
  json_open(&w->regions, key, '[');
  FOR_EACH (value, values) {
    numbers[value->id] = (*count)++;
    json_int(&w->regions, NULL, type_number(w, value->type));
  }
  json_close(&w->regions, ']');
}

static void write_uses(Text *json, const char *key, Values values, const int *numbers) {
  json_open(json, key, '[');
  FOR_EACH (value, values) json_int(json, NULL, numbers[value->id]);
  json_close(json, ']');
}

int programs_add(ProgramWriter *writer, const Region *region) {
  Arena *arena = writer->container->arena;
  Text *json = &writer->regions;
  Ints *inner = NEW_ARRAY(arena, Ints, region->nodes.count);
  FOR_EACH (node, region->nodes) {
    if (node->op == OP_LAUNCH || !node->regions.count) continue;
    int64_t *added = NEW_ARRAY(arena, int64_t, node->regions.count);
    FOR_EACH (body, node->regions) added[body_index] = programs_add(writer, body);
    inner[node_index] = (Ints){node->regions.count, added};
  }
  int *numbers = NEW_ARRAY(arena, int, region->value_count);
  int count = 0;
  json_open(json, NULL, '{');
  write_definitions(writer, "params", region->params, numbers, &count);
  json_open(json, "nodes", '[');
  FOR_EACH (node, region->nodes) {
    json_open(json, NULL, '{');
    json_string(json, "op", op_name(node->op));
    write_uses(json, "in", node->operands, numbers);
    write_definitions(writer, "out", node->results, numbers, &count);
    if (node->attrs.count) write_attrs(writer, node->attrs);
    if (inner[node_index].count) json_ints(json, "regions", inner[node_index]);
    json_int(json, "at", location_number(writer, node->location));
    json_close(json, '}');
  }
  json_close(json, ']');
  write_uses(json, "results", region->results, numbers);
  json_close(json, '}');
  return writer->region_count++;
}

static void write_list(Text *index, const char *key, const Text *items) {
  json_open(index, key, '[');
  text_printf(index, "%s]", text_string(items));
}

void programs_finish(const ProgramWriter *writer, Text *index) {
  write_list(index, "types", &writer->types);
  write_list(index, "locations", &writer->locations);
  write_list(index, "regions", &writer->regions);
}
