#include "host/elementwise/fuse.h"

#include "base/parallel.h"
#include "host/elementwise/formula.h"
#include "ir/rewrite.h"

enum {
  LONGEST_CHAIN = 200, /* bounds the recursion, and how long inputs are kept alive */
  NS_PER_1000_LANES = 100,
  LARGE_TRANSPOSE = 1 << 12, /* elements; from here on a tiled copy beats reading across rows */
};

typedef struct {
  Walk walk;
  int reg;
  bool is_dense;
} Source;

typedef struct {
  Formula formula;
  int64_t count;
  LIST(Source) sources;
  LIST(int64_t) output_sizes;
} Fusion;

typedef struct {
  const Fusion *fusion;
  void *const *inputs, *const *outputs;
} Run;

static void point_at_block(const Run *run, Scratch *scratch, int64_t start, int64_t n, bool is_first) {
  const Fusion *fusion = run->fusion;
  for (int i = 0; i < fusion->sources.count; i++) {
    const Source *source = &fusion->sources.at[i];
    if (source->is_dense) {
      scratch->registers[source->reg] = (char *)run->inputs[i] + start * source->walk.element_size;
    } else if (is_first || !walk_is_uniform(&source->walk)) {
      void *room = scratch_room(scratch, &fusion->formula, source->reg);
      scratch->registers[source->reg] = (void *)walk_read(&source->walk, run->inputs[i], start, n, room);
    }
  }
  FOR_EACH (reg, fusion->formula.outputs) {
    scratch->registers[reg] = (char *)run->outputs[reg_index] + start * fusion->output_sizes.at[reg_index];
  }
}

static Status run_blocks(const void *context, int64_t first_block, int64_t end_block) {
  const Run *run = context;
  int64_t count = run->fusion->count;
  Scratch scratch;
  TRY(scratch_open(&scratch, &run->fusion->formula, MIN(count, BLOCK), /*spare=*/0));
  for (int64_t block = first_block; block < end_block; block++) {
    int64_t n = MIN(count - block * BLOCK, BLOCK);
    point_at_block(run, &scratch, block * BLOCK, n, block == first_block);
    formula_run(&run->fusion->formula, scratch.registers, n);
  }
  scratch_close(&scratch);
  return OK;
}

static Status run_fusion(const void *plan, void *const *inputs, void *const *outputs) {
  const Fusion *fusion = plan;
  Run run = {fusion, inputs, outputs};
  if (fusion->count <= BLOCK) return run_blocks(&run, 0, 1);
  int64_t cost = (int64_t)fusion->formula.registers.count * BLOCK * NS_PER_1000_LANES;
  return parallel_for((fusion->count + BLOCK - 1) / BLOCK, cost, run_blocks, &run);
}

/* One instruction on one block of dense inputs, which are then the first registers. It needs no scratch memory. */
static Status run_one_instruction(const void *plan, void *const *inputs, void *const *outputs) {
  const Fusion *fusion = plan;
  const Instruction *at = fusion->formula.code.at;
  at->kernel(fusion->count, outputs[0], inputs[at->in[0]], inputs[at->in[1]], inputs[at->in[2]], at->detail);
  return OK;
}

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
static int contracted_side(const Planner *p, const Node *node) {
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
  int side = contracted_side(group->p, node);
  const Node *product = side < 0 ? NULL : operand(node, side)->node;
  Values inputs = product ? VALUES(operand(product, 0), operand(product, 1), operand(node, 1 - side)) : node->operands;
  int operands[3] = {0};
  FOR_EACH (input, inputs) {
    operands[input_index] = add_value(group, input);
    group->p->values[input->id].uses--;
  }
  Formula *f = &group->fusion->formula;
  return product ? formula_contract(f, node, side, operands) : formula_apply(f, node, operands);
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
    if (group->inputs.at[source_index].slot < group->inputs.at[*best].slot) {
      output->reusable.at[output->reusable.count - 1] = *best;
      *best = source_index;
    }
  }
}

static Step *group_step(const Group *group) {
  const Fusion *fusion = group->fusion;
  bool is_trivial = fusion->formula.code.count == 1 && fusion->count <= BLOCK;
  FOR_EACH (source, fusion->sources) is_trivial &= source.is_dense;
  Step *step = step_add(group->p, is_trivial ? run_one_instruction : run_fusion, fusion);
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

static Status store(Planner *p, const Value *root) {
  Group group = group_begin(p, shape_of(root));
  add_value(&group, root);
  Step *step = group_step(&group);
  FOR_EACH (member, group.members) {
    const ValueInfo *info = &p->values[member->id];
    if (info->uses > 0) define(p, member, add_output(&group, step, info->reg, member->type));
  }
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
  return info->must_be_stored || info->pending_depth >= LONGEST_CHAIN ? store(p, result(node, 0)) : OK;
}
