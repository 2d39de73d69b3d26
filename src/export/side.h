/* Lowers side work to QNN nodes. What depends on one position becomes a row of a table. The rest runs as int32 or
 * float16 arithmetic, where the NPU has the op, and through a table otherwise. */
#pragma once

#include "export/obstacles.h"
#include "export/tables.h"
#include "lower/emit.h"

typedef struct {
  Emitter *emitter;
  const Region *region;
  const Bounds *bounds;
  const Lookup *lookups;
  QnnTensorId *tensors; /* by value id: the value in row-major order, or NO_TENSOR */
  Obstacles *obstacles;
} Side;

/* Whether side_tensor() can do the node without a table. */
bool side_has_kernel(const Node *node);

/* The caller then sets the tensors of the parameters. */
Side side_begin(Emitter *emitter, const Region *region, const Bounds *of_params, Obstacles *obstacles);

/* The value as a tensor of any shape and type. Where that cannot be made, it adds an obstacle. */
QnnTensorId side_tensor(Side *side, const Value *value);

/* True only if the ranges of the inputs prove it. */
bool side_is_never_zero(const Side *side, const Value *value);

/* `x` in another type and shape. */
QnnTensorId emit_as(Emitter *e, QnnTensorId x, QnnType type, Ints shape);
