/* Turns a region into a QNN graph. */
#pragma once

#include "ir/graph.h"
#include "lower/spelling.h"
#include "qnn/graph.h"

/* The NPU's floats: the largest, and the smallest that keeps all 11 bits. */
#define NPU_LARGEST 65504.0
#define NPU_SMALLEST_NORMAL 6.103515625e-5

/* Why the NPU cannot take `node`, or NULL if it can. */
const char *lower_refusal(const Node *node);

/* Whether that depends on the attributes or regions of such an op, beyond its types. For docs/ops.md. */
bool lower_takes_only_some_forms(Op op);

/* An op that the NPU gets wrong outside a domain. The graph reports the extreme of its operand on each run. */
typedef struct {
  int layer; /* its Location.layer */
  double low, high;
} DomainCheck;

typedef struct {
  QnnGraph graph; /* the origin of a node is its Location.layer */
  /* Host work before the launch, such as turning a position into a mask. It takes the region's parameters, and its
   * results are the graph's inputs: float32, float16, int32 or bool. */
  const Region *prelude;
  /* The graph's outputs are the region's results, then one float for each check. */
  LIST(DomainCheck) checks;
  Choices choices;
  int vtcm_mb;               /* how much on-chip memory to ask for; 0 for all */
  bool assumes_visible_rows; /* a mask that hides a whole row makes an input NaN, unless exact_masks() is decided */
  int layer_out_of_range;    /* the Location.layer of an op with a constant that the NPU cannot hold, or -1 */
  int first_float_layer;     /* in a quantized graph, that of the first op that still needs floats; else -1 */
} Lowered;

Decision exact_masks(void);

/* lower_refusal() accepts every node of `region` that is not constant. The bytes of the graph's weights go into
 * `weights`, so that they can be freed early, and all else into `arena`. */
MUST_USE Status lower(Arena *arena, Arena *weights, const Region *region, Spelling spelling, Lowered *lowered);
