/* Walks regions and functions op by op, and binds each value of the source to values of the IR. */
#include <string.h>

#include "bytecode/importer.h"
#include "bytecode/limits.h"

enum { FUNCTION_NAME = 3, FUNCTION_PROPERTY_COUNT = 5 };

bool importer_spend(Importer *importer, int64_t amount) {
  importer->work += amount;
  if (importer->work > MAX_IMPORT_WORK && !importer->file->failure) {
    FAIL(importer->file, STATUS_EXHAUSTED, "with its calls inlined, the program has more than about %d ops",
         MAX_IMPORT_WORK / (WORK_OF_AN_OP + 4));
  }
  return !importer->file->failure;
}

void read_properties(File *file, const SourceOp *op, int count, int *properties) {
  Cursor cursor = file_cursor(file, op->properties);
  for (int i = 0; i < count; i++) properties[i] = cursor_index(&cursor, file->attributes.count);
}

static Bytes name_of(File *file, const Function *function) {
  return attribute_expect(file, function->properties[FUNCTION_NAME], SOURCE_STRING)->bytes;
}

/* Where the function called `name` is kept. Names with the same hash take the keys that follow it. */
static const void **function_slot(Importer *importer, Bytes name) {
  importer_spend(importer, (int64_t)name.size / CHARACTERS_A_UNIT_OF_WORK);
  uint64_t key = 0;
  for (size_t i = 0; i < name.size; i++) key = hash_mix(key, name.at[i]);
  for (;; key++) {
    const void **slot = map_slot(importer->file->scratch, &importer->functions, key);
    if (!*slot) return slot;
    Bytes found = name_of(importer->file, *slot);
    if (found.size == name.size && (!name.size || memcmp(found.at, name.at, name.size) == 0)) return slot;
  }
}

void function_declare(Importer *importer, const SourceOp *op) {
  File *file = importer->file;
  Function *function = NEW(file->scratch, Function);
  function->op = op;
  read_properties(file, op, FUNCTION_PROPERTY_COUNT, function->properties);
  if (op->regions.count != 1) report_damage(&file->failure, "a function has no body");
  if (!file->failure) *function_slot(importer, name_of(file, function)) = function;
}

Function *function_find(Importer *importer, Bytes name) {
  const Function *function = *function_slot(importer, name);
  if (!function) FAIL(importer->file, STATUS_INVALID, "the program has no function \"%.*s\"", BYTES_FORMAT(name));
  return importer->file->failure ? NULL : (Function *)function;
}

/* Casts and sharding ops have the builtin dialect's types. We need not know them: they are never tuples. */
static bool has_foreign_type(const File *file, const SourceValue *value) {
  return file->types.at[value->type].dialect != DIALECT_VHLO;
}

static int count_leaves(File *file, const SourceValue *value) {
  return has_foreign_type(file, value) ? 1 : type_leaves(file, value->type).count;
}

static void bind(File *file, Scope *scope, SourceValue *value, Values leaves) {
  Types expected = has_foreign_type(file, value) ? (Types){0} : type_leaves(file, value->type);
  for (int i = 0; i < MIN(expected.count, leaves.count); i++) {
    if (!type_equal(expected.at[i], leaves.at[i]->type)) {
      FAIL(file, STATUS_INVALID, "a value does not have the type that the program declares");
    }
  }
  if (!value->binding) value->binding = NEW(file->scratch, Binding);
  *value->binding = (Binding){scope, leaves};
}

static void bind_all(File *file, Scope *scope, Definitions definitions, Values leaves) {
  int used = 0;
  for (int i = 0; i < definitions.count && !file->failure; i++) {
    int count = count_leaves(file, &definitions.at[i]);
    used += count;
    if (used > leaves.count) break;
    bind(file, scope, &definitions.at[i], count ? (Values){count, leaves.at + used - count} : NO_VALUES);
  }
  if (used != leaves.count) report_damage(&file->failure, "a call or an op has the wrong number of values");
}

static Values take_operands(Importer *importer, Scope *scope, const SourceOp *op) {
  Values operands = {0};
  FOR_EACH (use, op->operands) {
    const Binding *binding = use->binding;
    if (!binding) report_damage(&importer->file->failure, "a function uses a value from outside it");
    if (!binding || !importer_spend(importer, 1 + binding->leaves.count)) break;
    FOR_EACH (leaf, binding->leaves) {
      PUSH(importer->file->scratch, operands, scope_take(importer, scope, binding->scope, leaf));
    }
  }
  return operands;
}

static const OpRule *rule_of(Importer *importer, const SourceOp *op) {
  const OpRule **rule = &importer->rules[op->name];
  OpName name = importer->file->op_names.at[op->name];
  if (!*rule) *rule = rule_find(name);
  if (!*rule) {
    FAIL(importer->file, STATUS_UNIMPLEMENTED, "the op %.*s.%.*s is not supported", BYTES_FORMAT(name.dialect_name),
         BYTES_FORMAT(name.name));
  }
  return *rule;
}

static void apply_rule(Import *import) {
  File *file = import->file;
  const SourceOp *op = import->source;
  import->rule = rule_of(import->importer, op);
  if (!import->rule) return;
  read_properties(file, op, import->rule->property_count, import->properties);
  import->operands = take_operands(import->importer, import->scope, op);
  if (!importer_spend(import->importer, WORK_OF_AN_OP + op->results.count + op->regions.count)) return;
  import_listed_attrs(import);
  if (file->failure) return;
  import->builder->location = import->origin.location;
  Values results = import->rule->import(import);
  if (importer_spend(import->importer, results.count)) bind_all(file, import->scope, op->results, results);
}

static void import_op(Importer *importer, Scope *scope, const SourceOp *op, Origin call) {
  File *file = importer->file;
  Origin origin = origin_inlined(file, origin_decode(file, op->location), call);
  Import import = {importer, file, scope, &scope->builder, op, .origin = origin, .call = call};
  const char *scope_name = origin.location.scope ? origin.location.scope : "";
  importer_spend(importer, (int64_t)strnlen(scope_name, MAX_SCOPE_LENGTH) / CHARACTERS_A_UNIT_OF_WORK);
  apply_rule(&import);
  if (file->failure && !importer->failure_is_located) {
    file->failure = status_context(file->failure, "%s", location_text(origin.location).text);
    importer->failure_is_located = true;
  }
}

static bool ends_in_return(const File *file, const SourceRegion *region) {
  if (!region->ops.count) return false;
  Bytes name = file->op_names.at[region->ops.at[region->ops.count - 1].name].name;
  return bytes_are(name, "return_v1") || bytes_are(name, "return");
}

Values inline_region(Importer *importer, Scope *scope, const SourceRegion *region, Values arguments, Origin call) {
  File *file = importer->file;
  if (!ends_in_return(file, region)) report_damage(&file->failure, "a region does not end in a return");
  if (importer->depth >= MAX_NESTING) {
    FAIL(file, STATUS_INVALID, "the program nests calls and regions more than %d deep", MAX_NESTING);
  }
  importer_spend(importer, region->params.count);
  bind_all(file, scope, region->params, arguments);
  importer->depth++;
  int last = region->ops.count - 1;
  for (int i = 0; i < last && !file->failure; i++) import_op(importer, scope, &region->ops.at[i], call);
  importer->depth--;
  return file->failure ? NO_VALUES : take_operands(importer, scope, &region->ops.at[last]);
}

Values inline_function(Importer *importer, Scope *scope, Function *function, Values arguments, Origin call) {
  if (!function) return NO_VALUES;
  if (function->is_being_inlined) {
    FAIL(importer->file, STATUS_INVALID, "the function \"%.*s\" calls itself",
         BYTES_FORMAT(name_of(importer->file, function)));
    return NO_VALUES;
  }
  function->is_being_inlined = true;
  Values results = inline_region(importer, scope, function->op->regions.at, arguments, call);
  function->is_being_inlined = false;
  return results;
}

Values declare_params(Importer *importer, Scope *scope, const SourceRegion *region) {
  FOR_EACH (param, region->params) {
    Types leaves = type_leaves(importer->file, param.type);
    if (!importer_spend(importer, leaves.count)) break;
    FOR_EACH (type, leaves) build_param(&scope->builder, type);
  }
  scope->own_params = scope->builder.region->params.count;
  return scope->builder.region->params;
}
