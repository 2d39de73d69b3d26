/* Compiling and running graphs on Qualcomm's simulator. */
#include <pthread.h>

#include "qnn/graphs.h"

static Status probe_names_the_release(void *arena) {
  (void)arena;
  QnnLibraryInfo info;
  TRY(qnn_library_probe(BACKEND_HTP, &info));
  CHECK(!strncmp(info.version, "v2.", 3) && info.is_simulator);
  return OK;
}

static Status weights_reach_the_graph_on_each_chip(void *arena) {
  const char *const chips[] = {"SA8255", "X Elite", "8 Elite Gen 5", "SA8255"};
  for (int i = 0; i < COUNT_OF(chips); i++)
    TRY(status_context(check_shifting(arena, target_called(chips[i])), "%s", chips[i]));
  return OK;
}

static Status float32_is_computed_in_half_precision(void *arena) {
  QnnSession *session = NULL;
  TRY(compile_and_load(arena, target_called("X Elite"), relu_graph(arena, INTS(2)), &session));
  float y[2];
  TRY(qnn_session_execute(session, (const void *[]){(float[]){-1, 4097}}, (void *[]){y}));
  CHECK(y[0] == 0 && y[1] != 4097 && fabsf(y[1] - 4097) < 4);
  return OK;
}

static Status ports_follow_the_ids_and_may_be_unused(void *arena) {
  QnnGraph graph = {0};
  QnnTensorId negated = add_tensor(arena, &graph, QNN_OUTPUT, INTS(1));
  QnnTensorId b = add_tensor(arena, &graph, QNN_INPUT, INTS(1));
  QnnTensorId unused = add_tensor(arena, &graph, QNN_INPUT, INTS(1));
  QnnTensorId a = add_tensor(arena, &graph, QNN_INPUT, INTS(1));
  QnnTensorId difference = add_tensor(arena, &graph, QNN_OUTPUT, INTS(1));
  add_node(arena, &graph, QOP_RELU, unused, -1, add_tensor(arena, &graph, QNN_INTERNAL, INTS(1)));
  add_node(arena, &graph, QOP_SUBTRACT, a, b, difference);
  add_node(arena, &graph, QOP_NEGATE, difference, -1, negated);
  QnnSession *session = NULL;
  TRY(compile_and_load(arena, target_called("SA8255"), &graph, &session));
  float y[2];
  TRY(qnn_session_execute(session, (const void *[]){&(float){2}, NULL, &(float){7}}, (void *[]){&y[0], &y[1]}));
  CHECK(fabsf(y[0] + 5) < 0.01F && fabsf(y[1] - 5) < 0.01F);
  return OK;
}

static Status a_node_may_have_two_outputs(void *arena) {
  QnnGraph graph = {0};
  QnnTensorId x = add_tensor(arena, &graph, QNN_INPUT, INTS(1, 5));
  QnnTensorId values = add_tensor(arena, &graph, QNN_OUTPUT, INTS(1, 2));
  QnnTensorId positions = add_tensor(arena, &graph, QNN_OUTPUT, INTS(1, 2));
  graph.tensors.at[positions].type = QNN_INT32;
  add_node(arena, &graph, QOP_TOP_K, x, -1, values);
  PUSH(arena, graph.nodes.at[0].outputs, positions);
  PUSH(arena, graph.nodes.at[0].params, (QnnParam){"k", QNN_UINT32, 2, -1});
  QnnSession *session = NULL;
  TRY(compile_and_load(arena, target_called("SA8255"), &graph, &session));
  float largest[2];
  int32_t at[2];
  TRY(qnn_session_execute(session, (const void *[]){(float[]){1, 7, -2, 9, 3}}, (void *[]){largest, at}));
  CHECK(fabsf(largest[0] - 9) < 0.01F && fabsf(largest[1] - 7) < 0.01F && at[0] == 3 && at[1] == 1);
  return OK;
}

static Status scalar_and_tensor_parameters_arrive(void *arena) {
  QnnGraph graph = {0};
  QnnTensorId x = add_tensor(arena, &graph, QNN_INPUT, INTS(2, 2));
  QnnTensorId turned = add_tensor(arena, &graph, QNN_INTERNAL, INTS(2, 2));
  QnnTensorId order = add_tensor(arena, &graph, QNN_STATIC, INTS(2));
  Blob *data = blob_in_arena(arena, 2 * sizeof(uint32_t));
  memcpy(data->data, (uint32_t[]){1, 0}, data->size);
  graph.tensors.at[order].type = QNN_UINT32;
  graph.tensors.at[order].data = data;
  add_node(arena, &graph, QOP_TRANSPOSE, x, -1, turned);
  PUSH(arena, graph.nodes.at[0].params, (QnnParam){"perm", .tensor = order});
  add_node(arena, &graph, QOP_SOFTMAX, turned, -1, add_tensor(arena, &graph, QNN_OUTPUT, INTS(2, 2)));
  PUSH(arena, graph.nodes.at[1].params, (QnnParam){"beta", QNN_FLOAT32, log(3), -1});
  QnnSession *session = NULL;
  TRY(compile_and_load(arena, target_called("SA8255"), &graph, &session));
  float y[4];
  TRY(qnn_session_execute(session, (const void *[]){(float[]){0, 5, 1, 5}}, (void *[]){y}));
  CHECK(fabsf(y[1] - 0.75F) < 0.01F && fabsf(y[2] - 0.5F) < 0.01F);
  return OK;
}

static Status damaged_binaries_are_refused(void *arena) {
  QnnTarget target = target_called("SA8255");
  QnnJob job = {relu_graph(arena, INTS(4)), .wants_binary = true};
  TRY(qnn_compile(target, &job, 1, NULL));
  TRY(job.status);
  Blob *binary = blob_give_to_arena(arena, job.binary);
  QnnSession *session = NULL;
  CHECK_FAILS(qnn_session_load(target, &(Blob){binary->data, 3}, &session), "damaged");
  CHECK_FAILS(qnn_session_load(target, &(Blob){binary->data, binary->size / 2}, &session), "damaged");
  enum { PAST_THE_PORTS = 128 };
  memset((char *)binary->data + PAST_THE_PORTS, 0, binary->size - PAST_THE_PORTS);
  CHECK_FAILS(qnn_session_load(target, binary, &session), "QNN could not load the context binary");
  return OK;
}

static Status launch_repeatedly(QnnSession *session) {
  for (int i = 0; i < 50; i++) {
    float x = (float)i;
    float y = -1;
    TRY(qnn_session_execute(session, (const void *[]){&x}, (void *[]){&y}));
    CHECK(fabsf(y - x) < 0.1F);
  }
  return OK;
}

static void *launch_on_thread(void *session) {
  return launch_repeatedly(session);
}

static Status threads_share_a_session(void *arena) {
  QnnSession *session = NULL;
  TRY(compile_and_load(arena, target_called("SA8255"), relu_graph(arena, INTS(1)), &session));
  pthread_t thread;
  CHECK(!pthread_create(&thread, NULL, launch_on_thread, session));
  Status ours = launch_repeatedly(session);
  void *theirs = NULL;
  pthread_join(thread, &theirs);
  return ours ? ours : theirs;
}

int main(void) {
  return RUN_TESTS(TEST(probe_names_the_release), TEST(weights_reach_the_graph_on_each_chip),
                   TEST(float32_is_computed_in_half_precision), TEST(ports_follow_the_ids_and_may_be_unused),
                   TEST(a_node_may_have_two_outputs), TEST(scalar_and_tensor_parameters_arrive),
                   TEST(damaged_binaries_are_refused), TEST(threads_share_a_session));
}
