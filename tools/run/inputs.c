#include "inputs.h"

#include <inttypes.h>
#include <string.h>

#include "arrays.h"
#include "base/files.h"
#include "base/text.h"

static const char *port_names(Arena *arena, Ports ports) {
  Text names = {arena};
  FOR_EACH (port, ports) text_printf(&names, "%s%s", port_index ? ", " : "", port.name);
  return text_string(&names);
}

/* The position of the input that "NAME=FILE" names, or -1. */
static int named_input(Ports inputs, const char *word) {
  FOR_EACH (port, inputs) {
    size_t length = strlen(port.name);
    if (!strncmp(word, port.name, length) && word[length] == '=') return port_index;
  }
  return -1;
}

static Status assign_paths(Arena *arena, Strings words, const Function *function, const char **paths) {
  Ports ports = function->inputs;
  const char *names = port_names(arena, ports);
  if (words.count != ports.count) {
    return status_error(STATUS_INVALID, "%s takes %d inputs (%s), and got %d", function->name, ports.count, names,
                        words.count);
  }
  FOR_EACH (word, words) {
    int named = named_input(ports, word);
    if (named >= 0 && paths[named])
      return status_error(STATUS_INVALID, "input %s is given twice", ports.at[named].name);
    if (named >= 0) paths[named] = strchr(word, '=') + 1;
  }
  int next = 0;
  FOR_EACH (word, words) {
    if (named_input(ports, word) >= 0) continue;
    if (strchr(word, '=') && !path_exists(word))
      return status_error(STATUS_INVALID, "%s names no input and no file; the inputs are %s", word, names);
    while (paths[next]) next++;
    paths[next] = word;
  }
  return OK;
}

/* The NPU turns what it cannot hold into finite, wrong numbers. */
static Status check_input(const Port *port, const void *data) {
  bool is_float = port->tensor.type == QNN_FLOAT32;
  double low = is_float ? -LARGEST_HALF * port->factor : port->low;
  double high = is_float ? LARGEST_HALF * port->factor : port->high;
  for (int64_t i = 0, count = ints_product(port->shape); i < count; i++) {
    double number = array_element(&port->tensor, data, i);
    if (number >= low && number <= high) continue;
    return status_error(STATUS_INVALID, "element %" PRId64 " is %.9g, outside the range of %.0f to %.0f that %s", i,
                        number, low, high,
                        is_float ? "the NPU can hold" : "the export assumed; see ranges= of jax_qnn.export");
  }
  return OK;
}

Status inputs_read(Arena *arena, const Command *command, const Function *function, void ***inputs) {
  const char **paths = NEW_ARRAY(arena, const char *, function->inputs.count);
  TRY(assign_paths(arena, command->inputs, function, paths));
  void **data = *inputs = NEW_ARRAY(arena, void *, function->inputs.count);
  FOR_EACH (port, function->inputs) {
    void *held = NULL;
    Status status = array_read(arena, paths[port_index], &port, &held);
    if (!status && !command->skips_checks) status = check_input(&port, held);
    TRY(status_context(status, "input %s", port.name));
    data[port_index] = array_to_stored(arena, &port, held);
  }
  return OK;
}
