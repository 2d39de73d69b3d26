/* Jobs wait in a pool's queue, for the whole process. A lane is a thread with its worker: it takes jobs until none has
 * come for a while, and then both end. */
#include "qnn/compile.h"

#include "base/cpu.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "base/os.h"
#include "base/recycler.h"
#include "base/trace.h"
#include "qnn/binary.h"
#include "qnn/finalize.h"
#include "qnn/targets.h"
#include "qnn/worker.h"

enum { IDLE_MS = 3000 };

/* Each process that opens the NPU takes one of its sessions. Some boards have four, and the system takes some of them.
 */
enum { MOST_LANES_ON_THE_NPU = 1 };

/* Qualcomm's compiler needs several times a graph's weights in memory, so large graphs take turns. */
static const size_t MOST_WEIGHT_BYTES_AT_ONCE = (size_t)256 << 20U;

/* An idle worker holds about 50 MB. Once a graph with this much in weights is being compiled for use, its search is
 * over, and starting another worker would cost little beside that compile. */
static const size_t WEIGHT_BYTES_THAT_END_LANES = (size_t)4 << 20U;

/* Lowering so many weights has left large blocks for reuse, which would lie idle while the worker needs the memory. */
static const size_t WEIGHT_BYTES_THAT_NEED_ROOM = (size_t)64 << 20U;

/* The jobs of one call. */
typedef struct Batch {
  struct Batch *next;
  const QnnLibrary *library;
  QnnPurpose purpose;
  QnnRoute route;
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
/* The workers of the first open a real NPU. Those of the second do not, so they may load another HTP library. */
static Pool npu_pool = EMPTY_POOL;
static Pool host_pool = EMPTY_POOL;

/* A forked child has none of the lanes. */
static void forget_lanes(void) {
  npu_pool = (Pool)EMPTY_POOL;
  host_pool = (Pool)EMPTY_POOL;
}

static void watch_for_forks(void) {
  os_on_fork(forget_lanes);
}

/* Returns false if nothing changed in that time. */
static bool wait_for_change(Pool *pool, int milliseconds) {
  return os_wait_for(&pool->changed, &pool->lock, milliseconds);
}

static bool is_cancelled(const Batch *batch) {
  return batch->cancelled && *batch->cancelled;
}

static size_t weight_bytes(const QnnGraph *graph) {
  size_t total = 0;
  FOR_EACH (tensor, graph->tensors) total += tensor.data ? tensor.data->size : 0;
  return total;
}

static void withdraw(Pool *pool, const Batch *batch) {
  Batch **link = &pool->waiting;
  while (*link && *link != batch) link = &(*link)->next;
  if (*link) *link = batch->next;
}

/* A worker that does not start, or cannot open the NPU, is no fault of the graph. Consumes `absence`, which says why.
 */
static void compile_without_worker(const Batch *batch, QnnJob *job, Status absence) {
  bool needs_the_very_chip = batch->purpose == QNN_TO_EXPORT || !job->wants_binary; /* for a file, or for its cost */
  if (batch->route.is_offline && needs_the_very_chip) {
    job->status = status_context(absence, "only Qualcomm's x86-64 library compiles for another chip than this one");
    return;
  }
  if (absence) log_printf(LOG_INFO, "compiling in this process: %s", status_message(absence));
  status_destroy(absence);
  qnn_finalize(batch->library, qnn_local_target(batch->library, batch->route.target), (QnnWeightSource){0}, job);
}

/* `worker` may be NULL. */
static void run_job(const Batch *batch, QnnJob *job, Peer *worker) {
  if (is_cancelled(batch)) return;
  job->status = qnn_graph_check(job->graph, &job->refused_node);
  if (job->status) return;
  if (weight_bytes(job->graph) >= WEIGHT_BYTES_THAT_NEED_ROOM) recycler_release();
  int64_t start = trace_begin();
  QnnTarget target = batch->route.target;
  Status absence = worker ? worker_summon(worker, batch->route.folder, target.backend, batch->cancelled) : OK;
  if (worker && !absence) {
    worker_compile(worker, target, job, batch->cancelled);
  } else if (is_cancelled(batch)) {
    status_destroy(absence);
  } else {
    compile_without_worker(batch, job, absence);
  }
  if (job->binary) qnn_warn_if_too_large(((const QnnBinaryHeader *)job->binary->data)->context_size);
  trace_end(start, job->wants_binary ? "QNN compile" : "QNN price", target.chip->name);
}

/* Runs the oldest job, if there is one that may start. Called with the lock held, and gives it up meanwhile. */
static bool run_next_job(Pool *pool, Peer *worker) {
  Batch *batch = pool->waiting;
  if (!batch) return false;
  QnnJob *job = &batch->jobs[batch->started];
  size_t bytes = weight_bytes(job->graph);
  if (pool->busy_lanes && pool->busy_weight_bytes + bytes > MOST_WEIGHT_BYTES_AT_ONCE) return false;
  if (++batch->started == batch->count) withdraw(pool, batch);
  pool->busy_lanes++;
  pool->busy_weight_bytes += bytes;
  if (job->wants_binary && bytes >= WEIGHT_BYTES_THAT_END_LANES) {
    pool->dismissals++;
    pthread_cond_broadcast(&pool->changed);
  }
  pthread_mutex_unlock(&pool->lock);
  run_job(batch, job, worker);
  pthread_mutex_lock(&pool->lock);
  pool->busy_lanes--;
  pool->busy_weight_bytes -= bytes;
  batch->finished++;
  pthread_cond_broadcast(&pool->changed);
  return true;
}

static void *run_lane(void *context) {
  Pool *pool = context;
  Peer worker = {0};
  pthread_mutex_lock(&pool->lock);
  for (unsigned dismissals = pool->dismissals;;) {
    if (run_next_job(pool, &worker)) continue;
    if (!pool->waiting && pool->dismissals != dismissals) break;
    if (!wait_for_change(pool, IDLE_MS) && !pool->waiting) break;
  }
  pool->lanes--;
  pthread_mutex_unlock(&pool->lock);
  if (worker.pid) status_destroy(peer_stop(&worker));
  return NULL;
}

static void enqueue(Pool *pool, Batch *batch) {
  int wanted = pool->busy_lanes + batch->count;
  Batch **link = &pool->waiting;
  for (; *link; link = &(*link)->next) wanted += (*link)->count - (*link)->started;
  *link = batch;
  int most = pool == &npu_pool ? MOST_LANES_ON_THE_NPU : cpu_count();
  for (pthread_t thread; pool->lanes < MIN(wanted, most) && !pthread_create(&thread, NULL, run_lane, pool);) {
    pthread_detach(thread);
    pool->lanes++;
  }
  pthread_cond_broadcast(&pool->changed);
}

static void run_batch(Batch *batch) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_for_forks);
  Pool *pool = batch->library->chip && !batch->route.is_offline ? &npu_pool : &host_pool;
  pthread_mutex_lock(&pool->lock);
  enqueue(pool, batch);
  while (batch->finished < batch->count && !is_cancelled(batch)) {
    if (pool->lanes || !run_next_job(pool, NULL)) wait_for_change(pool, batch->cancelled ? CANCEL_CHECK_MS : IDLE_MS);
    pthread_mutex_unlock(&pool->lock);
    interrupt_poll();
    pthread_mutex_lock(&pool->lock);
  }
  withdraw(pool, batch);
  pthread_cond_broadcast(&pool->changed);
  while (batch->finished < batch->started) wait_for_change(pool, IDLE_MS);
  pthread_mutex_unlock(&pool->lock);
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

static Status prepare(Batch *batch, QnnTarget target) {
  for (int i = 0; i < batch->count; i++) clear_results(&batch->jobs[i]);
  TRY(qnn_library_open(options_library_dir(), target.backend, &batch->library));
  return qnn_route(batch->library, target, batch->purpose, &batch->route);
}

Status qnn_compile(QnnTarget target, QnnJob *jobs, int count, const atomic_bool *cancelled) {
  Batch batch = {.purpose = QNN_TO_CHECK, .cancelled = cancelled, .jobs = jobs, .count = count};
  for (int i = 0; i < count; i++) {
    if (jobs[i].wants_binary) batch.purpose = QNN_TO_RUN;
  }
  TRY(prepare(&batch, target));
  if (count) run_batch(&batch);
  return conclude(&batch);
}

Status qnn_compile_together(QnnTarget target, QnnJob *jobs, int count, const atomic_bool *cancelled) {
  bool is_for_dlc = count > 0 && *jobs->part->dlc_path; /* then the binary only checks the graph, and is not kept */
  Batch batch = {
      .purpose = is_for_dlc ? QNN_TO_CHECK : QNN_TO_EXPORT, .cancelled = cancelled, .jobs = jobs, .count = count};
  TRY(prepare(&batch, target));
  Peer worker = {0};
  void *context = NULL; /* once it is in this process, the later parts must be compiled here too */
  for (int i = 0; i < count && (i == 0 || !jobs[i - 1].status); i++) {
    jobs[i].part->context = &context;
    run_job(&batch, &jobs[i], context ? NULL : &worker);
    jobs[i].part->context = NULL;
  }
  if (worker.pid) status_destroy(peer_stop(&worker));
  qnn_abandon(batch.library, context);
  return conclude(&batch);
}
