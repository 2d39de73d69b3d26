/* Decides where each op runs, and gathers those for the NPU into as few graphs as the dataflow allows. */
#pragma once

#include "ir/graph.h"

/* Below this many multiply-adds, a graph does not repay its launch, until a launch is timed on a device. */
enum { LAUNCH_MULTIPLY_ADDS = 4000000 };

typedef struct {
  bool takes_all; /* whatever the NPU can do, rather than what repays a launch and tolerates rounding */
  const char *(*refusal)(void *context, const Node *node); /* why the NPU may not take a node, or NULL */
  void *context;
  double least_work;         /* the multiply-adds that repay a launch; 0 for LAUNCH_MULTIPLY_ADDS */
  const Argument *arguments; /* of the program, to tell which are donated. NULL inside a loop or a branch */
  bool is_strict;            /* the host is no option, so nothing is kept there for its accuracy */
  double most_weight_bytes;  /* of one graph; 0 for any */
} PlacementRules;

enum { ON_HOST = -1 };

/* One op of the program, for the report. */
typedef struct {
  const Node *node;
  int graph;          /* or ON_HOST */
  const char *reason; /* why it is on the host */
} PlacedOp;

typedef struct {
  const Region *region;        /* the program, with an OP_LAUNCH for each graph */
  LIST(const Region *) graphs; /* by the launch's INDEX. The Location.origin of their nodes is a position in `ops` */
  LIST(bool) reads_state;      /* by graph: see is_state() */
  LIST(PlacedOp) ops;
} Placed;

/* Whether `value` is a parameter that can be updated in place: one that is donated, or that a loop carries. */
static inline bool is_state(const PlacementRules *rules, const Value *value) {
  return !value->node && (!rules->arguments || rules->arguments[value->index].is_donated);
}

Placed place(Arena *arena, const Region *region, PlacementRules rules);

/* The work of a matmul, convolution or attention; 0 for any other op. */
double node_multiply_adds(const Node *node);

/* The same over a region, counting what is inside a loop `repeats` times. */
double region_multiply_adds(const Region *region, double repeats);
