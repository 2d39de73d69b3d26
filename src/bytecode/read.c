/* The reader's entry: finds main, imports it, and describes its arguments and results. */
#include "bytecode/read.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "bytecode/importer.h"
#include "ir/rewrite.h"
#include "ir/verify.h"

const int64_t STABLEHLO_OLDEST_VERSION[3] = {1, 0, 0};
const int64_t STABLEHLO_NEWEST_VERSION[3] = {1, 25, 3};

enum { ARGUMENT_ATTRIBUTES = 0, RESULT_ATTRIBUTES = 2 }; /* among the properties of a function */

typedef struct {
  Bytes bytes;
  File file;
  Module *module;
  bool wants_other_layout;
} Reading;

static bool is_named(const File *file, const SourceOp *op, Dialect dialect, const char *name) {
  OpName found = file->op_names.at[op->name];
  return found.dialect == dialect && bytes_are(found.name, name);
}

/* The name is the module's first property, and is optional. */
static const char *module_name(File *file, const SourceOp *module) {
  Cursor cursor = file_cursor(file, module->properties);
  bool is_present = false;
  uint64_t index = module->properties.size ? cursor_flagged_varint(&cursor, &is_present) : 0;
  return is_present ? attribute_string(file, cursor_check_index(&cursor, index, file->attributes.count)).chars : "main";
}

static Function *find_main(Importer *importer, const SourceOp *module) {
  File *file = importer->file;
  if (!is_named(file, module, DIALECT_BUILTIN, "module") || module->regions.count != 1) {
    report_damage(&file->failure, "it does not hold a module");
    return NULL;
  }
  const SourceRegion *body = module->regions.at;
  for (int i = 0; i < body->ops.count; i++) {
    if (is_named(file, &body->ops.at[i], DIALECT_VHLO, "func_v1")) function_declare(importer, &body->ops.at[i]);
  }
  if (!importer->functions.count) FAIL(file, STATUS_INVALID, "the program is not a StableHLO portable artifact");
  return function_find(importer, (Bytes){(const uint8_t *)"main", 4});
}

/* The dictionary of one argument or result, or ABSENT. */
static int dictionary_at(File *file, int list, int position) {
  const SourceAttr *attr = attribute_expect(file, list, SOURCE_ARRAY);
  return position < attr->children.count ? attr->children.at[position] : ABSENT;
}

static int64_t integer_or(File *file, int dictionary, const char *name, int64_t fallback) {
  const SourceAttr *attr = attribute_decode(file, attribute_find(file, dictionary, name));
  return attr->kind == SOURCE_INTEGER ? attr->integer : fallback;
}

static const char *memory_kind(File *file, int dictionary) {
  int index = attribute_find(file, dictionary, "mhlo.memory_kind");
  return index == ABSENT ? NULL : attribute_string(file, index).chars;
}

static Argument describe_argument(File *file, const SourceValue *param, int dictionary, Values results) {
  int64_t alias = integer_or(file, dictionary, "tf.aliasing_output", -1);
  if (alias < -1 || alias >= results.count) report_damage(&file->failure, "an argument is donated to no result");
  return (Argument){
      .name = origin_decode(file, param->location).location.scope,
      .is_const = integer_or(file, dictionary, "jax.const", false),
      .is_donated = alias >= 0 || integer_or(file, dictionary, "jax.buffer_donor", false),
      .aliased_result = (int)alias,
      .memory_kind = memory_kind(file, dictionary),
  };
}

static void describe_signature(File *file, const Function *entry, Module *module) {
  Values results = module->main->results;
  LIST(Argument) arguments = {0};
  FOR_EACH (param, entry->op->regions.at->params) {
    int dictionary = dictionary_at(file, entry->properties[ARGUMENT_ATTRIBUTES], param_index);
    Argument argument = describe_argument(file, &param, dictionary, results);
    for (int left = type_leaves(file, param.type).count; left > 0; left--) PUSH(file->output, arguments, argument);
  }
  module->arguments = arguments.at;
  module->result_memory_kinds = NEW_ARRAY(file->output, const char *, results.count);
  for (int i = 0; i < results.count; i++) {
    module->result_memory_kinds[i] = memory_kind(file, dictionary_at(file, entry->properties[RESULT_ATTRIBUTES], i));
  }
}

/* A layout lists the axes from minor to major, so a row-major one counts down, as in "{2,1,0}". */
static bool allows_row_major(Arena *arena, const char *layout) {
  if (strcmp(layout, "auto") == 0 || strcmp(layout, "default") == 0 || strcmp(layout, "{}") == 0) return true;
  Text row_major = {arena};
  text_printf(&row_major, "{");
  int axis = 0;
  for (const char *comma = strchr(layout, ','); comma; comma = strchr(comma + 1, ',')) axis++;
  for (; axis > 0; axis--) text_printf(&row_major, "%d,", axis);
  text_printf(&row_major, "0}");
  return strcmp(layout, text_string(&row_major)) == 0;
}

/* `list` has the dictionaries of the arguments, or of the results. */
static bool has_other_layout(File *file, int list) {
  const SourceAttr *dictionaries = attribute_expect(file, list, SOURCE_ARRAY);
  FOR_EACH (dictionary, dictionaries->children) {
    int layout = attribute_find(file, dictionary, "mhlo.layout_mode");
    if (layout != ABSENT && !allows_row_major(file->scratch, attribute_string(file, layout).chars)) return true;
  }
  return false;
}

static const Region *prune_all(Arena *arena, const Region *region) {
  FOR_EACH (node, region->nodes) {
    /* Nothing else refers to these nodes yet, so their regions may still be replaced. */
    FOR_EACH (inner, node->regions) node->regions.at[inner_index] = prune_all(arena, inner);
  }
  return region_prune(arena, region);
}

/* A failure of the reader itself is left in the file. */
static Status read_module(void *context) {
  Reading *reading = context;
  File *file = &reading->file;
  Module *module = reading->module;
  file_open(file, reading->bytes);
  const SourceOp *top = syntax_parse(file);
  if (!top) return OK;
  Importer importer = {file, NEW_ARRAY(file->scratch, const OpRule *, file->op_names.count)};
  Function *entry = find_main(&importer, top);
  if (!entry) return OK;
  Scope scope = scope_begin(file, NULL, NULL);
  Values params = declare_params(&importer, &scope, entry->op->regions.at);
  const Region *region = build_end(&scope.builder, inline_function(&importer, &scope, entry, params, (Origin){0}));
  if (file->failure) return OK;
  module->name = module_name(file, top);
  module->main = prune_all(file->output, region);
  describe_signature(file, entry, module);
  reading->wants_other_layout = has_other_layout(file, entry->properties[ARGUMENT_ATTRIBUTES]) ||
                                has_other_layout(file, entry->properties[RESULT_ATTRIBUTES]);
  return region_verify(module->main);
}

Status bytecode_read_with_layouts(const void *bytes, size_t size, Module **module, bool *wants_other_layout) {
  Module *created = calloc(1, sizeof *created);
  if (!created) return status_out_of_memory();
  Arena scratch = {0};
  Reading reading = {{bytes, size}, {.scratch = &scratch, .output = &created->arena}, created};
  Status status = arena_guard(read_module, &reading);
  keep_first_failure(&reading.file.failure, status);
  arena_clear(&scratch);
  if (reading.file.failure) {
    module_destroy(created);
    return reading.file.failure;
  }
  *module = created;
  *wants_other_layout = reading.wants_other_layout;
  return OK;
}

Status bytecode_read(const void *bytes, size_t size, Module **module) {
  return bytecode_read_with_layouts(bytes, size, module, &(bool){false});
}
