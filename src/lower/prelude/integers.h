/* Lowers the work of a prelude, for a graph that has no host to do it: indices, masks and rotary angles. What depends
 * on one position becomes a row of a table. The rest runs as int32 or float16 arithmetic where the NPU has the op, and
 * through a table otherwise. */
#pragma once

#include "lower/emit.h"
#include "lower/obstacles.h"
#include "lower/prelude/tables.h"

typedef struct {
  Emitter *emitter;
  const Region *region;
  const Bounds *bounds;
  const TableKey *table_keys;
  QnnTensorId *tensors; /* by value id: the value in row-major order, or NO_TENSOR */
  Obstacles *obstacles;
  bool has_floats;
} Prelude;

/* Whether prelude_tensor() can do the node without a table. */
bool prelude_has_kernel(const Node *node);

/* The caller then sets the tensors of the parameters. */
Prelude prelude_begin(Emitter *emitter, const Region *region, const Bounds *of_params, bool has_floats,
                      Obstacles *obstacles);

/* The value as a tensor of any shape and type. Where that cannot be made, it adds an obstacle. */
QnnTensorId prelude_tensor(Prelude *p, const Value *value);

/* True only if the ranges of the inputs prove it. */
bool prelude_is_never_zero(const Prelude *p, const Value *value);

/* `x` in another type and shape. */
QnnTensorId emit_as(Emitter *e, QnnTensorId x, QnnType type, Ints shape);
