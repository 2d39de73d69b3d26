/* Writes a bundle: the interface of each function, and its plan for each chip. bundle/read.c reads it. */
#include <string.h>

#include "base/json.h"
#include "base/mapping.h"
#include "compiler/ports.h"
#include "compiler/weights.h"
#include "export/bundle_plan.h"
#include "export/manifest.h"

static Status refuse_callbacks(const Region *region) {
  FOR_EACH (node, region->nodes) {
    FOR_EACH (inner, node->regions) TRY(refuse_callbacks(inner));
    if (node->op != OP_CUSTOM_CALL || strcmp(node_string(node, ATTR_TARGET), "jax_qnn_python_callback") != 0) continue;
    return status_at(node, status_error(STATUS_INVALID,
                                        "this calls back into Python, which an app does not have. Remove the callback "
                                        "or jax.debug.print, or split the function there."));
  }
  return OK;
}

/* A bundle needs no ranges, but holds its inputs to any that are given. */
static void describe_range(Text *json, GivenRanges ranges, const char *argument, const char *name) {
  FOR_EACH (range, ranges) {
    if (strcmp(range.input, argument) != 0 && strcmp(range.input, name) != 0) continue;
    json_ints(json, "range", INTS(range.low, range.high));
    ranges.at[range_index].is_used = true;
    return;
  }
}

static void describe_interface(Text *json, const ExportRequest *request, const Signature *signature) {
  Arena *arena = json->arena;
  const Region *main = signature->module->main;
  Strings names = {0};
  json_string(json, "name", signature->name);
  json_open(json, "inputs", '[');
  FOR_EACH (param, main->params) {
    if (!signature->is_input[param_index]) continue;
    const char *name = signature->input_names[param_index];
    const char *argument = argument_name(arena, signature->module, param_index);
    PUSH(arena, names, name);
    json_open(json, NULL, '{');
    json_string(json, "name", name);
    describe_type(json, param);
    json_string(json, "argument", argument);
    if (dtype_is_integer(dtype_of(param))) describe_range(json, request->ranges, argument, name);
    json_close(json, '}');
  }
  json_close(json, ']');
  int input_count = names.count;
  json_open(json, "outputs", '[');
  FOR_EACH (value, main->results) {
    const char *name = unique_name(arena, signature->result_names.at[value_index], names.at, names.count);
    PUSH(arena, names, name);
    json_open(json, NULL, '{');
    json_string(json, "name", name);
    describe_type(json, value);
    json_close(json, '}');
  }
  json_close(json, ']');
  signature_describe(json, signature, names.count ? names.at + input_count : NULL);
}

/* `each_chip` is the function as it was captured for each. */
static Status store_function(Text *json, const ExportRequest *request, const ExportFunction *each_chip,
                             ProgramWriter *programs) {
  TRY(refuse_callbacks(each_chip->module->main));
  json_open(json, NULL, '{');
  for (int chip = 0; chip < request->chip_count; chip++) {
    Signature signature;
    TRY(signature_make(json->arena, &each_chip[chip], &signature));
    if (chip == 0) {
      describe_interface(json, request, &signature);
      json_open(json, "plans", '[');
    }
    json_open(json, NULL, '{');
    json_int(json, "chip", chip);
    TRY(export_plan(json->arena, &(PlanExport){request, &signature, each_chip[chip].arguments, programs, json}));
    json_close(json, '}');
  }
  json_close(json, ']');
  json_close(json, '}');
  return OK;
}

static Status describe_chips(Text *json, const ExportRequest *request) {
  QnnLibraryInfo library = {.version = ""};
  if (request->functions.at[0].options->placement != PLACEMENT_HOST) TRY(qnn_library_probe(BACKEND_HTP, &library));
  json_string(json, "qairt_version", library.version);
  json_open(json, "chips", '[');
  for (int i = 0; i < request->chip_count; i++) {
    const Options *options = request->functions.at[i].options;
    if (options->backend != BACKEND_HTP)
      return status_error(STATUS_INVALID, "a bundle is for the NPU, and takes no other backend");
    describe_chip(json, NULL, (QnnTarget){BACKEND_HTP, options->chip, options->vtcm_mb});
  }
  json_close(json, ']');
  return OK;
}

/* What the app's reader would refuse must not be written. */
static Status read_back(Arena *arena, const char *path) {
  Arena *scratch = arena_child(arena);
  Blob *file = NULL;
  TRY(file_map(path, &file));
  TRY(bundle_read(scratch, "the new bundle", blob_give_to_arena(scratch, file), /*checks_digests=*/true,
                  &(Contents){0}));
  arena_clear(scratch);
  return OK;
}

Status export_bundle(const ExportRequest *request, Text *json) {
  Arena *arena = json->arena;
  ContainerWriter *container = NULL;
  TRY(container_begin(arena, request->bundle_path, &container));
  ProgramWriter programs = programs_begin(container);
  json_open(json, NULL, '{');
  json_int(json, "version", BUNDLE_VERSION);
  json_string(json, "format", "bundle");
  json_string(json, "jax_qnn_version", request->package_version);
  TRY(describe_chips(json, request));
  json_open(json, "functions", '[');
  for (int i = 0; i < request->functions.count; i += request->chip_count) {
    const ExportFunction *function = &request->functions.at[i];
    TRY(status_context(store_function(json, request, function, &programs), "cannot export %s",
                       json_member(function->order, "name")->string));
  }
  json_close(json, ']');
  json_close(json, '}');
  TRY(check_ranges_are_used(request->ranges));
  Text index = {arena};
  text_printf(&index, "{\"requires\": [], \"manifest\": %s", text_string(json));
  programs_finish(&programs, &index);
  TRY(container_finish(container, &index));
  return read_back(arena, request->bundle_path);
}
