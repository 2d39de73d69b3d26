/* Small QNN graphs for the tests. */
#pragma once

#include <math.h>

#include "check.h"
#include "qnn/session.h"

#ifdef __SANITIZE_THREAD__
/* The simulator's threads synchronise in code that ThreadSanitizer cannot see. */
__attribute__((visibility("default"))) const char *__tsan_default_suppressions(void);
const char *__tsan_default_suppressions(void) {
  return "race:libQnnHtp.so\n";
}
#endif

static inline QnnTarget target_called(const char *soc) {
  QnnTarget target = {BACKEND_HTP};
  status_destroy(chip_find(soc, &target.chip));
  return target;
}

static inline QnnTensorId add_tensor(Arena *arena, QnnGraph *graph, QnnRole role, Ints shape) {
  PUSH(arena, graph->tensors, (QnnTensor){role, QNN_FLOAT32, ints_copy(arena, shape)});
  return graph->tensors.count - 1;
}

/* With `b` negative, the node has one input. */
static inline void add_node(Arena *arena, QnnGraph *graph, QnnOp op, QnnTensorId a, QnnTensorId b, QnnTensorId result) {
  QnnNode node = {op};
  PUSH(arena, node.inputs, a);
  if (b >= 0) PUSH(arena, node.inputs, b);
  PUSH(arena, node.outputs, result);
  PUSH(arena, graph->nodes, node);
}

static inline QnnGraph *relu_graph(Arena *arena, Ints shape) {
  QnnGraph *graph = NEW(arena, QnnGraph);
  QnnTensorId x = add_tensor(arena, graph, QNN_INPUT, shape);
  add_node(arena, graph, QOP_RELU, x, -1, add_tensor(arena, graph, QNN_OUTPUT, shape));
  return graph;
}

/* Multiplies [rows, width] by `layers` matrices, the nth of which moves every column n places to the right. */
static inline QnnGraph *shifting_graph(Arena *arena, int rows, int width, int layers) {
  QnnGraph *graph = NEW(arena, QnnGraph);
  QnnTensorId x = add_tensor(arena, graph, QNN_INPUT, INTS(rows, width));
  for (int n = 1; n <= layers; n++) {
    QnnTensorId matrix = add_tensor(arena, graph, QNN_STATIC, INTS(width, width));
    Blob *data = blob_in_arena(arena, qnn_tensor_bytes(&graph->tensors.at[matrix]));
    float *values = memset(data->data, 0, data->size);
    for (int i = 0; i < width; i++) values[(i * width) + ((i + n) % width)] = 1;
    graph->tensors.at[matrix].data = data;
    QnnTensorId y = add_tensor(arena, graph, n == layers ? QNN_OUTPUT : QNN_INTERNAL, INTS(rows, width));
    add_node(arena, graph, QOP_MATMUL, x, matrix, y);
    x = y;
  }
  return graph;
}

static inline void destroy_session(void *session) {
  qnn_session_destroy(session);
}

/* The arena owns the session. */
static inline Status compile_and_load(Arena *arena, QnnTarget target, const QnnGraph *graph, QnnSession **session) {
  QnnJob job = {graph, .wants_binary = true};
  TRY(qnn_compile(target, &job, 1, NULL));
  TRY(job.status);
  Status status = qnn_session_load(target, job.binary, session);
  blob_release(job.binary);
  if (!status) arena_defer(arena, destroy_session, *session);
  return status;
}

/* Compiles and runs a shifting graph whose weights are too large to be sent to a worker up front. */
static inline Status check_shifting(Arena *arena, QnnTarget target) {
  enum { WIDTH = 256, LAYERS = 3, SHIFT = 1 + 2 + 3 };
  QnnSession *session = NULL;
  TRY(compile_and_load(arena, target, shifting_graph(arena, 1, WIDTH, LAYERS), &session));
  float x[WIDTH];
  float y[WIDTH];
  for (int i = 0; i < WIDTH; i++) x[i] = (float)i;
  TRY(qnn_session_execute(session, (const void *[]){x}, (void *[]){y}));
  for (int i = 0; i < WIDTH; i++) CHECK(fabsf(y[(i + SHIFT) % WIDTH] - x[i]) <= 1e-3F * x[i]);
  return OK;
}
