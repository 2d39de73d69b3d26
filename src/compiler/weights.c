#include "compiler/weights.h"

#include <ctype.h>
#include <string.h>

#include "passes/match.h"
#include "passes/passes.h"

/* Where a value comes from. */
enum { FROM_ACTIVATION = 1, FROM_PLAIN_ARGUMENT = 2, FROM_PYTREE = 4 };
/* How a value is used. */
enum { AS_BIAS = 1, AS_KERNEL = 2, AS_WEIGHT = AS_BIAS | AS_KERNEL, AS_DATA = 4, AS_UPDATED = 8 };

typedef struct {
  Arena *arena;
  unsigned *origins, *roles; /* by value id */
} RoleAnalysis;

static const unsigned *find_roles(Arena *arena, const Region *region, const unsigned *param_origins);

static bool is_activation(const RoleAnalysis *a, const Value *value) {
  return a->origins[value->id] & FROM_ACTIVATION;
}

static void give_role(RoleAnalysis *a, const Value *value, unsigned role) {
  a->roles[value->id] |= role;
}

static bool is_vector(const Value *value) {
  return ints_contain(shape_of(value), elements_of(value));
}

static bool is_repeated(const Value *value) {
  return elements_of(strip_broadcasts(value)) < elements_of(value);
}

/* Which operand of a product holds the weights: the one that is not computed from data, else the one in a pytree, else
 * the matrix, else the second. */
static int weight_operand(const RoleAnalysis *a, const Node *node) {
  for (int index = 0; index < 2; index++) {
    if (is_splat_of(operand(node, 1 - index), 0)) return index; /* a recurrence's first state */
  }
  for (int index = 0; index < 2; index++) {
    if (operand(node, index)->is_constant || is_activation(a, operand(node, 1 - index))) return index;
  }
  bool first_is_weight =
      a->origins[operand(node, 0)->id] == FROM_PYTREE && (a->origins[operand(node, 1)->id] & FROM_PLAIN_ARGUMENT);
  first_is_weight |= rank_of(operand(node, 0)) == 2 && rank_of(operand(node, 1)) == 1;
  return node->op == OP_DOT && first_is_weight ? 0 : 1;
}

static void mark_product(RoleAnalysis *a, const Node *node) {
  int index = weight_operand(a, node);
  give_role(a, operand(node, index), node_ints(node, ATTR_LHS_BATCH).count ? AS_DATA : AS_KERNEL);
  give_role(a, operand(node, 1 - index), AS_DATA);
}

static void mark_control(RoleAnalysis *a, const Node *node) {
  Values operands = node->operands;
  int skipped = node->op == OP_CASE ? 1 : 0;
  unsigned *origins = NEW_ARRAY(a->arena, unsigned, operands.count);
  for (int i = skipped; i < operands.count; i++) {
    bool is_carried = node->op == OP_WHILE && i < node->results.count;
    origins[i - skipped] = is_carried ? FROM_ACTIVATION : a->origins[operands.at[i]->id];
    if (is_carried) give_role(a, operands.at[i], AS_DATA);
  }
  FOR_EACH (inner, node->regions) {
    const unsigned *roles = find_roles(a->arena, inner, origins);
    FOR_EACH (param, inner->params) give_role(a, operands.at[param->index + skipped], roles[param->id]);
  }
}

/* Hands the roles of a node's result on to its operands. */
static void mark_operands(RoleAnalysis *a, const Node *node) {
  const Value *made = result(node, 0);
  unsigned roles = a->roles[made->id];
  bool has_full_operand = false;
  FOR_EACH (value, node->operands) has_full_operand |= !value->is_constant && !is_repeated(value);
  FOR_EACH (value, node->operands) {
    bool is_beside_data = op_is(node->op, OP_ELEMENTWISE) && has_full_operand;
    if (is_activation(a, made) && !is_activation(a, value)) {
      if (is_beside_data && (is_repeated(value) || is_vector(value))) give_role(a, value, AS_BIAS);
    } else if (!is_activation(a, made)) {
      give_role(a, value, roles & AS_WEIGHT);
      if (roles & AS_DATA) give_role(a, value, is_beside_data && is_repeated(value) ? AS_BIAS : AS_DATA);
    }
    if (type_equal(value->type, made->type)) give_role(a, value, roles & AS_UPDATED);
  }
}

static const unsigned *find_roles(Arena *arena, const Region *region, const unsigned *param_origins) {
  RoleAnalysis a = {arena, NEW_ARRAY(arena, unsigned, region->value_count),
                    NEW_ARRAY(arena, unsigned, region->value_count)};
  FOR_EACH (param, region->params) a.origins[param->id] = param_origins[param->index];
  FOR_EACH (node, region->nodes) {
    bool activates = node->op == OP_GATHER || node->op == OP_WHILE;
    if (node->op == OP_DOT || node->op == OP_CONVOLUTION) activates = true;
    unsigned origins = 0;
    FOR_EACH (value, node->operands) origins |= a.origins[value->id];
    FOR_EACH (value, node->results) a.origins[value->id] = origins && activates ? FROM_ACTIVATION : origins;
  }
  FOR_EACH (value, region->results) give_role(&a, value, value->node ? AS_UPDATED : 0);
  for (int i = region->nodes.count - 1; i >= 0; i--) {
    const Node *node = region->nodes.at[i];
    if (node->op == OP_DOT || node->op == OP_CONVOLUTION) {
      mark_product(&a, node);
    } else if (node->op == OP_WHILE || node->op == OP_CASE) {
      mark_control(&a, node);
    } else if (node->op == OP_GATHER) {
      give_role(&a, operand(node, 0), operand(node, 1)->is_constant ? AS_DATA : AS_KERNEL);
    } else if (node->results.count) {
      mark_operands(&a, node);
    }
  }
  return a.roles;
}

/* As Keras's predict() returns the variables that it donates. */
static bool comes_back_unchanged(const Region *region, const Value *param) {
  FOR_EACH (value, region->results) {
    if (value == param) return true;
  }
  return false;
}

void guess_weights(Arena *arena, const Module *module, Blob *const *blobs, bool *is_weight) {
  int count = module->main->params.count;
  Blob **closed_over = NEW_ARRAY(arena, Blob *, count);
  unsigned *origins = NEW_ARRAY(arena, unsigned, count);
  for (int i = 0; i < count; i++) {
    const Argument *argument = &module->arguments[i];
    if (argument->is_const) closed_over[i] = blobs[i];
    origins[i] = argument->name && strpbrk(argument->name, "[.") ? FROM_PYTREE : FROM_PLAIN_ARGUMENT;
  }
  const Region *region = simplify(arena, unroll(arena, simplify(arena, freeze(arena, module->main, closed_over))));
  const unsigned *roles = find_roles(arena, region, origins);
  bool takes_kernels = false;
  FOR_EACH (param, region->params) takes_kernels |= (roles[param->id] & AS_KERNEL) != 0;
  FOR_EACH (param, region->params) {
    const Argument *argument = &module->arguments[param->index];
    DType dtype = dtype_of(param);
    bool holds_numbers = dtype_is_float(dtype) || (dtype_is_integer(dtype) && dtype_bits(dtype) <= 8);
    unsigned role = roles[param->id];
    /* A float mask of [batch, tokens] is added as a bias is. But it has a batch axis, and does not come with kernels.
     */
    bool is_mask = role == AS_BIAS && rank_of(param) > 1 && !(takes_kernels && origins[param->index] == FROM_PYTREE);
    bool is_only_a_weight = role != 0 && (role & ~(unsigned)AS_WEIGHT) == 0 && !is_mask;
    bool stays = !argument->is_donated || comes_back_unchanged(region, param);
    is_weight[param->index] =
        stays && (argument->is_const || (is_only_a_weight && holds_numbers && rank_of(param) > 0));
  }
}

/* Whether most of the arrays in the dict or object that holds this one are weights. */
static bool is_among_weights(const Module *module, const bool *is_weight, int position) {
  const char *name = module->arguments[position].name;
  const char *key = NULL;
  for (const char *at = name; at && *at; at++) {
    if (*at == '.' || *at == '[') key = at;
  }
  if (!key || isdigit((unsigned char)key[1])) return false;
  size_t length = (size_t)(key - name);
  int majority = 0;
  for (int i = 0; i < module->main->params.count; i++) {
    const char *other = module->arguments[i].name;
    if (other && !strncmp(other, name, length) && other[length] && strchr(".[", other[length]))
      majority += is_weight[i] ? 1 : -1;
  }
  return majority > 0;
}

void add_neighbours_of_weights(Arena *arena, const Module *module, bool *is_weight) {
  const bool *guessed = arena_copy(arena, is_weight, (size_t)module->main->params.count, sizeof *is_weight);
  FOR_EACH (param, module->main->params) {
    int i = param->index;
    bool may_be_weight = dtype_is_float(dtype_of(param)) && rank_of(param) && !module->arguments[i].is_donated;
    /* State comes back as a result of its type. */
    FOR_EACH (value, module->main->results) may_be_weight &= !type_equal(value->type, param->type);
    is_weight[i] |= may_be_weight && is_among_weights(module, guessed, i);
  }
}

const char *argument_name(Arena *arena, const Module *module, int position) {
  const char *name = module->arguments[position].name;
  return name && *name ? name : arena_printf(arena, "argument %d", position);
}
