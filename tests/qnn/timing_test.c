/* QNN's profile of a launch. The simulator's figures are the host's time, but they come in the same events. */
#include "qnn/timing.h"

#include "qnn/graphs.h"

enum { WIDTH = 64, LAYERS = 2 };

static Status launch(void *session) {
  float x[WIDTH] = {1};
  float y[WIDTH];
  return qnn_session_execute(session, (const void *[]){x}, (void *[]){y});
}

static Status each_node_gets_its_cycles(void *arena) {
  QnnSession *session = NULL;
  TRY(compile_and_load(arena, target_called("SA8255"), shifting_graph(arena, 1, WIDTH, LAYERS), &session));
  int64_t cycles[LAYERS] = {0};
  QnnTiming timing = {LAYERS, cycles};
  TRY(qnn_time_launch(BACKEND_HTP, launch, session, &timing));
  CHECK(cycles[0] > 0 && cycles[1] > 0 && timing.cycles >= cycles[0] + cycles[1]);
  CHECK(qnn_launch_profile() == NULL);
  return OK;
}

int main(void) {
  return RUN_TESTS(TEST(each_node_gets_its_cycles));
}
