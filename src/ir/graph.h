/* The IR: regions of nodes in SSA form. A region never changes once built, so passes build new ones, and regions may be
 * shared between nodes and read from any thread. ir/build.h makes them. */
#pragma once

#include "ir/attr.h"
#include "ir/op.h"

typedef struct Node Node;
typedef struct Region Region;

/* Where the user's program made an op. */
typedef struct {
  const char *file; /* the innermost frame of the user's own code; NULL if unknown */
  int line;
  const char *scope;    /* the name stack, such as "jit(f)/layer/add"; may be NULL */
  int origin;           /* inside an NPU graph, the placed op that it came from: a position in Placed.ops */
  const char *function; /* the one that holds the line; may be NULL */
} Location;

typedef struct {
  Type type;
  const Node *node; /* NULL for a parameter */
  int index;        /* among the node's results, or the region's parameters */
  int id;           /* below the region's value_count, for side tables */
  bool is_constant; /* depends on no parameter, so the host can evaluate it at compile time */
} Value;

typedef struct {
  int count;
  const Value **at;
} Values;

typedef struct {
  int count;
  const Region **at;
} Regions;

struct Node {
  Op op;
  int id;           /* its position in the region */
  bool has_effects; /* itself, or anything in its regions */
  Values operands, results;
  Attrs attrs;
  Regions regions;
  Location location;
};

struct Region {
  Values params, results;
  LIST(const Node *) nodes; /* each after its operands */
  int value_count;
  bool has_effects;
};

/* What JAX says about an argument of the program. */
typedef struct {
  const char *name; /* such as "params['w']"; may be NULL */
  bool is_const;    /* a closed-over array, marked jax.const */
  bool is_donated;
  int aliased_result;      /* the result that should reuse its memory, or -1 */
  const char *memory_kind; /* NULL for the default */
} Argument;

/* A whole program. Its arena owns all of it. */
typedef struct {
  Arena arena;
  const char *name;
  const Region *main;
  const Argument *arguments;        /* one for each parameter of main */
  const char **result_memory_kinds; /* one for each result of main; NULL for the default */
} Module;

#define VALUES(...) ((Values){COUNT_OF(((const Value *[]){__VA_ARGS__})), (const Value *[]){__VA_ARGS__}})
#define NO_VALUES ((Values){0})

static inline const Value *operand(const Node *node, int index) {
  return node->operands.at[index];
}

static inline const Value *result(const Node *node, int index) {
  return node->results.at[index];
}

static inline Ints shape_of(const Value *value) {
  return value->type.shape;
}

static inline int rank_of(const Value *value) {
  return value->type.shape.count;
}

static inline DType dtype_of(const Value *value) {
  return value->type.dtype;
}

static inline int64_t elements_of(const Value *value) {
  return type_elements(value->type);
}

/* The node that makes `value`, if its op is `op`; otherwise NULL. */
static inline const Node *made_by(const Value *value, Op op) {
  return value->node && value->node->op == op ? value->node : NULL;
}

/* An absent attribute reads as zero or empty. */
int64_t node_int(const Node *node, AttrKey key);
Ints node_ints(const Node *node, AttrKey key);
double node_float(const Node *node, AttrKey key);
const char *node_string(const Node *node, AttrKey key);
Dict node_dict(const Node *node, AttrKey key);
Blob *node_constant(const Node *node);

/* If `region` only applies one binary op to its two parameters, in either order when it commutes, sets `op`. */
bool region_is_binary_op(const Region *region, Op *op);

/* For each value id, how many operands and results of `region` use it. */
int *region_count_uses(Arena *arena, const Region *region);

/* "model.py:41 in block/attention", cut to fit. */
typedef struct {
  char text[512];
} LocationText;
LocationText location_text(Location location);

/* Puts the node's location before the message of a failure. OK stays OK. */
MUST_USE Status status_at(const Node *node, Status status);

/* Frees a module that was allocated with malloc. Accepts NULL. */
void module_destroy(Module *module);
