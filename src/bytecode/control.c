/* Imports calls, loops and branches, and resolves the ops that only pass values on. */
#include "bytecode/importer.h"
#include "bytecode/tensors.h"

static Bytes string_at(Import *import, int property) {
  return attribute_expect(import->file, import->properties[property], SOURCE_STRING)->bytes;
}

static Values call(Import *import, int callee_property) {
  Function *callee = function_find(import->importer, string_at(import, callee_property));
  return inline_function(import->importer, import->scope, callee, import->operands, import->origin);
}

Values import_call(Import *import) {
  return call(import, 0);
}

Values import_composite(Import *import) {
  enum { DECOMPOSITION = 1, NAME };
  Bytes name = string_at(import, NAME);
  if (bytes_are(name, "chlo.erf")) return build_with_regions(import, OP_ERF, NO_REGIONS);
  if (bytes_are(name, "chlo.top_k")) return build_with_regions(import, OP_TOP_K, NO_REGIONS);
  return call(import, DECOMPOSITION);
}

Values import_inline(Import *import) {
  if (!expect_regions(import, 1)) return NO_VALUES;
  return inline_region(import->importer, import->scope, import->source->regions.at, import->operands, import->call);
}

/* Builds a loop or a case. Every region gets a parameter, and the node an operand, for what any region captures. */
static Values build_with_captures(Import *import, Op op, bool reverse_regions) {
  File *file = import->file;
  int count = import->source->regions.count;
  Captures captures = {0};
  Scope *scopes = NEW_ARRAY(file->scratch, Scope, count);
  Regions regions = {count, NEW_ARRAY(file->scratch, const Region *, count)};
  for (int i = 0; i < count && !file->failure; i++) {
    const SourceRegion *region = &import->source->regions.at[reverse_regions ? count - 1 - i : i];
    scopes[i] = scope_begin(file, import->scope, &captures);
    Values params = declare_params(import->importer, &scopes[i], region);
    Values results = inline_region(import->importer, &scopes[i], region, params, import->call);
    regions.at[i] = build_end(&scopes[i].builder, results);
  }
  for (int i = 0; i < count && !file->failure; i++) scope_accept_captures(import->importer, &scopes[i]);
  FOR_EACH (value, captures.values) PUSH(file->scratch, import->operands, value);
  return build_with_regions(import, op, regions);
}

Values import_while(Import *import) {
  return build_with_captures(import, OP_WHILE, /*reverse_regions=*/false);
}

Values import_case(Import *import) {
  return expect_operands(import, 1) ? build_with_captures(import, OP_CASE, /*reverse_regions=*/false) : NO_VALUES;
}

/* False is index 0, so the second region comes first. */
Values import_if(Import *import) {
  if (!expect_operands(import, 1) || !expect_regions(import, 2)) return NO_VALUES;
  import->operands.at[0] = build_convert(import->builder, import->operands.at[0], DT_I32);
  return build_with_captures(import, OP_CASE, /*reverse_regions=*/true);
}

Values import_identity(Import *import) {
  return import->operands;
}

Values import_nothing(Import *import) {
  (void)import;
  return NO_VALUES;
}

Values import_tuple_element(Import *import) {
  File *file = import->file;
  Uses uses = import->source->operands;
  int64_t index = attribute_integer(file, import->properties[0]);
  const SourceType *tuple = uses.count == 1 ? type_decode(file, uses.at[0]->type) : NULL;
  if (!tuple || index < 0 || index >= tuple->members.count) {
    FAIL(file, STATUS_INVALID, "get_tuple_element has no such element");
    return NO_VALUES;
  }
  int first = 0;
  for (int i = 0; i < index; i++) first += tuple->members.at[i]->leaves.count;
  int count = tuple->members.at[index]->leaves.count;
  return count ? (Values){count, import->operands.at + first} : NO_VALUES;
}

/* On one device a collective, such as all_reduce, returns its operands. An extra operand only names the root device. */
Values import_collective(Import *import) {
  Types types = result_types(import);
  Values results = {MIN(types.count, import->operands.count), import->operands.at};
  FOR_EACH (value, results) {
    Type type = types.at[value_index];
    if (!ints_equal(shape_of(value), type.shape)) {
      FAIL(import->file, STATUS_UNIMPLEMENTED, "%s spans several devices, and there is one", import->rule->name);
    }
    results.at[value_index] = build_convert(import->builder, value, type.dtype);
  }
  return results;
}

/* collective_permute on one device: the operand if the device sends to itself, and otherwise zeros. */
Values import_permute(Import *import) {
  enum { SOURCE_TARGET_PAIRS = 1 };
  bool is_sent = tensor_ints(import->file, import->properties[SOURCE_TARGET_PAIRS]).count > 0;
  return is_sent ? import_collective(import) : import_zeros(import);
}
