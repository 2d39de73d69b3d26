/* Turns a region into a QNN graph. */
#pragma once

#include "ir/dump.h"
#include "lower/obstacles.h"
#include "lower/schedule.h"
#include "lower/target.h"
#include "npu/check.h"
#include "qnn/graph.h"

/* Why the NPU cannot take `node`, or NULL if it can. */
const char *lower_refusal(const Node *node);

/* Whether that depends on the attributes or regions of such an op, beyond its types. For docs/ops.md. */
bool lower_takes_only_some_forms(Op op);

/* Whether a value of a graph's region is a parameter, a constant or the result of an OP_PRELUDE. */
static inline bool is_known_before_launch(const Value *value) {
  return !value->node || value->is_constant || value->node->op == OP_PRELUDE;
}

typedef struct {
  QnnGraph graph; /* the origin of a node is its Location.origin, or -1 if it does a prelude's work */
  /* Host work before the launch, such as turning a position into a mask. It takes the region's parameters. Its results
   * are the graph's inputs (float32, float16, int32 or bool), then an OP_CHECK for each of `prelude_checks`. */
  const Region *prelude;
  Checks prelude_checks;
  Checks checks; /* the graph's outputs are the region's results, then one float for each of these */
  Questions questions;
  int vtcm_mb;               /* how much on-chip memory to ask for; 0 for all */
  bool assumes_visible_rows; /* a schedule with exact masks would pass a CHECK_VISIBLE_ROWS that this one fails */
  bool has_folded_curves;    /* a schedule with exact curves would give another graph */
  bool assumes_small_scores; /* so would one with centred scores */
  bool drops_tiny_biases;    /* and one that keeps them */
  bool drops_tiny_entries;   /* the same, of any entry of a bias */
  int op_out_of_range;       /* the Location.origin of an op with a constant that the NPU cannot hold, or -1 */
  int first_float_op;        /* that of the first op that needs floats, or -1 */

  /* For a target with no host. The prelude then only converts types. */
  LIST(int) input_params;     /* the parameter that each input is */
  Ints *port_orders;          /* by parameter: the permutation of its axes that its port holds, if it has one */
  const Region *visible_rows; /* from the parameters to each OP_CHECK that the graph took over from the prelude */
  Obstacles obstacles;        /* the prelude's ops that the NPU lacks. If there are any, the graph is of no use */
} Lowered;

static inline int lowered_input_count(const Lowered *lowered) {
  return lowered->prelude->results.count - lowered->prelude_checks.count;
}

typedef struct {
  const Region *region; /* lower_refusal() accepts each of its nodes that is not constant */
  Target target;
  Schedule schedule;
  Dump *dump;          /* may be NULL */
  bool defers_weights; /* see lower/deferred.h */
  bool only_asks;      /* stops before any weight is computed, with the questions that the ops have asked */
} LowerRequest;

/* The bytes of the graph's weights go into `weights`, so that they can be freed early, and all else into `arena`. */
MUST_USE Status lower(Arena *arena, Arena *weights, const LowerRequest *request, Lowered *lowered);
