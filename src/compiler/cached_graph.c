#include "compiler/cached_graph.h"

#include <string.h>

#include "base/log.h"
#include "lower/deferred.h"
#include "qnn/encode.h"
#include "qnn/targets.h"

Status hash_qnn_target(Hasher *hasher, QnnTarget target) {
  TRY(qnn_hash_library(hasher, target.backend));
  hasher_add_int(hasher, target.chip->id);
  hasher_add_int(hasher, qnn_target_vtcm_mb(target));
  return OK;
}

typedef struct {
  const QnnGraph *graph;
  Hasher hasher;
  Arena arena;
} Hashing;

static Status hash_graph(void *context) {
  Hashing *hashing = context;
  Ints words = qnn_graph_encode(&hashing->arena, hashing->graph);
  hasher_add(&hashing->hasher, words.at, (size_t)words.count * sizeof *words.at);
  FOR_EACH (tensor, hashing->graph->tensors) {
    if (tensor.data) hasher_add(&hashing->hasher, tensor.data->data, MIN(tensor.data->size, qnn_tensor_bytes(&tensor)));
  }
  Digest deferred = deferred_weights_digest(&hashing->arena, hashing->graph);
  hasher_add(&hashing->hasher, &deferred, sizeof deferred);
  return OK;
}

Status qnn_graph_key(QnnTarget target, const QnnGraph *graph, Digest *key) {
  Hashing hashing = {graph};
  TRY(hash_qnn_target(&hashing.hasher, target));
  Status status = arena_guard(hash_graph, &hashing);
  arena_clear(&hashing.arena);
  *key = hasher_digest(&hashing.hasher);
  return status;
}

/* The cost has an entry of its own, so that the binary is never copied. */
static Digest cost_key(Digest key) {
  return digest_of(&key, sizeof key);
}

/* A full NPU is no fault of the graph, so it fails the call. Any other failure goes to `job`. */
static Status load(QnnTarget target, QnnJob *job, QnnSession **session) {
  Status status = qnn_session_load(target, job->binary, session);
  if (status && status_code(status) == STATUS_EXHAUSTED) return status;
  job->status = status;
  return OK;
}

/* Leaves the job's binary NULL on a miss. */
static void fetch(Cache cache, Digest key, QnnJob *job) {
  Blob *cost = cache_get(cache, cost_key(key));
  job->binary = cost && cost->size == sizeof job->cost ? cache_get(cache, key) : NULL;
  if (job->binary) memcpy(&job->cost, cost->data, sizeof job->cost);
  blob_release(cost);
}

/* A large binary is then held as a mapping of its entry. */
static void store(Cache cache, Digest key, QnnJob *job) {
  cache_put(cache, key, job->binary->data, job->binary->size);
  cache_put(cache, cost_key(key), &job->cost, sizeof job->cost);
  Blob *mapped = job->binary->size >= SMALLEST_MAPPED_ENTRY ? cache_get(cache, key) : NULL;
  if (!mapped) return;
  blob_release(job->binary);
  job->binary = mapped;
}

static void drop_binary(QnnJob *job) {
  blob_release(job->binary);
  job->binary = NULL;
}

Status cached_graph_find(Cache cache, Digest key, QnnTarget target, QnnJob *job, QnnSession **session) {
  *job = (QnnJob){job->graph, .refused_node = -1};
  *session = NULL;
  fetch(cache, key, job);
  Status status = job->binary ? load(target, job, session) : OK;
  if (job->status) log_printf(LOG_INFO, "ignoring a cached graph: %s", status_message(job->status));
  status_destroy(job->status);
  job->status = OK;
  drop_binary(job);
  return status;
}

Status cached_graph_compile(Cache cache, Digest key, QnnTarget target, QnnJob *job, const atomic_bool *cancelled,
                            QnnSession **session) {
  *job = (QnnJob){job->graph, .wants_binary = true, .refused_node = -1};
  *session = NULL;
  TRY(qnn_compile(target, job, 1, cancelled));
  if (job->status) return OK;
  store(cache, key, job);
  Status status = load(target, job, session);
  if (job->status) cache_remove(cache, key);
  drop_binary(job);
  return status;
}

static Status file_key(QnnTarget target, const QnnJob *jobs, int count, Digest *key) {
  Hasher hasher = {0};
  for (const QnnJob *job = jobs; job < jobs + count; job++) {
    TRY(qnn_graph_key(target, job->graph, key));
    hasher_add(&hasher, key, sizeof *key);
    hasher_add_string(&hasher, job->part->name);
    hasher_add_int(&hasher, job->part->shares_weights);
    hasher_add_int(&hasher, *job->part->dlc_path != '\0');
    const char **name = job->part->port_names;
    FOR_EACH (tensor, job->graph->tensors) {
      if (tensor.role == QNN_INPUT || tensor.role == QNN_OUTPUT) hasher_add_string(&hasher, *name++);
    }
  }
  *key = hasher_digest(&hasher);
  return OK;
}

static Digest part_key(Digest key, int position) {
  uint64_t words[] = {key.low, key.high, (uint64_t)position};
  return digest_of(words, sizeof words);
}

Status cached_file_compile(Cache cache, QnnTarget target, QnnJob *jobs, int count, const atomic_bool *cancelled,
                           Digest *key) {
  if (cache.folder) TRY(file_key(target, jobs, count, key));
  bool has_all = true;
  for (int i = 0; i < count; i++) {
    jobs[i] = (QnnJob){jobs[i].graph, .wants_binary = true, .part = jobs[i].part, .refused_node = -1};
    if (has_all) fetch(cache, part_key(*key, i), &jobs[i]);
    has_all = jobs[i].binary != NULL;
  }
  if (has_all) return OK;
  for (int i = 0; i < count; i++) drop_binary(&jobs[i]);
  TRY(qnn_compile_together(target, jobs, count, cancelled));
  for (int i = 0; i < count && !jobs[i].status; i++) store(cache, part_key(*key, i), &jobs[i]);
  return OK;
}

static void destroy_session(void *session) {
  qnn_session_destroy(session);
}

void session_give_to_arena(Arena *arena, QnnSession *session) {
  arena_defer(arena, destroy_session, session);
}
