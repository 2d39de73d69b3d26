#include "inputs.h"

#include <string.h>

#include "base/files.h"
#include "base/text.h"

typedef LIST(const Port *) PortList;

/* The function's inputs, then the model's state. */
static PortList ports_of(Arena *arena, const JaxQnnModel *model, const JaxQnnFunction *function) {
  PortList ports = {0};
  for (int i = 0; i < jax_qnn_function_input_count(function); i++)
    PUSH(arena, ports, port_behind(jax_qnn_function_input(function, i)));
  for (int i = 0; i < jax_qnn_model_state_count(model); i++)
    PUSH(arena, ports, port_behind(jax_qnn_model_state(model, i)));
  return ports;
}

/* The position of the port that "NAME=FILE" names, or -1. */
static int named_port(PortList ports, const char *word) {
  FOR_EACH (port, ports) {
    size_t length = strlen(port->name);
    if (!strncmp(word, port->name, length) && word[length] == '=') return port_index;
  }
  return -1;
}

static Status assign_paths(Arena *arena, Strings words, const JaxQnnFunction *function, PortList ports,
                           const char **paths) {
  int wanted = jax_qnn_function_input_count(function);
  Text names = {arena};
  for (int i = 0; i < MIN(wanted, ports.count); i++) text_printf(&names, "%s%s", i ? ", " : "", ports.at[i]->name);
  int given = 0;
  FOR_EACH (word, words) {
    int named = named_port(ports, word);
    if (named >= 0 && paths[named])
      return status_error(STATUS_INVALID, "input %s is given twice", ports.at[named]->name);
    if (named >= 0) paths[named] = strchr(word, '=') + 1;
    if (named < wanted) given++;
  }
  if (given != wanted) {
    return status_error(STATUS_INVALID, "%s takes %d inputs (%s), and got %d", jax_qnn_function_name(function), wanted,
                        text_string(&names), given);
  }
  int next = 0;
  FOR_EACH (word, words) {
    if (named_port(ports, word) >= 0) continue;
    if (strchr(word, '=') && !path_exists(word))
      return status_error(STATUS_INVALID, "%s names no input and no file; the inputs are %s", word,
                          text_string(&names));
    while (paths[next]) next++;
    paths[next] = word;
  }
  return OK;
}

static Status read_port(Arena *arena, const char *path, const Port *port, void **data) {
  ArrayFile file;
  TRY(array_open(arena, path, &file));
  TRY(array_check(&file, port));
  *data = blob_in_arena(arena, type_bytes(port->type))->data;
  return array_read(arena, &file, port, *data);
}

static Status read_for(Arena *arena, Strings words, const JaxQnnModel *model, const JaxQnnFunction *function,
                       Inputs *inputs) {
  PortList ports = ports_of(arena, model, function);
  const char **paths = NEW_ARRAY(arena, const char *, ports.count);
  TRY(assign_paths(arena, words, function, ports, paths));
  void **data = NEW_ARRAY(arena, void *, ports.count);
  *inputs = (Inputs){function, data, data + jax_qnn_function_input_count(function)};
  FOR_EACH (port, ports) {
    if (paths[port_index])
      TRY(status_context(read_port(arena, paths[port_index], port, &data[port_index]), "input %s", port->name));
  }
  return OK;
}

Status inputs_read(Arena *arena, const Command *command, const JaxQnnModel *model, Inputs *inputs) {
  const char *wanted = command->function ? command->function : jax_qnn_function_name(jax_qnn_model_function(model, 0));
  LIST(const JaxQnnFunction *) shapes = {0};
  Text names = {arena};
  const char *previous = "";
  for (int i = 0; i < jax_qnn_model_function_count(model); i++) {
    const char *name = jax_qnn_function_name(jax_qnn_model_function(model, i));
    if (!strcmp(name, wanted)) PUSH(arena, shapes, jax_qnn_model_function(model, i));
    if (strcmp(name, previous) != 0) text_printf(&names, "%s%s", i ? ", " : "", name);
    previous = name;
  }
  if (!shapes.count || (!command->function && shapes.count < jax_qnn_model_function_count(model)))
    return status_error(STATUS_INVALID, "choose a function with --function; the binary has %s", text_string(&names));
  for (int i = 0; i < shapes.count - 1; i++) {
    Status misfit = read_for(arena, command->inputs, model, shapes.at[i], inputs);
    if (!misfit) return OK;
    status_destroy(misfit);
  }
  Status status = read_for(arena, command->inputs, model, shapes.at[shapes.count - 1], inputs);
  return shapes.count > 1 ? status_context(status, "none of the %d shapes of %s fits; see --info", shapes.count, wanted)
                          : status;
}
