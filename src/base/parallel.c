/* The thread pool behind parallel_for(). */
#include "base/parallel.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "base/cpu.h"
#include "base/os.h"
#include "base/workspace.h"

enum {
  MOST_THREADS = 64,
  SHARES_PER_THREAD = 4,     /* so that a thread that starts late leaves its work to the others */
  SHORTEST_SHARE_NS = 15000, /* anything shorter loses more to handing over than it gains */
  SPINS = 4000,              /* about 100 us: long enough to catch the next op of a program without sleeping */
};

typedef struct {
  ParallelTask task;
  const void *context;
  int64_t count, share;
  FloatMode mode;
  Workspace *workspace;
  atomic_int_least64_t next;
  _Atomic(Status) failure;
} Job;

static struct {
  pthread_once_t once;
  pthread_mutex_t lock;
  pthread_cond_t posted;
  int width;
  atomic_bool is_taken;
  _Atomic(Job *) job;
  atomic_uint generation; /* counts the jobs posted */
  atomic_int visitors;    /* workers that may be looking at `job` */
  atomic_int sleepers;
} pool = {PTHREAD_ONCE_INIT, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

static void work_on(Job *job) {
  for (int64_t start = 0; (start = atomic_fetch_add(&job->next, job->share)) < job->count;) {
    Status status = job->task(job->context, start, MIN(start + job->share, job->count));
    if (status) status_destroy(atomic_exchange(&job->failure, status));
  }
}

static void wait_for_job_after(unsigned seen) {
  for (int spin = 0; spin < SPINS; spin++) {
    if (atomic_load(&pool.generation) != seen) return;
    cpu_relax();
  }
  pthread_mutex_lock(&pool.lock);
  pool.sleepers++;
  while (atomic_load(&pool.generation) == seen) pthread_cond_wait(&pool.posted, &pool.lock);
  pool.sleepers--;
  pthread_mutex_unlock(&pool.lock);
}

static void *worker(void *unused) {
  for (;;) {
    unsigned seen = atomic_load(&pool.generation);
    pool.visitors++;
    Job *job = atomic_load(&pool.job);
    if (job) {
      float_mode_set(job->mode);
      workspace_enter(job->workspace);
      work_on(job);
      workspace_enter(NULL);
    }
    pool.visitors--;
    wait_for_job_after(seen);
  }
  return unused;
}

/* A forked child has none of the threads. */
static void forget_workers(void) {
  pool.width = 1;
}

static void start_workers(void) {
  int wanted = cpu_count();
  for (pool.width = 1; pool.width < MIN(wanted, MOST_THREADS); pool.width++) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, worker, NULL) != 0) break;
    pthread_detach(thread);
  }
  os_on_fork(forget_workers);
}

int parallel_width(void) {
  pthread_once(&pool.once, start_workers);
  return pool.width;
}

static void post(Job *job) {
  atomic_store(&pool.job, job);
  pool.generation++;
  if (atomic_load(&pool.sleepers) == 0) return;
  pthread_mutex_lock(&pool.lock);
  pthread_cond_broadcast(&pool.posted);
  pthread_mutex_unlock(&pool.lock);
}

static void withdraw(void) {
  atomic_store(&pool.job, NULL);
  int spins = 0;
  while (atomic_load(&pool.visitors) > 0) {
    if (spins < SPINS) {
      spins++;
      cpu_relax();
    } else {
      sched_yield();
    }
  }
}

Status parallel_for(int64_t count, int64_t cost, ParallelTask task, const void *context) {
  double worthwhile_shares = (double)count * (double)cost / (1000.0 * SHORTEST_SHARE_NS);
  if (count < 2 || worthwhile_shares < 2 || parallel_width() == 1 || atomic_exchange(&pool.is_taken, true)) {
    return count > 0 ? task(context, 0, count) : OK;
  }
  int64_t shares = (int64_t)MIN(worthwhile_shares, (double)(pool.width * SHARES_PER_THREAD));
  Job job = {task, context, count, (count + shares - 1) / shares, float_mode(), workspace_current()};
  post(&job);
  work_on(&job);
  withdraw();
  atomic_store(&pool.is_taken, false);
  return job.failure;
}
