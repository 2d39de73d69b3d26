/* Adds tensors and nodes to a QNN graph, and makes each only once. */
#pragma once

#include "base/map.h"
#include "qnn/graph.h"

enum { NPU_RANK = 4 };

/* The HTP holds float activations in blocks of 8 rows by 4 columns by 32 channels of an image. */
enum { BLOCK_HEIGHT = 8, BLOCK_WIDTH = 4, BLOCK_DEPTH = 32 };

typedef struct {
  Arena *arena;
  QnnGraph graph;
  bool is_for_htp;           /* so it may use the ops that the other backends lack */
  int origin;                /* of the nodes emitted next */
  Map made;                  /* from what a tensor holds to its id */
  Map transposes;            /* from a tensor that emit_transpose() made to where its elements came from */
  LIST(QnnTensorId) sources; /* for each tensor, the one that it is a reshape of, or itself */
  LIST(int) makers;          /* for each tensor, the position of its node, or -1 */
} Emitter;

typedef struct {
  int count;
  const QnnParam *at;
} Params;

#define PARAMS(...) ((Params){COUNT_OF(((const QnnParam[]){__VA_ARGS__})), (const QnnParam[]){__VA_ARGS__}})
#define PARAMS_OF(node) ((Params){(node)->params.count, (node)->params.at})
#define NO_PARAMS ((Params){0})

QnnParam scalar_param(const char *name, QnnType type, double value);
QnnParam list_param(Emitter *e, const char *name, Ints values);
QnnParam table_param(Emitter *e, const char *name, QnnType type, Ints values, int columns);

/* The numbers of a parameter that is a list or a table; none if it is absent. */
Dims list_named(const Emitter *e, const QnnNode *node, const char *name);

Ints tensor_shape(const Emitter *e, QnnTensorId tensor);
QnnType tensor_type(const Emitter *e, QnnTensorId tensor);
int64_t width_of(const Emitter *e, QnnTensorId tensor); /* the size of its last axis */
int64_t rows_of(const Emitter *e, QnnTensorId tensor);  /* the product of the others */

const QnnNode *tensor_maker(const Emitter *e, QnnTensorId x); /* NULL for an input or a constant */

/* The first input of the node that makes `x`, if its op is `op`; otherwise NO_TENSOR. */
QnnTensorId tensor_before(const Emitter *e, QnnTensorId x, QnnOp op);

QnnTensorId before_reshapes(const Emitter *e, QnnTensorId x);

QnnTensorId emit_tensor(Emitter *e, QnnTensor tensor);

/* Adds a node whose outputs, of which there may be several, have been emitted already. */
void emit_node(Emitter *e, QnnOp op, Ids inputs, Params params, Ids outputs);

/* These add a node with one output, and return that. If there is such a node already, they return its output. */
QnnTensorId emit_making(Emitter *e, QnnOp op, Ids inputs, Params params, QnnTensor output);
QnnTensorId emit(Emitter *e, QnnOp op, Ids inputs, Params params, QnnType type, Ints shape);

/* The output has the type, the encoding and the shape of the first input. */
QnnTensorId emit_like(Emitter *e, QnnOp op, Ids inputs, Params params);

QnnTensorId emit_clamp(Emitter *e, QnnTensorId x, double low, double high);

/* An op that changes nothing to speak of, but keeps Qualcomm's compiler from joining the ops on its two sides. For
 * floats it is a clamp at float16's limits. In fixed point that would vanish, so it is a minimum with the last level
 * but one, or a rectifier that changes nothing. */
QnnTensorId emit_copy(Emitter *e, QnnTensorId x);
bool is_float_copy(const QnnNode *node);

/* One part is returned as it is. */
QnnTensorId emit_concat(Emitter *e, Ids parts, int axis);

QnnTensorId emit_reshape(Emitter *e, QnnTensorId x, Ints shape);

/* Reads `x` as an array of `shape`, which may have any rank, and permutes its axes. It is in transpose.c. */
QnnTensorId emit_transpose(Emitter *e, QnnTensorId x, Ints shape, Ints permutation);

/* The graph of what `outputs` need. Its first tensors are `inputs`, and its next the outputs, in order. */
QnnGraph emit_finish(Emitter *e, Ids inputs, Ids outputs);

/* By tensor id, whether `outputs` depend on it. */
const bool *find_needed_tensors(Emitter *e, Ids outputs);

/* Without its unit axes, and with leading axes merged until its rank suits the NPU. */
Dims shape_within_rank(Ints shape, int rank);

/* What a memo is of. Each key starts with one of these. */
typedef enum { MEMO_NODE, MEMO_PARAMETER, MEMO_CONSTANT, MEMO_INPUT, MEMO_CONVERSION } MemoKind;

/* The tensor that the graph makes for `key`, NO_TENSOR until it is set. Stays valid. */
QnnTensorId *emit_memo(Emitter *e, Ints key);
