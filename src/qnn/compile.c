/* Jobs wait in one queue for the whole process. A lane is a thread with its worker: it takes jobs until none has come
 * for a while, and then both end. */
#include "qnn/compile.h"

#include "base/cpu.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "base/os.h"
#include "base/trace.h"
#include "qnn/finalize.h"
#include "qnn/worker.h"

enum { IDLE_MS = 3000 };

/* Qualcomm's compiler needs several times a graph's weights in memory, so large graphs take turns. */
static const size_t MOST_WEIGHT_BYTES_AT_ONCE = (size_t)256 << 20U;

/* An idle worker holds about 50 MB. Once a graph with this much in weights is being compiled for use, its search is
 * over, and starting another worker would cost little beside that compile. */
static const size_t WEIGHT_BYTES_THAT_END_LANES = (size_t)4 << 20U;

/* The jobs of one call. */
typedef struct Batch {
  struct Batch *next;
  const QnnLibrary *library;
  QnnTarget target;
  const atomic_bool *cancelled;
  QnnJob *jobs;
  int count, started, finished;
} Batch;

typedef struct {
  pthread_mutex_t lock;
  pthread_cond_t changed;
  Batch *waiting; /* those with a job that has not started, oldest first */
  int lanes, busy_lanes;
  unsigned dismissals; /* each one ends the lanes of its time, as soon as they are idle */
  size_t busy_weight_bytes;
} Pool;

#define EMPTY_POOL \
  { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER }
static Pool pool = EMPTY_POOL;

/* A forked child has none of the lanes. */
static void forget_lanes(void) {
  pool = (Pool)EMPTY_POOL;
}

static void watch_for_forks(void) {
  os_on_fork(forget_lanes);
}

/* Returns false if nothing changed in that time. */
static bool wait_for_change(int milliseconds) {
  return os_wait_for(&pool.changed, &pool.lock, milliseconds);
}

static bool is_cancelled(const Batch *batch) {
  return batch->cancelled && *batch->cancelled;
}

static size_t weight_bytes(const QnnGraph *graph) {
  size_t total = 0;
  FOR_EACH (tensor, graph->tensors) total += tensor.data ? tensor.data->size : 0;
  return total;
}

static void withdraw(const Batch *batch) {
  Batch **link = &pool.waiting;
  while (*link && *link != batch) link = &(*link)->next;
  if (*link) *link = batch->next;
}

/* Returns false if there can be no worker. */
static bool ensure_worker(const Batch *batch, Peer *worker) {
  Status status = worker_summon(worker, batch->cancelled);
  if (!status) return true;
  if (!is_cancelled(batch)) log_printf(LOG_INFO, "compiling in this process: %s", status_message(status));
  status_destroy(status);
  return false;
}

/* With no `worker`, or one that cannot start, it compiles in this process. */
static void run_job(const Batch *batch, QnnJob *job, Peer *worker) {
  if (is_cancelled(batch)) return;
  job->status = qnn_graph_check(job->graph, &job->refused_node);
  if (job->status) return;
  int64_t start = trace_begin();
  if (worker && ensure_worker(batch, worker)) {
    worker_compile(worker, batch->library, batch->target, job, batch->cancelled);
  } else if (!is_cancelled(batch)) {
    qnn_finalize(batch->library, batch->target, (QnnWeightSource){0}, job);
  }
  trace_end(start, job->wants_binary ? "QNN compile" : "QNN price", batch->target.chip->name);
}

/* Runs the oldest job, if there is one that may start. Called with the lock held, and gives it up meanwhile. */
static bool run_next_job(Peer *worker) {
  Batch *batch = pool.waiting;
  if (!batch) return false;
  QnnJob *job = &batch->jobs[batch->started];
  size_t bytes = weight_bytes(job->graph);
  if (pool.busy_lanes && pool.busy_weight_bytes + bytes > MOST_WEIGHT_BYTES_AT_ONCE) return false;
  if (++batch->started == batch->count) withdraw(batch);
  pool.busy_lanes++;
  pool.busy_weight_bytes += bytes;
  if (job->wants_binary && bytes >= WEIGHT_BYTES_THAT_END_LANES) {
    pool.dismissals++;
    pthread_cond_broadcast(&pool.changed);
  }
  pthread_mutex_unlock(&pool.lock);
  run_job(batch, job, worker);
  pthread_mutex_lock(&pool.lock);
  pool.busy_lanes--;
  pool.busy_weight_bytes -= bytes;
  batch->finished++;
  pthread_cond_broadcast(&pool.changed);
  return true;
}

static void *run_lane(void *unused) {
  Peer worker = {0};
  pthread_mutex_lock(&pool.lock);
  for (unsigned dismissals = pool.dismissals;;) {
    if (run_next_job(&worker)) continue;
    if (!pool.waiting && pool.dismissals != dismissals) break;
    if (!wait_for_change(IDLE_MS) && !pool.waiting) break;
  }
  pool.lanes--;
  pthread_mutex_unlock(&pool.lock);
  if (worker.pid) status_destroy(peer_stop(&worker));
  return unused;
}

static void enqueue(Batch *batch) {
  int wanted = pool.busy_lanes + batch->count;
  Batch **link = &pool.waiting;
  for (; *link; link = &(*link)->next) wanted += (*link)->count - (*link)->started;
  *link = batch;
  int cores = cpu_count();
  for (pthread_t thread; pool.lanes < MIN(wanted, cores) && !pthread_create(&thread, NULL, run_lane, NULL);) {
    pthread_detach(thread);
    pool.lanes++;
  }
  pthread_cond_broadcast(&pool.changed);
}

static void run_batch(Batch *batch) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_for_forks);
  pthread_mutex_lock(&pool.lock);
  enqueue(batch);
  while (batch->finished < batch->count && !is_cancelled(batch)) {
    if (pool.lanes || !run_next_job(NULL)) wait_for_change(batch->cancelled ? CANCEL_CHECK_MS : IDLE_MS);
    pthread_mutex_unlock(&pool.lock);
    interrupt_poll();
    pthread_mutex_lock(&pool.lock);
  }
  withdraw(batch);
  pthread_cond_broadcast(&pool.changed);
  while (batch->finished < batch->started) wait_for_change(IDLE_MS);
  pthread_mutex_unlock(&pool.lock);
}

static void clear_results(QnnJob *job) {
  *job = (QnnJob){job->graph, job->wants_binary, job->part, .refused_node = -1};
}

static Status conclude(const Batch *batch) {
  if (!is_cancelled(batch)) return OK;
  for (QnnJob *job = batch->jobs; job < batch->jobs + batch->count; job++) {
    status_destroy(job->status);
    blob_release(job->binary);
    clear_results(job);
  }
  return status_error(STATUS_CANCELLED, "compilation was cancelled");
}

Status qnn_compile(QnnTarget target, QnnJob *jobs, int count, const atomic_bool *cancelled) {
  for (int i = 0; i < count; i++) clear_results(&jobs[i]);
  Batch batch = {.target = target, .cancelled = cancelled, .jobs = jobs, .count = count};
  TRY(qnn_library_open(options_library_dir(), target.backend, &batch.library));
  if (count) run_batch(&batch);
  return conclude(&batch);
}

Status qnn_compile_together(QnnTarget target, QnnJob *jobs, int count, const atomic_bool *cancelled) {
  for (int i = 0; i < count; i++) clear_results(&jobs[i]);
  Batch batch = {.target = target, .cancelled = cancelled, .jobs = jobs, .count = count};
  TRY(qnn_library_open(options_library_dir(), target.backend, &batch.library));
  Peer worker = {0};
  void *context = NULL;
  for (int i = 0; i < count && (i == 0 || !jobs[i - 1].status); i++) {
    jobs[i].part->context = &context;
    run_job(&batch, &jobs[i], &worker);
    jobs[i].part->context = NULL;
  }
  if (worker.pid) status_destroy(peer_stop(&worker));
  qnn_abandon(batch.library, context);
  return conclude(&batch);
}
