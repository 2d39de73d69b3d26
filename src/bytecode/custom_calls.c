/* Imports custom calls with their configuration, and resolves those that only annotate. */
#include <string.h>

#include "bytecode/importer.h"
#include "bytecode/limits.h"
#include "bytecode/tensors.h"

enum { BACKEND_CONFIG = 1, TARGET_NAME, CALLED_COMPUTATIONS, HAS_SIDE_EFFECT };

static Values import_erf(Import *import) {
  return build_with_regions(import, OP_ERF, NO_REGIONS);
}

static Values import_top_k(Import *import) {
  return build_with_regions(import, OP_TOP_K, NO_REGIONS);
}

/* Some annotations have no result. */
static Values import_annotation(Import *import) {
  return import->source->results.count ? import->operands : NO_VALUES;
}

static const OpRule RESOLVED_TARGETS[] = {
    {"AllocateBuffer", import_zeros},
    {"CreateBuffer", import_zeros},
    {"LayoutConstraint", import_annotation},
    {"MoveToDevice", import_annotation},
    {"MoveToHost", import_annotation},
    {"Pin", import_annotation},
    {"SPMDFullToShardShape", import_annotation},
    {"SPMDShardToFullShape", import_annotation},
    {"Sharding", import_annotation},
    {"Unpin", import_annotation},
    {"all-gather-done", import_identity},
    {"all-gather-start", import_collective},
    {"all-reduce-done", import_identity},
    {"all-reduce-start", import_collective},
    {"all-to-all-done", import_identity},
    {"all-to-all-start", import_collective},
    {"annotate_device_placement", import_annotation},
    {"dce_sink", import_nothing},
    {"mhlo.erf", import_erf},
    {"mhlo.topk", import_top_k},
    {"reduce-scatter-done", import_identity},
    {"reduce-scatter-start", import_collective},
    {"xla.sdy.FuncResultSharding", import_annotation},
    {"xla.sdy.GlobalToLocalShape", import_annotation},
    {"xla.sdy.LocalToGlobalShape", import_annotation},
    {"xla.sdy.PropagationBarrier", import_annotation},
    {"xla.sdy.ShardingGroup", import_annotation},
};

static bool convert(Importer *importer, int index, int depth, Datum *datum);

/* An array's entries are named by their positions. What the IR cannot hold is left out. */
static Dict convert_entries(Importer *importer, const SourceAttr *attr, int depth) {
  File *file = importer->file;
  int step = attr->kind == SOURCE_DICTIONARY ? 2 : 1;
  LIST(DictEntry) entries = {0};
  if (depth > MAX_NESTING) report_damage(&file->failure, "an attribute contains itself, or is nested too deeply");
  for (int i = 0; i < attr->children.count && importer_spend(importer, WORK_OF_AN_OP); i += step) {
    const int *child = &attr->children.at[i];
    DictEntry entry = {step == 2 ? attribute_string(file, *child).chars : arena_printf(file->output, "%d", i)};
    if (convert(importer, child[step - 1], depth + 1, &entry.datum)) PUSH(file->output, entries, entry);
  }
  return (Dict){entries.count, entries.at};
}

static Datum convert_array(Importer *importer, const SourceAttr *attr, int depth) {
  Dict dict = convert_entries(importer, attr, depth);
  int64_t *ints = NEW_ARRAY(importer->file->output, int64_t, dict.count);
  FOR_EACH (entry, dict) {
    if (entry.datum.kind != IS_INT) return (Datum){IS_DICT, .dict = dict};
    ints[entry_index] = entry.datum.integer;
  }
  return (Datum){IS_INTS, .ints = {dict.count, ints}};
}

static bool convert(Importer *importer, int index, int depth, Datum *datum) {
  File *file = importer->file;
  const SourceAttr *attr = attribute_decode(file, index);
  switch (attr->kind) {
    case SOURCE_INTEGER: *datum = (Datum){IS_INT, .integer = attr->integer}; return true;
    case SOURCE_FLOAT: *datum = (Datum){IS_FLOAT, .real = attr->real}; return true;
    case SOURCE_STRING: *datum = (Datum){IS_STRING, .string = attribute_string(file, index)}; return true;
    case SOURCE_ARRAY: *datum = convert_array(importer, attr, depth); return true;
    case SOURCE_DICTIONARY: *datum = (Datum){IS_DICT, .dict = convert_entries(importer, attr, depth)}; return true;
    case SOURCE_TENSOR:
      *datum = (Datum){IS_TENSOR, .tensor = tensor_import_whole(file, index, MAX_CONFIG_SPLAT)};
      return importer_spend(importer, MIN(type_elements(datum->tensor.type), MAX_CONFIG_SPLAT));
    default: return false;
  }
}

/* JAX passes a dictionary beside the call, as "mhlo.backend_config", or in the call itself. */
static Dict import_config(Import *import) {
  int beside = attribute_find(import->file, import->source->dictionary, "mhlo.backend_config");
  Datum config = {0};
  convert(import->importer, beside != ABSENT ? beside : import->properties[BACKEND_CONFIG], 0, &config);
  if (config.kind == IS_DICT) return config.dict;
  if (config.kind != IS_STRING || !config.string.length) return (Dict){0};
  return (Dict){1, arena_copy(import->file->output, &(DictEntry){"opaque", config}, 1, sizeof(DictEntry))};
}

static const Region *import_computation(Import *import, int name) {
  Importer *importer = import->importer;
  Function *function = function_find(importer, attribute_expect(import->file, name, SOURCE_STRING)->bytes);
  Scope scope = scope_begin(import->file, NULL, NULL);
  Values params = function ? declare_params(importer, &scope, function->op->regions.at) : NO_VALUES;
  return build_end(&scope.builder, inline_function(importer, &scope, function, params, import->origin));
}

Values import_custom_call(Import *import) {
  File *file = import->file;
  String target = attribute_string(file, import->properties[TARGET_NAME]);
  for (int i = 0; i < COUNT_OF(RESOLVED_TARGETS); i++) {
    if (strcmp(target.chars, RESOLVED_TARGETS[i].name) == 0) return RESOLVED_TARGETS[i].import(import);
  }
  add_attr(import, (Attr){ATTR_TARGET, {IS_STRING, .string = target}});
  add_attr(import, (Attr){ATTR_CONFIG, {IS_DICT, .dict = import_config(import)}});
  add_attr(import, INT_ATTR(HAS_EFFECT, attribute_integer(file, import->properties[HAS_SIDE_EFFECT]) != 0));
  Regions regions = {0};
  const SourceAttr *names = attribute_expect(file, import->properties[CALLED_COMPUTATIONS], SOURCE_ARRAY);
  FOR_EACH (name, names->children) {
    if (importer_spend(import->importer, WORK_OF_AN_OP)) PUSH(file->scratch, regions, import_computation(import, name));
  }
  return build_with_regions(import, OP_CUSTOM_CALL, regions);
}
