#include "compiler/launch_cost.h"

#include <math.h>
#include <string.h>

#include "base/log.h"
#include "base/os.h"
#include "compiler/cached_graph.h"
#include "compiler/measure.h"
#include "passes/place.h"

/* The launch that LAUNCH_MULTIPLY_ADDS stands for, and how far another one may move that threshold. */
static const double USUAL_LAUNCH_SECONDS = 0.2e-3;
static const double LARGEST_CORRECTION = 16;

/* The fixed part of the times that Qualcomm publishes, by the fits in python/jax_qnn/_report/silicon.py. The X Elite's
 * is the usual one. */
static double published_launch_seconds(const Chip *chip) {
  enum { SNAPDRAGON_8_GEN_3 = 57, QCS9075 = 77 };
  if (chip->id == SNAPDRAGON_8_GEN_3) return 46e-6;
  return chip->id == QCS9075 ? 165e-6 : USUAL_LAUNCH_SECONDS;
}

typedef struct {
  QnnTarget target;
  double seconds;
  Arena arena;
} LaunchTiming;

/* One op on a few numbers: all that it costs is its launch. */
static QnnGraph smallest_graph(Arena *arena) {
  QnnGraph graph = {0};
  QnnNode node = {QOP_RELU};
  Ints shape = ints_copy(arena, INTS(1, 8));
  PUSH(arena, graph.tensors, (QnnTensor){QNN_INPUT, QNN_FLOAT32, shape});
  PUSH(arena, graph.tensors, (QnnTensor){QNN_OUTPUT, QNN_FLOAT32, shape});
  PUSH(arena, node.inputs, 0);
  PUSH(arena, node.outputs, 1);
  PUSH(arena, graph.nodes, node);
  return graph;
}

static Status time_smallest_graph(void *context) {
  LaunchTiming *timing = context;
  Hasher hasher = {0};
  TRY(hash_qnn_target(&hasher, timing->target));
  hasher_add_string(&hasher, "seconds of a launch");
  hasher_add_int(&hasher, timing->target.power);
  Blob *stored = blob_give_to_arena(&timing->arena, cache_get(cache_of_process(), hasher_digest(&hasher)));
  if (stored && stored->size == sizeof timing->seconds) {
    memcpy(&timing->seconds, stored->data, stored->size);
    return OK;
  }
  QnnGraph graph = smallest_graph(&timing->arena);
  QnnJob job = {&graph};
  QnnSession *session = NULL;
  TRY(cached_graph_compile((Cache){0}, (Digest){0}, timing->target, &job, NULL, &session));
  TRY(job.status);
  session_give_to_arena(&timing->arena, session);
  TRY(time_launches(&timing->arena, &graph, session, &timing->seconds));
  cache_put(cache_of_process(), hasher_digest(&hasher), &timing->seconds, sizeof timing->seconds);
  return OK;
}

/* Each power mode has its own, since waking the NPU is most of a launch. */
static double launch_seconds(QnnTarget target) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static double known[POWER_DEFAULT + 1];
  pthread_mutex_lock(&lock);
  if (known[target.power] == 0) {
    LaunchTiming timing = {target, published_launch_seconds(target.chip)};
    Status status = arena_guard(time_smallest_graph, &timing);
    arena_clear(&timing.arena);
    if (status) log_printf(LOG_INFO, "cannot time a launch: %s", status_message(status));
    if (!status) log_printf(LOG_INFO, "a launch takes %.0f us", timing.seconds * 1e6);
    status_destroy(status);
    known[target.power] = timing.seconds;
  }
  double seconds = known[target.power];
  pthread_mutex_unlock(&lock);
  return seconds;
}

double launch_multiply_adds(QnnTarget target) {
  double seconds = can_measure(target) ? launch_seconds(target) : published_launch_seconds(target.chip);
  double correction = seconds / USUAL_LAUNCH_SECONDS;
  return LAUNCH_MULTIPLY_ADDS * fmin(fmax(correction, 1 / LARGEST_CORRECTION), LARGEST_CORRECTION);
}

bool repays_a_launch(QnnTarget target, double multiply_adds) {
  return multiply_adds >= LAUNCH_MULTIPLY_ADDS / LARGEST_CORRECTION && multiply_adds >= launch_multiply_adds(target);
}
