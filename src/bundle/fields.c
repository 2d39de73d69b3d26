#include "bundle/fields.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "ir/verify.h"

Status unknown_name(const char *kind, const char *name) {
  return status_error(STATUS_UNIMPLEMENTED, "it has the %s \"%s\", which this library does not know. Use a newer one.",
                      kind, name);
}

bool is_whole_within(const Json *json, int64_t low, int64_t high, int64_t *number) {
  if (json->kind != JSON_NUMBER || !(json->number >= (double)low && json->number <= (double)high)) return false;
  *number = (int64_t)json->number;
  return (double)*number == json->number;
}

double number_or(const Json *json, double otherwise) {
  return json->kind == JSON_NUMBER ? json->number : otherwise;
}

Status read_string(const Json *object, const char *key, const char **string) {
  *string = json_member(object, key)->string;
  return *string ? OK : invalid_field(key);
}

Status read_position(const Json *object, const char *key, int count, int *position) {
  int64_t number = 0;
  if (!is_whole_within(json_member(object, key), 0, count - 1, &number)) return invalid_field(key);
  *position = (int)number;
  return OK;
}

Status read_ints(Arena *arena, const Json *list, const char *key, Ints *ints) {
  if (list->kind != JSON_ARRAY || list->items.count > MAX_RANK) return invalid_field(key);
  int64_t *numbers = NEW_ARRAY(arena, int64_t, list->items.count);
  FOR_EACH (item, list->items) {
    if (!is_whole_within(item, -LARGEST_WHOLE, LARGEST_WHOLE, &numbers[item_index])) return invalid_field(key);
  }
  *ints = (Ints){list->items.count, numbers};
  return OK;
}

Status read_name(const Json *object, const char **name) {
  static const char ALLOWED[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-";
  const char *text = *name = json_member(object, "name")->string;
  return text && *text && *text != '.' && !text[strspn(text, ALLOWED)] ? OK : invalid_field("name");
}

Status read_type(Arena *arena, const Json *object, Type *type) {
  const char *name = NULL;
  TRY(read_string(object, "dtype", &name));
  type->dtype = 0;
  while (type->dtype < DTYPE_COUNT && strcmp(dtype_name(type->dtype), name) != 0) type->dtype++;
  if (type->dtype == DTYPE_COUNT) return unknown_name("type", name);
  TRY(read_ints(arena, json_member(object, "shape"), "shape", &type->shape));
  Status status = type_verify(*type);
  status_destroy(status);
  return status ? invalid_field("shape") : OK;
}

/* ---- Tensors */

static Status read_encoding(Arena *arena, const Json *object, QnnEncoding *encoding) {
  double scale = number_or(json_member(object, "scale"), 0);
  int64_t offset = 0;
  if (!(scale > 0 && scale <= FLT_MAX) ||
      !is_whole_within(json_member(object, "offset"), -UINT16_MAX, UINT16_MAX, &offset))
    return invalid_field("encoding");
  const float *scales = arena_copy(arena, &(float){(float)scale}, 1, sizeof(float));
  *encoding = (QnnEncoding){.count = 1, .scales = scales, .offset = (int)offset, .axis = -1};
  return OK;
}

static Status read_tensor_type(Arena *arena, const Json *object, QnnTensor *tensor) {
  static const QnnType PLAIN[] = {QNN_FLOAT32, QNN_FLOAT16, QNN_BOOL,  QNN_INT8,   QNN_UINT8,
                                  QNN_INT16,   QNN_UINT16,  QNN_INT32, QNN_UINT32, QNN_INT64};
  static const QnnType LEVELS[] = {QNN_UFIXED8, QNN_UFIXED16};
  const Json *encoding = json_member(object, "encoding");
  bool has_levels = encoding->kind != JSON_NULL;
  const QnnType *types = has_levels ? LEVELS : PLAIN;
  const char *name = NULL;
  TRY(read_string(object, "dtype", &name));
  for (int i = 0; i < (has_levels ? COUNT_OF(LEVELS) : COUNT_OF(PLAIN)); i++) {
    if (strcmp(qnn_type_name(types[i]), name) != 0) continue;
    tensor->type = types[i];
    return has_levels ? read_encoding(arena, encoding, &tensor->encoding) : OK;
  }
  return unknown_name("tensor type", name);
}

Status read_tensor(Arena *arena, const Json *object, QnnRole role, QnnTensor *tensor, QnnPort *port) {
  *tensor = (QnnTensor){role};
  TRY(read_tensor_type(arena, object, tensor));
  TRY(read_ints(arena, json_member(object, "shape"), "shape", &tensor->shape));
  double bytes = (double)qnn_type_size(tensor->type);
  FOR_EACH (size, tensor->shape) bytes *= size > 0 ? (double)size : INFINITY;
  if (tensor->shape.count < 1 || tensor->shape.count > QNN_MAX_RANK || bytes > UINT32_MAX)
    return invalid_field("shape");
  const Json *given = json_member(object, "id");
  int64_t id = 0;
  bool is_dropped = role == QNN_INPUT && given->key && given->kind == JSON_NULL;
  if (!is_dropped && !is_whole_within(given, 0, UINT32_MAX, &id)) return invalid_field("id");
  *port = is_dropped ? (QnnPort){0} : qnn_port_of(tensor, (uint32_t)id);
  return OK;
}

Status read_chip(const Json *object, const Json *root, StoredChip *chip) {
  TRY(read_string(root, "qairt_version", &chip->qairt_version));
  TRY(read_string(object, "soc", &chip->chip.name));
  TRY(read_position(object, "id", INT32_MAX, &chip->chip.id));
  TRY(read_position(object, "hexagon", INT32_MAX, &chip->chip.arch));
  TRY(read_position(object, "vtcm_mb", INT32_MAX, &chip->chip.vtcm_mb));
  const Chip *known = chip_with_id(chip->chip.id);
  chip->chip.has_floats = known && known->has_floats;
  return OK;
}

Status read_check(Arena *arena, const Json *object, StoredGraph *graph, Checks *checks) {
  const char *source = NULL;
  const char *failure = NULL;
  TRY(read_string(object, "source", &source));
  TRY(read_string(object, "failure", &failure));
  PUSH(arena, *checks,
       (Check){.origin = graph->check_messages.count,
               .low = number_or(json_member(object, "low"), -INFINITY),
               .high = number_or(json_member(object, "high"), INFINITY)});
  PUSH(arena, graph->check_messages, arena_printf(arena, "%s: %s", source, failure));
  return OK;
}

/* ---- A function's interface */

static Status read_port(Arena *arena, const Json *object, Port *port) {
  *port = (Port){.low = -INFINITY, .high = INFINITY, .factor = 1};
  TRY(read_name(object, &port->name));
  TRY(read_type(arena, object, &port->type));
  const Json *range = json_member(object, "range");
  if (range->items.count == 2) {
    port->low = number_or(range->items.at[0], -INFINITY);
    port->high = number_or(range->items.at[1], INFINITY);
  }
  return port->type.dtype == DT_TOKEN ? invalid_field("dtype") : OK;
}

static Status read_ports(Arena *arena, const Json *function, const char *key, Ports *ports) {
  const Json *list = json_member(function, key);
  if (list->kind != JSON_ARRAY) return invalid_field(key);
  FOR_EACH (item, list->items) {
    Port port;
    TRY(status_context(read_port(arena, item, &port), "%s[%d]", key, item_index));
    PUSH(arena, *ports, port);
  }
  return OK;
}

/* The position of the port with that name, or -1. The port is from then on the state's, and not the caller's. */
static int claim_port(Ports ports, const char *name) {
  FOR_EACH (port, ports) {
    if (!name || strcmp(port.name, name) != 0) continue;
    ports.at[port_index].is_for_state = true;
    return port_index;
  }
  return -1;
}

static Status read_update(Arena *arena, const Json *object, Ports outputs, Type state, StateUpdate *update) {
  const Json *starts = json_member(object, "starts");
  *update = (StateUpdate){claim_port(outputs, json_member(object, "output")->string),
                          NEW_ARRAY(arena, RowStart, state.shape.count)};
  if (update->result < 0) return invalid_field("output");
  Type rows = outputs.at[update->result].type;
  if (rows.dtype != state.dtype || rows.shape.count != state.shape.count || starts->items.count != state.shape.count)
    return invalid_field("updates");
  FOR_EACH (given, starts->items) {
    RowStart *start = &update->starts[given_index];
    int64_t last = state.shape.at[given_index] - rows.shape.at[given_index];
    start->result = claim_port(outputs, given->string);
    bool is_valid = start->result < 0 ? is_whole_within(given, 0, last, &start->offset)
                                      : last >= 0 && type_equal(outputs.at[start->result].type, (Type){DT_I32});
    if (!is_valid) return invalid_field("starts");
  }
  return OK;
}

/* Functions share a state by its name and type. */
static int find_or_add_state(Arena *arena, Contents *contents, Port state) {
  FOR_EACH (known, contents->states) {
    if (!strcmp(known.name, state.name) && type_equal(known.type, state.type)) return known_index;
  }
  PUSH(arena, contents->states, state);
  return contents->states.count - 1;
}

static Status read_state(Arena *arena, const Json *object, Contents *contents, StoredFunction *function) {
  Port state;
  TRY(read_port(arena, object, &state));
  StateUse use = {find_or_add_state(arena, contents, state), claim_port(function->inputs, state.name)};
  if (use.input >= 0 && !type_equal(function->inputs.at[use.input].type, state.type)) return invalid_field("state");
  FOR_EACH (item, json_member(object, "updates")->items) {
    StateUpdate update;
    TRY(read_update(arena, item, function->outputs, state.type, &update));
    PUSH(arena, use.updates, update);
  }
  PUSH(arena, function->states, use);
  return OK;
}

Status read_interface(Arena *arena, const Json *object, Contents *contents, StoredFunction *function) {
  TRY(read_name(object, &function->name));
  TRY(read_ports(arena, object, "inputs", &function->inputs));
  TRY(read_ports(arena, object, "outputs", &function->outputs));
  FOR_EACH (item, json_member(object, "state")->items)
    TRY(status_context(read_state(arena, item, contents, function), "state[%d]", item_index));
  return OK;
}

bool read_vouched(const Json *input, Vouched *range) {
  const Json *pair = json_member(input, "seen");
  *range = NOTHING_VOUCHED;
  if (pair->items.count != 2) return false;
  *range = (Vouched){(float)number_or(pair->items.at[0], INFINITY), (float)pair->items.at[1]->number};
  return true;
}
