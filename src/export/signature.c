#include "export/signature.h"

#include <string.h>

#include "base/json.h"
#include "compiler/ports.h"
#include "compiler/weights.h"
#include "export/state.h"

typedef struct {
  Arena *arena;
  const ExportFunction *function;
  Signature *signature;
  Module *module;
  Argument *arguments; /* the module's */
  bool *is_state, *is_placeholder;
  int *updated; /* by result: the state that it updates, or -1 */
} Signer;

/* The parameter that is the caller's argument at `position`, or -1. */
static int param_at(const Module *module, double position) {
  for (int i = 0, seen = 0; i < module->main->params.count; i++) {
    if (!module->arguments[i].is_const && seen++ == position) return i;
  }
  return -1;
}

static Status read_roles(Signer *s) {
  const Region *main = s->module->main;
  for (int i = 0; i < main->results.count; i++) s->updated[i] = -1;
  FOR_EACH (pair, json_member(s->function->order, "state")->items) {
    int param = param_at(s->module, pair->items.at[0]->number);
    int position = (int)pair->items.at[1]->number;
    if (param < 0 || position >= main->results.count ||
        !type_equal(main->params.at[param]->type, main->results.at[position]->type))
      return status_error(STATUS_INVALID, "a state and the result that updates it differ in type");
    s->is_state[param] = true;
    s->updated[position] = param;
    s->arguments[param].is_donated = true; /* and so is never guessed to be a weight */
  }
  FOR_EACH (position, json_member(s->function->order, "placeholders")->items) {
    int param = param_at(s->module, position->number);
    if (param >= 0) s->is_placeholder[param] = s->signature->has_placeholders = true;
  }
  return OK;
}

static Status choose_weights(Signer *s) {
  const Module *module = s->module;
  int count = module->main->params.count;
  bool *is_weight = NEW_ARRAY(s->arena, bool, count);
  const char *chosen = s->function->options->frozen;
  if (!chosen) {
    Arena *scratch = arena_child(s->arena);
    guess_weights(scratch, module, s->function->arguments, is_weight);
    add_neighbours_of_weights(scratch, module, is_weight);
    arena_clear(scratch);
  }
  Text marks = {s->arena};
  for (int i = 0; i < count; i++) {
    is_weight[i] |= module->arguments[i].is_const;
    if (module->arguments[i].is_const) continue;
    bool is_chosen = chosen && *chosen == '1';
    if (chosen && *chosen) chosen++;
    if (is_chosen && (s->is_state[i] || s->is_placeholder[i])) {
      return status_error(STATUS_INVALID, "%s is in frozen_argnums, %s", argument_name(s->arena, module, i),
                          s->is_state[i] ? "and so cannot be state" : "and so needs values, not a ShapeDtypeStruct");
    }
    is_weight[i] = (is_weight[i] || is_chosen) && !s->is_placeholder[i] && !module->arguments[i].is_donated;
    text_printf(&marks, "%d", is_weight[i]);
  }
  Options *options = arena_copy(s->arena, s->function->options, 1, sizeof *options);
  options->frozen = arena_printf(s->arena, "%s", text_string(&marks));
  options->is_for_export = true;
  if (s->signature->has_placeholders) options->verify = VERIFY_OFF;
  s->signature->options = options;
  s->signature->is_weight = is_weight;
  return OK;
}

static const char *joined(Arena *arena, Strings names) {
  Text text = {arena};
  FOR_EACH (name, names) text_printf(&text, "%s%s", name_index ? ", " : "", name);
  return text_string(&text);
}

static int position_of(Strings names, const char *wanted) {
  FOR_EACH (name, names) {
    if (!strcmp(name, wanted)) return name_index;
  }
  return -1;
}

/* Applies the order's `key`, which is "input_names" or "output_names". */
static Status rename_ports(Signer *s, const char *key, Strings names) {
  const Json *given = json_member(s->function->order, key);
  Strings old = {names.count, arena_copy(s->arena, names.at, (size_t)names.count, sizeof *names.at)};
  if (given->kind == JSON_ARRAY && given->items.count != names.count) {
    return status_error(STATUS_INVALID, "%s has %d names, for these %d: %s", key, given->items.count, names.count,
                        joined(s->arena, old));
  }
  FOR_EACH (item, given->items) {
    int position = item->key ? position_of(old, item->key) : item_index;
    if (position < 0 || position >= names.count)
      return status_error(STATUS_INVALID, "%s renames %s, which is none of: %s", key, item->key, joined(s->arena, old));
    names.at[position] = item->string;
  }
  return OK;
}

/* A default name gets a suffix where it is taken. One that the user gave must stay as it is. */
static Status check_given_names(Signer *s, const char *key, Strings inputs) {
  FOR_EACH (item, json_member(s->function->order, key)->items) {
    int uses = 0;
    FOR_EACH (name, inputs) uses += !strcmp(name, item->string);
    FOR_EACH (name, s->signature->result_names) uses += !strcmp(name, item->string);
    if (uses > 1)
      return status_error(STATUS_INVALID, "%s gives the name %s, which another port has", key, item->string);
  }
  return OK;
}

static Status name_all(Signer *s) {
  Arena *arena = s->arena;
  Signature *signature = s->signature;
  const Region *main = s->module->main;
  const int *uses = region_count_uses(arena, main);
  bool *is_input = NEW_ARRAY(arena, bool, main->params.count);
  const char **names = NEW_ARRAY(arena, const char *, main->params.count);
  Strings inputs = {0};
  FOR_EACH (param, main->params) {
    int i = param->index;
    names[i] = port_name(arena, argument_name(arena, s->module, i));
    is_input[i] = s->is_state[i] || (uses[param->id] && !signature->is_weight[i]);
    if (is_input[i]) PUSH(arena, inputs, unique_name(arena, names[i], inputs.at, inputs.count));
  }
  const Json *outputs = json_member(s->function->order, "outputs");
  int named = 0;
  FOR_EACH (value, main->results) {
    bool has_name = dtype_of(value) != DT_TOKEN && named < outputs->items.count;
    PUSH(arena, signature->result_names, has_name ? port_name(arena, outputs->items.at[named++]->string) : "output");
  }
  TRY(rename_ports(s, "input_names", inputs));
  TRY(rename_ports(s, "output_names", signature->result_names));
  for (int i = 0, next = 0; i < main->params.count && next < inputs.count; i++) {
    if (is_input[i]) names[i] = inputs.at[next++];
  }
  signature->is_input = is_input;
  signature->input_names = names;
  TRY(check_given_names(s, "input_names", inputs));
  return check_given_names(s, "output_names", inputs);
}

Status signature_make(Arena *arena, const ExportFunction *function, Signature *signature) {
  const Module *own = function->module;
  int count = own->main->params.count;
  Signer s = {.arena = arena,
              .function = function,
              .signature = signature,
              .module = NEW(arena, Module),
              .arguments = arena_copy(arena, own->arguments, (size_t)count, sizeof(Argument)),
              .is_state = NEW_ARRAY(arena, bool, count),
              .is_placeholder = NEW_ARRAY(arena, bool, count),
              .updated = NEW_ARRAY(arena, int, own->main->results.count)};
  *s.module = (Module){.name = own->name, .main = own->main, .arguments = s.arguments};
  *signature = (Signature){json_member(function->order, "name")->string, s.module};
  TRY(read_roles(&s));
  TRY(choose_weights(&s));
  TRY(name_all(&s));
  if (json_member(function->order, "state")->items.count)
    s.module->main = return_only_changes(arena, own->main, s.updated, signature);
  s.module->result_memory_kinds = NEW_ARRAY(arena, const char *, s.module->main->results.count);
  return OK;
}

Ints signature_state_params(Arena *arena, const Signature *signature) {
  LIST(int64_t) params = {0};
  FOR_EACH (rule, signature->states) PUSH(arena, params, rule.param);
  return VIEW(params);
}

Ints signature_updated_params(Arena *arena, const Signature *signature) {
  int count = signature->result_names.count;
  int64_t *params = NEW_ARRAY(arena, int64_t, count);
  for (int i = 0; i < count; i++) params[i] = -1;
  FOR_EACH (rule, signature->states) {
    FOR_EACH (update, rule.updates) params[update.result] = rule.param;
  }
  return (Ints){count, params};
}

static void describe_state(Text *json, const Signature *signature, StateRule rule, const char *const *names) {
  const Value *state = signature->module->main->params.at[rule.param];
  json_open(json, NULL, '{');
  json_string(json, "name", signature->input_names[rule.param]);
  json_string(json, "dtype", dtype_name(dtype_of(state)));
  json_ints(json, "shape", shape_of(state));
  json_open(json, "updates", '[');
  FOR_EACH (update, rule.updates) {
    json_open(json, NULL, '{');
    json_string(json, "output", names[update.result]);
    json_open(json, "starts", '[');
    for (const RowStart *start = update.starts; start < update.starts + rank_of(state); start++) {
      if (start->result < 0) {
        json_int(json, NULL, start->offset);
      } else {
        json_string(json, NULL, names[start->result]);
      }
    }
    json_close(json, ']');
    json_close(json, '}');
  }
  json_close(json, ']');
  json_close(json, '}');
}

void signature_describe(Text *json, const Signature *signature, const char *const *names) {
  const Module *module = signature->module;
  if (signature->states.count) {
    json_open(json, "state", '[');
    FOR_EACH (rule, signature->states) describe_state(json, signature, rule, names);
    json_close(json, ']');
  }
  json_open(json, "frozen", '[');
  for (int i = 0; i < module->main->params.count; i++) {
    if (signature->is_weight[i] && !module->arguments[i].is_const)
      json_string(json, NULL, argument_name(json->arena, module, i));
  }
  json_close(json, ']');
}
