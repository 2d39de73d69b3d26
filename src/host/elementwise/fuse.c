/* Groups elementwise ops into fusions. */
#include "host/elementwise/fuse.h"

#include "host/elementwise/fusion.h"
#include "host/elementwise/stream.h"
#include "ir/rewrite.h"

enum {
  LONGEST_CHAIN = 200,       /* bounds the recursion, and how long inputs are kept alive */
  LARGE_TRANSPOSE = 1 << 12, /* elements; from here on a tiled copy beats reading across rows */
};

/* A fusion being planned. */
typedef struct {
  Planner *p;
  Fusion *fusion;
  LIST(Array) inputs;
  LIST(const Value *) members;
} Group;

static Group group_begin(Planner *p, Ints shape) {
  Fusion *fusion = NEW(p->arena, Fusion);
  *fusion = (Fusion){{p->arena}, ints_product(shape)};
  p->fusion_count++;
  return (Group){p, fusion};
}

static bool is_transposed(Walk walk) {
  int64_t stride = walk.axes[walk.rank - 1].from;
  if (stride == 0 || stride == walk.element_size) return false;
  for (int axis = 0; axis < walk.rank - 1; axis++) {
    if (walk.axes[axis].from == walk.element_size) return true;
  }
  return false;
}

static int add_input(Group *group, Array array) {
  Planner *p = group->p;
  Walk walk = array_walk(p, array);
  if (walk.count >= LARGE_TRANSPOSE && is_transposed(walk)) return add_input(group, array_copy(p, array));
  int reg = formula_input(&group->fusion->formula, array.type.dtype);
  PUSH(p->arena, group->fusion->sources, (Source){walk, reg, array_is_dense(array)});
  PUSH(p->arena, group->inputs, array);
  return reg;
}

/* XLA:CPU rounds a multiply and an add once, if nothing else uses the product. jax.random's floats depend on that, to
 * the bit. Returns which operand of `node` is such a product, or -1. */
static int contracted_operand(const Planner *p, const Node *node) {
  DType dtype = dtype_of(result(node, 0));
  if ((node->op != OP_ADD && node->op != OP_SUBTRACT) || (dtype != DT_F32 && dtype != DT_F64)) return -1;
  FOR_EACH (value, node->operands) {
    const ValueInfo *info = &p->values[value->id];
    if (made_by(value, OP_MULTIPLY) && info->pending_depth && info->uses == 1) return value_index;
  }
  return -1;
}

static int add_value(Group *group, const Value *value);

static int add_node(Group *group, const Node *node) {
  int product_index = contracted_operand(group->p, node);
  const Node *product = product_index < 0 ? NULL : operand(node, product_index)->node;
  Values inputs =
      product ? VALUES(operand(product, 0), operand(product, 1), operand(node, 1 - product_index)) : node->operands;
  int operands[3] = {0};
  FOR_EACH (input, inputs) {
    operands[input_index] = add_value(group, input);
    group->p->values[input->id].uses--;
  }
  Formula *f = &group->fusion->formula;
  return product ? formula_contract(f, node, product_index, operands) : formula_apply(f, node, operands);
}

static int add_value(Group *group, const Value *value) {
  ValueInfo *info = &group->p->values[value->id];
  if (info->fusion == group->p->fusion_count) return info->reg;
  info->fusion = group->p->fusion_count;
  info->reg = info->pending_depth ? add_node(group, value->node) : add_input(group, info->array);
  if (info->pending_depth) PUSH(group->p->arena, group->members, value);
  info->pending_depth = 0;
  return info->reg;
}

/* An output may overwrite an input of its size that the formula has finished reading. Parameters come first, so that a
 * donated argument becomes the result that replaces it. */
static void offer_inputs(const Group *group, Output *output, Register written) {
  const Fusion *fusion = group->fusion;
  FOR_EACH (source, fusion->sources) {
    Register read = fusion->formula.registers.at[source.reg];
    if (!source.is_dense || dtype_size(read.dtype) != dtype_size(written.dtype)) continue;
    if (read.last_read_at > written.written_at) continue;
    PUSH(group->p->arena, output->reusable, source_index);
    int *best = &output->reusable.at[0];
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): PUSH has just made room */
    if (group->inputs.at[source_index].slot < group->inputs.at[*best].slot) {
      output->reusable.at[output->reusable.count - 1] = *best;
      *best = source_index;
    }
  }
}

static Step *group_step(const Group *group) {
  Step *step = step_add(group->p, fusion_kernel(group->fusion), group->fusion);
  FOR_EACH (input, group->inputs) step_read(group->p, step, input);
  return step;
}

static Array add_output(const Group *group, Step *step, int reg, Type type) {
  Fusion *fusion = group->fusion;
  formula_output(&fusion->formula, reg);
  PUSH(group->p->arena, fusion->output_sizes, (int64_t)dtype_size(type.dtype));
  Array array = step_write(group->p, step, type);
  offer_inputs(group, &step->outputs.at[step->outputs.count - 1], fusion->formula.registers.at[reg]);
  return array;
}

Array array_convert(Planner *p, Array array, DType dtype) {
  if (array.type.dtype == dtype) return array;
  Group group = group_begin(p, array.type.shape);
  int reg = formula_convert(&group.fusion->formula, add_input(&group, array), dtype);
  Array converted = add_output(&group, group_step(&group), reg, (Type){dtype, array.type.shape});
  formula_finish(&group.fusion->formula);
  return converted;
}

static Status group_finish(const Group *group) {
  formula_finish(&group->fusion->formula);
  const Node *node = group->fusion->formula.unsupported;
  if (!node) return OK;
  return status_at(node, status_error(STATUS_UNIMPLEMENTED, "%s is not defined for %s", op_name(node->op),
                                      dtype_name(dtype_of(operand(node, 0)))));
}

Status array_map(Planner *p, const Region *region, const Array *arguments, Array *mapped) {
  region = region_prune(p->arena, region);
  Ints shape = arguments[0].type.shape;
  Dims still = dims_filled(shape.count, 0);
  Group group = group_begin(p, shape);
  Formula *f = &group.fusion->formula;
  const int *uses = region_count_uses(p->arena, region);
  int *registers = NEW_ARRAY(p->arena, int, region->value_count);
  FOR_EACH (param, region->params) {
    if (uses[param->id]) registers[param->id] = add_input(&group, arguments[param_index]);
  }
  FOR_EACH (node, region->nodes) {
    const Value *value = result(node, 0);
    if (node->op != OP_CONSTANT) {
      registers[value->id] = formula_apply_mapped(f, node, registers);
      continue;
    }
    Array scalar = array_constant(p, value->type, node_constant(node));
    registers[value->id] = add_input(&group, array_view(p, scalar, shape, VIEW(still)));
  }
  const Value *out = region->results.at[0];
  int reg = formula_convert(f, registers[out->id], dtype_of(out)); /* a copy, in case it is an input */
  *mapped = add_output(&group, group_step(&group), reg, (Type){dtype_of(out), shape});
  return group_finish(&group);
}

static Status store_members(const Group *group) {
  Planner *p = group->p;
  Step *step = group_step(group);
  FOR_EACH (member, group->members) {
    const ValueInfo *info = &p->values[member->id];
    if (info->uses > 0) define(p, member, add_output(group, step, info->reg, member->type));
  }
  return group_finish(group);
}

static Group group_of(Planner *p, const Value *root) {
  Group group = group_begin(p, shape_of(root));
  add_value(&group, root);
  return group;
}

StreamPlan stream_of_array(Planner *p, Array array) {
  StreamPlan plan = {array.type};
  PUSH(p->arena, plan.inputs, array_dense(p, array));
  return plan;
}

Status stream_of_value(Planner *p, const Value *value, StreamPlan *plan) {
  if (!p->values[value->id].pending_depth) {
    *plan = stream_of_array(p, dense_of(p, value));
    return OK;
  }
  Group group = group_of(p, value);
  FOR_EACH (member, group.members) {
    if (member == value || p->values[member->id].uses == 0) continue;
    TRY(store_members(&group)); /* a stream has just one output */
    return stream_of_value(p, value, plan);
  }
  formula_output(&group.fusion->formula, p->values[value->id].reg);
  PUSH(p->arena, group.fusion->output_sizes, (int64_t)dtype_size(dtype_of(value)));
  *plan = (StreamPlan){value->type, group.fusion, {group.inputs.count, group.inputs.at}};
  return group_finish(&group);
}

bool is_fusible(const Node *node) {
  if (node->op == OP_BITCAST) return dtype_bits(dtype_of(operand(node, 0))) == dtype_bits(dtype_of(result(node, 0)));
  return op_is(node->op, OP_ELEMENTWISE) && !op_is(node->op, OP_RAISED) && dtype_of(result(node, 0)) != DT_TOKEN;
}

Status plan_elementwise(Planner *p, const Node *node) {
  ValueInfo *info = &p->values[result(node, 0)->id];
  FOR_EACH (value, node->operands)
    info->pending_depth = MAX(info->pending_depth, p->values[value->id].pending_depth + 1);
  bool waits = !info->must_be_stored && (!info->is_streamed || info->uses == 1);
  if (waits && info->pending_depth < LONGEST_CHAIN) return OK;
  Group group = group_of(p, result(node, 0));
  return store_members(&group);
}
