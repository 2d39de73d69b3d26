/* Adds tensors and nodes to a QNN graph, and makes each only once. */
#pragma once

#include "base/map.h"
#include "qnn/graph.h"

enum { NPU_RANK = 4, NO_TENSOR = -1 };

typedef struct {
  Arena *arena;
  QnnGraph graph;
  bool is_for_npu_floats;    /* so it may use the ops that the other backends, or integer kernels, lack */
  int origin;                /* of the nodes emitted next */
  Map made;                  /* from the hash of what a tensor holds to its id */
  LIST(QnnTensorId) sources; /* for each tensor, the one that it is a reshape of, or itself */
} Emitter;

typedef struct {
  int count;
  const QnnTensorId *at;
} Ids;

typedef struct {
  int count;
  const QnnParam *at;
} Params;

#define IDS(...) ((Ids){COUNT_OF(((const QnnTensorId[]){__VA_ARGS__})), (const QnnTensorId[]){__VA_ARGS__}})
#define PARAMS(...) ((Params){COUNT_OF(((const QnnParam[]){__VA_ARGS__})), (const QnnParam[]){__VA_ARGS__}})
#define NO_PARAMS ((Params){0})

QnnParam scalar_param(const char *name, QnnType type, double value);
QnnParam list_param(Emitter *e, const char *name, Ints values);
QnnParam table_param(Emitter *e, const char *name, QnnType type, Ints values, int columns);

bool op_is_named(const QnnNode *node, const char *op);       /* false for NULL */
bool is_product_node(const QnnNode *node);                   /* a matmul or a convolution */
QnnParam param_named(const QnnNode *node, const char *name); /* a scalar 0 if it is absent */

Ints tensor_shape(const Emitter *e, QnnTensorId tensor);
QnnType tensor_type(const Emitter *e, QnnTensorId tensor);

const QnnNode *tensor_maker(const Emitter *e, QnnTensorId x); /* NULL for an input or a constant */

/* The first input of the node that makes `x`, if its op is `op`; otherwise NO_TENSOR. */
QnnTensorId tensor_before(const Emitter *e, QnnTensorId x, const char *op);

QnnTensorId emit_tensor(Emitter *e, QnnTensor tensor);
QnnTensorId emit(Emitter *e, const char *op, Ids inputs, Params params, QnnType type, Ints shape);

/* A node whose result has the type and shape of its first input. */
QnnTensorId emit_like(Emitter *e, const char *op, Ids inputs, Params params);

/* A clamp that changes nothing, but keeps Qualcomm's compiler from joining the ops on its two sides. */
QnnTensorId emit_copy(Emitter *e, QnnTensorId x);
bool is_copy(const QnnNode *node);

QnnTensorId emit_reshape(Emitter *e, QnnTensorId x, Ints shape);

/* Reads `x` as an array of `shape`, which may have any rank, and permutes its axes. */
QnnTensorId emit_transpose(Emitter *e, QnnTensorId x, Ints shape, Ints permutation);

/* A copy of the graph with only what `outputs` need. Its first tensors are `inputs`, less those that are unused and so
 * set to NO_TENSOR, and its next are the outputs, in order. */
QnnGraph emit_finish(Emitter *e, QnnTensorId *inputs, int input_count, Ids outputs);

/* Without its unit axes, and with leading axes merged until its rank suits the NPU. */
Dims shape_within_rank(Ints shape, int rank);

/* The tensor that the graph makes for `key`, NO_TENSOR until it is set. Stays valid. */
QnnTensorId *emit_memo(Emitter *e, uint64_t key);
