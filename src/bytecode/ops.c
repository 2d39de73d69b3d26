/* Imports the ops that compute. */
#include <string.h>

#include "bytecode/importer.h"
#include "bytecode/tensors.h"

void add_attr(Import *import, Attr attr) {
  PUSH(import->file->scratch, import->attrs, attr);
}

static int64_t integer_at(Import *import, int property) {
  return attribute_integer(import->file, import->properties[property]);
}

static Ints ints_at(Import *import, int property) {
  return tensor_ints(import->file, import->properties[property]);
}

static void add_ints(Import *import, AttrKey key, Ints ints) {
  add_attr(import, (Attr){key, {IS_INTS, .ints = ints}});
}

static void add_dims(Import *import, AttrKey key, Dims dims) {
  add_ints(import, key, ints_copy(import->file->scratch, VIEW(dims)));
}

void import_listed_attrs(Import *import) {
  for (int i = 0; i < import->rule->property_count; i++) {
    if (!import->rule->attrs[i]) continue;
    AttrKey key = (AttrKey)(import->rule->attrs[i] - 1);
    if (attr_kind(key) == IS_INT) {
      add_attr(import, (Attr){key, {IS_INT, .integer = integer_at(import, i)}});
    } else {
      add_ints(import, key, ints_at(import, i));
    }
  }
}

Types result_types(Import *import) {
  Definitions results = import->source->results;
  if (results.count == 1) return type_leaves(import->file, results.at[0].type);
  LIST(Type) types = {0};
  FOR_EACH (value, results) {
    Types leaves = type_leaves(import->file, value.type);
    if (!importer_spend(import->importer, leaves.count)) break;
    FOR_EACH (leaf, leaves) PUSH(import->file->scratch, types, leaf);
  }
  return (Types){types.count, types.at};
}

static bool expect(Import *import, bool holds, const char *what) {
  if (!holds) FAIL(import->file, STATUS_INVALID, "%s has the wrong %s", import->rule->name, what);
  return !import->file->failure;
}

bool expect_operands(Import *import, int count) {
  return expect(import, import->operands.count == count, "number of operands");
}

bool expect_regions(Import *import, int count) {
  return expect(import, import->source->regions.count == count, "number of regions");
}

static bool expect_one_result(Import *import, Type *type) {
  Types types = result_types(import);
  if (!expect(import, types.count == 1, "number of results")) return false;
  *type = types.at[0];
  return true;
}

static Values just(Import *import, const Value *value) {
  return (Values){1, arena_copy(import->file->scratch, &value, 1, sizeof(Value *))};
}

Values build_with_regions(Import *import, Op op, Regions regions) {
  Types types = result_types(import);
  if (import->file->failure) return NO_VALUES;
  Attrs attrs = {import->attrs.count, import->attrs.at};
  return build_node(import->builder, op, import->operands, attrs, regions, types)->results;
}

static const Region *import_closed_region(Import *import, const SourceRegion *region) {
  Scope scope = scope_begin(import->file, import->scope, NULL);
  Values params = declare_params(import->importer, &scope, region);
  return build_end(&scope.builder, inline_region(import->importer, &scope, region, params, import->call));
}

Values import_plain(Import *import) {
  Regions regions = {0};
  FOR_EACH (region, import->source->regions)
    PUSH(import->file->scratch, regions, import_closed_region(import, &region));
  return build_with_regions(import, import->rule->op, regions);
}

/* ---- Constants */

static const Value *build_filled(Import *import, Type type, const void *element) {
  Blob *blob = blob_in_arena(import->file->output, dtype_size(type.dtype));
  memcpy(blob->data, element, blob->size);
  return build_broadcast(import->builder, build_constant(import->builder, (Type){type.dtype}, blob), NO_INTS,
                         type.shape);
}

Values import_zeros(Import *import) {
  static const uint64_t ZERO[2] = {0};
  Values zeros = {0};
  Types types = result_types(import);
  FOR_EACH (type, types) PUSH(import->file->scratch, zeros, build_filled(import, type, ZERO));
  return zeros;
}

Values import_constant(Import *import) {
  Type type;
  if (!expect_one_result(import, &type)) return NO_VALUES;
  Tensor tensor = tensor_import(import->file, import->properties[0]);
  if (!tensor.blob) return NO_VALUES;
  const Value *stored = build_constant(import->builder, tensor.type, tensor.blob);
  return just(import, rank_of(stored) ? stored : build_broadcast(import->builder, stored, NO_INTS, type.shape));
}

Values import_dimension_size(Import *import) {
  int64_t axis = integer_at(import, 0);
  if (!expect_operands(import, 1)) return NO_VALUES;
  Ints shape = shape_of(import->operands.at[0]);
  if (!expect(import, axis >= 0 && axis < shape.count && shape.at[axis] <= INT32_MAX, "axis")) return NO_VALUES;
  return just(import, build_filled(import, (Type){DT_I32}, &(int32_t){(int32_t)shape.at[axis]}));
}

/* ---- Elementwise ops */

Values import_compare(Import *import) {
  enum { TOTAL_ORDER = 2, LAST_COMPARISON_TYPE = 4 };
  int64_t comparison_type = integer_at(import, 0);
  expect(import, comparison_type >= 0 && comparison_type <= LAST_COMPARISON_TYPE, "comparison type");
  add_attr(import, INT_ATTR(TOTAL_ORDER, comparison_type == TOTAL_ORDER));
  return import_plain(import);
}

/* The condition of a select and the bounds of a clamp may be scalars. */
Values import_with_scalars(Import *import) {
  Type type;
  if (!expect_one_result(import, &type)) return NO_VALUES;
  FOR_EACH (value, import->operands) {
    if (!rank_of(value))
      import->operands.at[value_index] = build_broadcast(import->builder, value, NO_INTS, type.shape);
  }
  return import_plain(import);
}

/* A map becomes its body, with every scalar widened to the shape of the operands. */
Values import_map(Import *import) {
  Type type;
  if (!expect_one_result(import, &type) || !expect_regions(import, 1)) return NO_VALUES;
  const Region *body = import_closed_region(import, import->source->regions.at);
  if (!expect_operands(import, body->params.count) || !expect(import, body->results.count == 1, "body"))
    return NO_VALUES;
  Builder *b = import->builder;
  const Value **wide = NEW_ARRAY(import->file->scratch, const Value *, body->value_count);
  FOR_EACH (param, body->params) wide[param->id] = import->operands.at[param->index];
  FOR_EACH (node, body->nodes) {
    if (node->results.count != 1 || (node->op != OP_CONSTANT && !op_is(node->op, OP_ELEMENTWISE))) {
      FAIL(import->file, STATUS_UNIMPLEMENTED, "%s is not supported in the body of a map", op_name(node->op));
      return NO_VALUES;
    }
    Values operands = {0};
    FOR_EACH (value, node->operands) PUSH(import->file->scratch, operands, wide[value->id]);
    wide[result(node, 0)->id] =
        node->op == OP_CONSTANT
            ? build_broadcast(b, result(build_clone(b, node, operands), 0), NO_INTS, type.shape)
            : build_op(b, node->op, operands, node->attrs, (Type){dtype_of(result(node, 0)), type.shape});
  }
  return just(import, wide[body->results.at[0]->id]);
}

/* ---- Moving data */

/* The last operand only repeats the result's shape. */
Values import_without_shape(Import *import) {
  if (!expect_operands(import, op_operand_count(import->rule->op) + 1)) return NO_VALUES;
  import->operands.count--;
  return import_plain(import);
}

/* stablehlo.broadcast puts its new axes first: sizes [2] take a [3] array to [2, 3]. */
Values import_broadcast(Import *import) {
  Type type;
  if (!expect_one_result(import, &type) || !expect_operands(import, 1)) return NO_VALUES;
  Dims leading = dims_iota(type.shape.count - rank_of(import->operands.at[0]));
  add_dims(import, ATTR_AXES, dims_other_axes(type.shape.count, VIEW(leading)));
  return import_plain(import);
}

Values import_unbatched(Import *import) {
  add_ints(import, ATTR_OPERAND_BATCH, NO_INTS);
  add_ints(import, ATTR_INDEX_BATCH, NO_INTS);
  return import_plain(import);
}

/* ---- Windows */

/* An empty list stands for `fallback` on each of `rank` axes. */
static void add_per_axis(Import *import, AttrKey key, int property, int rank, int64_t fallback) {
  Ints ints = ints_at(import, property);
  if (ints.count) {
    add_ints(import, key, ints);
  } else {
    add_dims(import, key, dims_filled(rank, fallback));
  }
}

static void add_padding(Import *import, int property, int rank) {
  Ints pairs = ints_at(import, property);
  if (!expect(import, !pairs.count || pairs.count == 2 * rank, "padding")) return;
  Dims low = dims_filled(rank, 0);
  Dims high = dims_filled(rank, 0);
  for (int i = 0; i < pairs.count; i += 2) {
    low.at[i / 2] = pairs.at[i];
    high.at[i / 2] = pairs.at[i + 1];
  }
  add_dims(import, ATTR_LOW, low);
  add_dims(import, ATTR_HIGH, high);
}

static int rank_of_input(const Import *import) {
  return import->operands.count ? rank_of(import->operands.at[0]) : 0;
}

Values import_reduce_window(Import *import) {
  enum { BASE_DILATIONS, PADDING, WINDOW_DILATIONS, WINDOW_DIMENSIONS, WINDOW_STRIDES };
  int rank = rank_of_input(import);
  add_ints(import, ATTR_WINDOW, ints_at(import, WINDOW_DIMENSIONS));
  add_per_axis(import, ATTR_STRIDES, WINDOW_STRIDES, rank, 1);
  add_padding(import, PADDING, rank);
  add_per_axis(import, ATTR_BASE_DILATION, BASE_DILATIONS, rank, 1);
  add_per_axis(import, ATTR_WINDOW_DILATION, WINDOW_DILATIONS, rank, 1);
  return import_plain(import);
}

Values import_select_and_scatter(Import *import) {
  enum { PADDING, WINDOW_DIMENSIONS, WINDOW_STRIDES };
  int rank = rank_of_input(import);
  add_per_axis(import, ATTR_WINDOW, WINDOW_DIMENSIONS, rank, 1);
  add_per_axis(import, ATTR_STRIDES, WINDOW_STRIDES, rank, 1);
  add_padding(import, PADDING, rank);
  return import_plain(import);
}

/* ---- Reducing and sorting */

Values import_reduce(Import *import) {
  Ints axes = ints_at(import, 0);
  int rank = rank_of_input(import);
  Dims kept = dims_other_axes(rank, axes);
  Dims ascending = dims_other_axes(rank, VIEW(kept));
  expect(import, ascending.count == axes.count, "axes");
  add_dims(import, ATTR_AXES, ascending);
  return import_plain(import);
}

Values import_sort(Import *import) {
  int64_t axis = integer_at(import, 0);
  add_attr(import, INT_ATTR(AXIS, axis < 0 ? axis + rank_of_input(import) : axis));
  return import_plain(import);
}

/* ---- Products and solvers */

/* LAPACK has nothing narrower than float32. */
Values import_widened(Import *import) {
  Type type;
  if (!expect_one_result(import, &type)) return NO_VALUES;
  if (!dtype_is_float(type.dtype) || dtype_bits(type.dtype) >= 32) return import_plain(import);
  Builder *b = import->builder;
  FOR_EACH (value, import->operands) import->operands.at[value_index] = build_convert(b, value, DT_F32);
  Attrs attrs = {import->attrs.count, import->attrs.at};
  const Value *wide = build_op(b, import->rule->op, import->operands, attrs, (Type){DT_F32, type.shape});
  return just(import, build_convert(b, wide, type.dtype));
}

static Values import_product(Import *import, int precision_property, int64_t precision) {
  const SourceAttr *list = attribute_expect(import->file, import->properties[precision_property], SOURCE_ARRAY);
  expect(import, list->children.count <= 2, "precision");
  FOR_EACH (child, list->children) {
    int64_t of_operand = attribute_integer(import->file, child);
    precision = MAX(precision, of_operand);
  }
  add_attr(import, INT_ATTR(PRECISION, precision));
  return import_plain(import);
}

Values import_dot(Import *import) {
  add_ints(import, ATTR_LHS_BATCH, NO_INTS);
  add_ints(import, ATTR_RHS_BATCH, NO_INTS);
  add_dims(import, ATTR_LHS_CONTRACTING, dims_filled(1, rank_of_input(import) - 1));
  add_dims(import, ATTR_RHS_CONTRACTING, dims_filled(1, 0));
  return import_product(import, 0, PRECISION_DEFAULT);
}

Values import_dot_general(Import *import) {
  enum { PRECISION_CONFIG = 2 };
  return import_product(import, PRECISION_CONFIG, PRECISION_DEFAULT);
}

/* An algorithm that keeps float32 operands, or splits them into several products, asks for more than the default. */
Values import_dot_with_algorithm(Import *import) {
  enum { LHS_PRECISION_TYPE = 5, PRIMITIVE_OPERATIONS = 6, PRECISION_CONFIG = 7 };
  const SourceType *type = attribute_decode(import->file, import->properties[LHS_PRECISION_TYPE])->type;
  bool is_wide = type && type->form == FORM_ELEMENT && dtype_bits(type->type.dtype) >= 32;
  bool is_split = attribute_decode(import->file, import->properties[PRIMITIVE_OPERATIONS])->integer > 1;
  return import_product(import, PRECISION_CONFIG, is_wide || is_split ? PRECISION_HIGHEST : PRECISION_DEFAULT);
}

static void add_layout(Import *import, AttrKey key, int first, int second, int spatial) {
  Dims layout = {2, {integer_at(import, first), integer_at(import, second)}};
  Ints spatial_axes = ints_at(import, spatial);
  if (!expect(import, spatial_axes.count <= MAX_RANK - 2, "layout")) return;
  dims_append(&layout, spatial_axes);
  add_dims(import, key, layout);
}

Values import_convolution(Import *import) {
  enum {
    INPUT_BATCH = 2,
    INPUT_FEATURE,
    INPUT_SPATIAL,
    KERNEL_INPUT_FEATURE,
    KERNEL_OUTPUT_FEATURE,
    KERNEL_SPATIAL,
    LHS_DILATION,
    OUTPUT_BATCH,
    OUTPUT_FEATURE,
    OUTPUT_SPATIAL,
    PADDING,
    PRECISION_CONFIG,
    RHS_DILATION,
    WINDOW_REVERSAL,
    WINDOW_STRIDES
  };
  int spatial_rank = MAX(rank_of_input(import) - 2, 0);
  add_layout(import, ATTR_INPUT_LAYOUT, INPUT_BATCH, INPUT_FEATURE, INPUT_SPATIAL);
  add_layout(import, ATTR_KERNEL_LAYOUT, KERNEL_OUTPUT_FEATURE, KERNEL_INPUT_FEATURE, KERNEL_SPATIAL);
  add_layout(import, ATTR_OUTPUT_LAYOUT, OUTPUT_BATCH, OUTPUT_FEATURE, OUTPUT_SPATIAL);
  add_per_axis(import, ATTR_STRIDES, WINDOW_STRIDES, spatial_rank, 1);
  add_padding(import, PADDING, spatial_rank);
  add_per_axis(import, ATTR_BASE_DILATION, LHS_DILATION, spatial_rank, 1);
  add_per_axis(import, ATTR_WINDOW_DILATION, RHS_DILATION, spatial_rank, 1);
  add_per_axis(import, ATTR_REVERSAL, WINDOW_REVERSAL, spatial_rank, 0);
  return import_product(import, PRECISION_CONFIG, PRECISION_DEFAULT);
}
