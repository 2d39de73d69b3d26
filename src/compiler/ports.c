#include "compiler/ports.h"

#include <ctype.h>
#include <string.h>

const char *port_name(Arena *arena, const char *name) {
  char *plain = NEW_ARRAY(arena, char, strlen(name) + 1);
  size_t length = 0;
  for (const unsigned char *c = (const unsigned char *)name; *c; c++) {
    if (*c < 0x80 && isalnum(*c)) {
      plain[length++] = (char)*c;
    } else if (length && plain[length - 1] != '_') {
      plain[length++] = '_';
    }
  }
  if (length && plain[length - 1] == '_') plain[--length] = '\0';
  return length ? plain : "input";
}

const char *unique_name(Arena *arena, const char *wanted, const char *const *taken, int count) {
  for (int i = 0; i < count; i++) {
    if (!strcmp(taken[i], wanted)) return unique_name(arena, arena_printf(arena, "%s_%d", wanted, count), taken, count);
  }
  return wanted;
}

static bool replaces_elements(const Node *node) {
  return node->op == OP_DYNAMIC_UPDATE_SLICE || node->op == OP_SCATTER || node->op == OP_SELECT ||
         node->op == OP_CONCATENATE || node->op == OP_SLICE || op_is_view(node->op);
}

Ints find_updated_params(Arena *arena, const Region *region, Ints declared) {
  /* By value id: the largest float parameter whose elements the value holds unchanged. */
  const Value **sources = NEW_ARRAY(arena, const Value *, region->value_count);
  FOR_EACH (param, region->params) sources[param->id] = dtype_is_float(dtype_of(param)) ? param : NULL;
  FOR_EACH (node, region->nodes) {
    if (!replaces_elements(node)) continue;
    const Value **source = &sources[result(node, 0)->id];
    FOR_EACH (value, node->operands) {
      const Value *param = sources[value->id];
      if (param && (!*source || elements_of(param) > elements_of(*source))) *source = param;
    }
  }
  int64_t *params = NEW_ARRAY(arena, int64_t, region->results.count);
  FOR_EACH (value, region->results) {
    const Value *source = sources[value->id];
    params[value_index] = value_index < declared.count ? declared.at[value_index] : -1;
    if (params[value_index] < 0 && source && type_equal(source->type, value->type)) params[value_index] = source->index;
  }
  return (Ints){region->results.count, params};
}

const char **name_ports(Arena *arena, const Candidate *candidate) {
  const Standalone *standalone = candidate->standalone;
  LIST(const char *) names = {0};
  FOR_EACH (index, candidate->lowered.input_params) PUSH(arena, names, standalone->input_names[index]);
  for (int i = 0; i < candidate->region->results.count; i++) /* verification may ask for more than the function's */
    PUSH(arena, names, i < standalone->result_names.count ? standalone->result_names.at[i] : "output");
  for (int i = 0; i < candidate->lowered.checks.count; i++) PUSH(arena, names, arena_printf(arena, "check_%d", i));
  for (int i = 0; i < names.count; i++) names.at[i] = unique_name(arena, names.at[i], names.at, i);
  return names.at;
}

static Status check_port(const Value *value, PortRules rules, const char *what) {
  DType dtype = dtype_of(value);
  bool is_held = dtype == DT_BOOL || dtype_is_integer(dtype) || dtype == DT_F32 || dtype == DT_F16 || dtype == DT_BF16;
  if (!is_held || dtype_bits(dtype) == 2 || dtype_bits(dtype) == 4)
    return status_error(STATUS_INVALID, "%s is %s, which the NPU does not have", what, dtype_name(dtype));
  if (rules.are_exact && (dtype == DT_BF16 || dtype == DT_U64)) {
    return status_error(STATUS_INVALID,
                        "%s is %s, which no port of the NPU can be. Convert it in the function, or export with "
                        "ports=\"quick\" or format=\"bundle\"",
                        what, dtype_name(dtype));
  }
  return elements_of(value) ? OK : status_error(STATUS_INVALID, "%s is empty, and the NPU takes no empty arrays", what);
}

Status check_ports(Arena *arena, const Candidate *graph, Blob *const *arguments) {
  PortRules rules = graph->standalone->ports;
  FOR_EACH (value, graph->region->results) TRY(check_port(value, rules, arena_printf(arena, "result %d", value_index)));
  FOR_EACH (index, graph->lowered.input_params) {
    const Value *param = graph->region->params.at[index];
    const char *name = graph->standalone->param_names[index];
    TRY(check_port(param, rules, name));
    if (graph->standalone->has_placeholders) continue;
    Bounds range = graph->standalone->ranges[index];
    Bounds seen = bounds_of_array(param->type, arguments[index]);
    if (!range.is_whole || (seen.low >= range.low && seen.high <= range.high)) continue;
    return status_error(STATUS_INVALID, "%s holds %.0f, which is outside its range of %.0f to %.0f", name,
                        seen.low < range.low ? seen.low : seen.high, range.low, range.high);
  }
  if (graph->lowered.input_params.count) return OK;
  return status_error(STATUS_INVALID,
                      "the function reads no input: all of its arguments are frozen or unused. Name the weights with "
                      "frozen_argnums");
}
