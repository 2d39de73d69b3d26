/* Opens a file as a model, and lists what it holds. */
#include <stdlib.h>
#include <string.h>

#include "base/mapping.h"
#include "base/text.h"
#include "bundle/container.h"
#include "library/objects.h"

enum { LEAST_ALIGNMENT = 16 };

typedef struct {
  JaxQnnModel *model;
  const char *path; /* or else: */
  const void *bytes;
  size_t size;
  const JaxQnnOption *options;
  const char *manifest;
  int skips_checksums;
} Opening;

static Status read_options(Opening *o) {
  for (const JaxQnnOption *option = o->options; option && option->name; option++) {
    if (!option->value) return status_error(STATUS_INVALID, "the value of option %s is NULL", option->name);
    if (!strcmp(option->name, "manifest")) {
      o->manifest = option->value;
    } else if (!strcmp(option->name, "checksums")) {
      TRY(read_choice(*option, CHOICES("on", "off"), &o->skips_checksums));
    } else {
      return status_error(STATUS_INVALID, "unknown option '%s'; the valid ones are checksums, manifest", option->name);
    }
  }
  return OK;
}

static const char *describe(Arena *arena, const Contents *contents) {
  Text text = {arena};
  FOR_EACH (each, contents->chips)
    text_printf(&text, "%s %s (Hexagon v%d)", each_index ? "," : "For", each.chip.name, each.chip.arch);
  const char *version = contents->chips.at[0].qairt_version;
  return *version ? arena_printf(arena, "%s, by QAIRT %s", text_string(&text), version) : "For the host";
}

static Status read_file(Opening *o) {
  JaxQnnModel *model = o->model;
  Arena *arena = &model->arena;
  Blob *file = NEW(arena, Blob);
  if (o->path) {
    TRY(file_map(o->path, &file));
    blob_give_to_arena(arena, file);
  } else {
    blob_init_view(file, o->bytes, o->size);
  }
  if (!file->size) return status_error(STATUS_DATA_LOSS, "%s is empty", model->name);
  const char *manifest = o->manifest || !o->path ? o->manifest : arena_printf(arena, "%s.json", o->path);
  if (is_bundle(file) || !manifest) return bundle_read(arena, model->name, file, !o->skips_checksums, &model->contents);
  return manifest_read(arena, model->name, file, manifest, !o->skips_checksums, &model->contents);
}

static Status fill_model(void *context) {
  Opening *o = context;
  JaxQnnModel *model = o->model;
  Arena *arena = &model->arena;
  const Contents *contents = &model->contents;
  TRY(read_options(o));
  model->name = arena_printf(arena, "%s", o->path ? o->path : "the model");
  TRY(read_file(o));
  model->description = describe(arena, contents);
  model->states = show_ports(arena, contents->states);
  model->sessions = NEW_ARRAY(arena, QnnSession *, contents->contexts.count);
  FOR_EACH (function, contents->functions) {
    PUSH(arena, model->functions,
         (JaxQnnFunction){model, &contents->functions.at[function_index], show_ports(arena, function.inputs),
                          show_ports(arena, function.outputs)});
  }
  return OK;
}

static Status open_model(const JaxQnnRuntime *runtime, Opening *opening, JaxQnnModel **model) {
  opening->model = malloc(sizeof *opening->model);
  if (!opening->model) return status_out_of_memory();
  *opening->model = (JaxQnnModel){.references = 1, .options = runtime->options, .lock = PTHREAD_MUTEX_INITIALIZER};
  Status status = arena_guard(fill_model, opening);
  if (status) jax_qnn_model_destroy(opening->model);
  *model = status ? NULL : opening->model;
  return status;
}

JaxQnnStatus jax_qnn_model_open(JaxQnnRuntime *runtime, const char *path, const JaxQnnOption *options,
                                JaxQnnModel **model) {
  REQUIRE_POINTER(model);
  *model = NULL;
  REQUIRE_POINTER(runtime);
  REQUIRE_POINTER(path);
  return to_public(open_model(runtime, &(Opening){.path = path, .options = options}, model));
}

JaxQnnStatus jax_qnn_model_open_memory(JaxQnnRuntime *runtime, const void *bytes, size_t size,
                                       const JaxQnnOption *options, JaxQnnModel **model) {
  REQUIRE_POINTER(model);
  *model = NULL;
  REQUIRE_POINTER(runtime);
  REQUIRE_POINTER(bytes);
  if ((uintptr_t)bytes % LEAST_ALIGNMENT)
    return to_public(status_error(STATUS_INVALID, "the model's bytes must start at a multiple of %d", LEAST_ALIGNMENT));
  return to_public(open_model(runtime, &(Opening){.bytes = bytes, .size = size, .options = options}, model));
}

JaxQnnModel *model_retain(JaxQnnModel *model) {
  model->references++;
  return model;
}

void jax_qnn_model_destroy(JaxQnnModel *model) {
  if (!model || --model->references) return;
  FOR_EACH (function, model->functions) loaded_plan_destroy(function.loaded);
  for (int i = 0; model->sessions && i < model->contents.contexts.count; i++) qnn_session_destroy(model->sessions[i]);
  arena_clear(&model->arena);
  pthread_mutex_destroy(&model->lock);
  free(model);
}

/* ---- Listing */

const char *jax_qnn_model_description(const JaxQnnModel *model) {
  return model ? model->description : NULL;
}

int jax_qnn_model_function_count(const JaxQnnModel *model) {
  return model ? model->functions.count : 0;
}

const JaxQnnFunction *jax_qnn_model_function(const JaxQnnModel *model, int index) {
  return index >= 0 && index < jax_qnn_model_function_count(model) ? &model->functions.at[index] : NULL;
}

int jax_qnn_model_state_count(const JaxQnnModel *model) {
  return model ? model->states.count : 0;
}

const JaxQnnPort *jax_qnn_model_state(const JaxQnnModel *model, int index) {
  return model ? shown_port(model->states, index) : NULL;
}

const char *jax_qnn_function_name(const JaxQnnFunction *function) {
  return function ? function->stored->name : NULL;
}

int jax_qnn_function_input_count(const JaxQnnFunction *function) {
  return function ? function->inputs.count : 0;
}

const JaxQnnPort *jax_qnn_function_input(const JaxQnnFunction *function, int index) {
  return function ? shown_port(function->inputs, index) : NULL;
}

int jax_qnn_function_output_count(const JaxQnnFunction *function) {
  return function ? function->outputs.count : 0;
}

const JaxQnnPort *jax_qnn_function_output(const JaxQnnFunction *function, int index) {
  return function ? shown_port(function->outputs, index) : NULL;
}

/* ---- Finding a function */

typedef struct {
  Arena arena;
  const JaxQnnModel *model;
  const char *name;
  const JaxQnnType *inputs;
  int count, matches;
} Search;

static bool is_match(const Search *search, const JaxQnnFunction *function) {
  if (search->name && strcmp(search->name, function->stored->name) != 0) return false;
  if (!search->inputs) return true;
  for (int i = 0; i < MIN(search->count, function->inputs.count); i++) {
    if (!has_type(function->inputs.at[i].port, &search->inputs[i])) return false;
  }
  return search->count == function->inputs.count;
}

static Status explain_search(void *context) {
  Search *search = context;
  Text list = {&search->arena};
  for (int i = 0; i < search->model->functions.count; i++) {
    const JaxQnnFunction *function = &search->model->functions.at[i];
    text_printf(&list, "\n  %s(", function->stored->name);
    FOR_EACH (input, function->inputs) {
      text_printf(&list, "%s%s: %s", input_index ? ", " : "", input.shown.name,
                  type_text(input.shown.type.dtype, input.port->type.shape).text);
    }
    text_printf(&list, ")");
  }
  return status_error(search->matches ? STATUS_INVALID : STATUS_NOT_FOUND, "%s has %s%s%s%s. It has:%s",
                      search->model->name, search->matches ? "several functions" : "no function",
                      search->name ? " called " : "", search->name ? search->name : "",
                      search->inputs ? " for inputs of those shapes and types" : "", text_string(&list));
}

JaxQnnStatus jax_qnn_model_find_function(const JaxQnnModel *model, const char *name, const JaxQnnType *inputs,
                                         int count, const JaxQnnFunction **function) {
  REQUIRE_POINTER(function);
  *function = NULL;
  REQUIRE_POINTER(model);
  Search search = {.model = model, .name = name, .inputs = inputs, .count = count};
  for (int i = 0; i < model->functions.count; i++) {
    if (!is_match(&search, &model->functions.at[i])) continue;
    *function = &model->functions.at[i];
    search.matches++;
  }
  if (search.matches == 1) return NULL;
  *function = NULL;
  Status status = arena_guard(explain_search, &search);
  arena_clear(&search.arena);
  return to_public(status);
}
