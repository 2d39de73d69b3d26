/* Jobs, their costs and their failures, and the life of the workers that run them. */
#include <dirent.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/cpu.h"
#include "qnn/graphs.h"

enum { MOST_WORKERS = 256, POLL_US = 2000, MOST_POLLS = 30000 };

typedef struct {
  int count;
  int at[MOST_WORKERS];
} Pids;

/* This test's children in one of `states`: 'R' runs, 'S' sleeps, 'T' is stopped, 'Z' is dead. */
static Pids workers(const char *states) {
  Pids pids = {0};
  DIR *processes = opendir("/proc");
  for (struct dirent *entry; processes && (entry = readdir(processes)) && pids.count < MOST_WORKERS;) {
    char text[512];
    (void)snprintf(text, sizeof text, "/proc/%s/stat", entry->d_name);
    FILE *file = fopen(text, "r");
    if (!file) continue;
    const char *fields = fgets(text, sizeof text, file) ? strrchr(text, ')') : NULL; /* ") state parent" */
    (void)fclose(file);
    if (fields && strchr(states, fields[2]) && strtol(fields + 3, NULL, 10) == getpid()) {
      pids.at[pids.count++] = (int)strtol(entry->d_name, NULL, 10);
    }
  }
  if (processes) closedir(processes);
  return pids;
}

static void signal_workers(const char *states, int number) {
  Pids pids = workers(states);
  FOR_EACH (pid, pids) kill(pid, number);
}

static Status wait_until_no_worker(const char *states) {
  for (int i = 0; i < MOST_POLLS && workers(states).count; i++) usleep(POLL_US);
  CHECK(!workers(states).count);
  return OK;
}

static Status price(const char *soc, int vtcm_mb, const QnnGraph *graph, QnnCost *cost) {
  QnnTarget target = target_called(soc);
  target.vtcm_mb = vtcm_mb;
  QnnJob job = {graph};
  TRY(qnn_compile(target, &job, 1, NULL));
  CHECK(!job.binary);
  *cost = job.cost;
  return job.status;
}

static Status cost_follows_the_graph_the_chip_and_its_memory(void *arena) {
  const QnnGraph *graph = shifting_graph(arena, 64, 256, 1);
  QnnCost first;
  QnnCost other;
  TRY(price("SA8255", 0, graph, &first));
  CHECK(0 < first.cycles_low && first.cycles_low < first.cycles && first.cycles < first.cycles_high);
  CHECK(first.read_bytes >= 256L * 256 * 2 && first.write_bytes >= 64L * 256 * 2);
  TRY(price("X Elite", 0, graph, &other));
  CHECK(other.cycles == 0);
  TRY(price("SA8797", 0, graph, &other));
  CHECK(other.cycles > 0 && other.cycles != first.cycles);
  TRY(price("SA8255", 0, graph, &other));
  CHECK(!memcmp(&first, &other, sizeof first));
  TRY(price("SA8255", 0, shifting_graph(arena, 64, 256, 4), &other));
  CHECK(other.cycles > first.cycles);
  const QnnGraph *large = shifting_graph(arena, 1024, 512, 2);
  TRY(price("SA8255", 0, large, &first));
  TRY(price("SA8255", 1, large, &other));
  CHECK(other.cycles != first.cycles);
  return OK;
}

static Status a_refusal_fails_one_job_and_names_its_node(void *arena) {
  QnnGraph *refused = shifting_graph(arena, 2, 256, 3);
  refused->nodes.at[1].op = QOP_NONE;
  QnnJob jobs[] = {{relu_graph(arena, INTS(4))}, {refused, true}, {relu_graph(arena, INTS(8))}};
  TRY(qnn_compile(target_called("SA8255"), jobs, COUNT_OF(jobs), NULL));
  CHECK_FAILS(jobs[1].status, "QNN could not add NoOp (error ");
  CHECK(jobs[1].refused_node == 1 && !jobs[1].binary);
  CHECK(!jobs[0].status && jobs[0].cost.cycles && jobs[0].refused_node == -1 && !jobs[2].status && jobs[2].cost.cycles);
  return OK;
}

static Status impossible_tensors_never_reach_qnn(void *arena) {
  QnnGraph *unmade = relu_graph(arena, INTS(1));
  unmade->tensors.at[0].role = QNN_INTERNAL;
  QnnJob jobs[] = {{relu_graph(arena, INTS(4, 0))},
                   {relu_graph(arena, NO_INTS)},
                   {relu_graph(arena, INTS(1, 1, 1, 1, 1, 1))},
                   {relu_graph(arena, INTS(65536, 65536))},
                   {unmade}};
  const char *const reasons[] = {"size zero", "not rank 0", "not rank 6", "4 GiB", "read before it is made"};
  TRY(qnn_compile(target_called("SA8255"), jobs, COUNT_OF(jobs), NULL));
  for (int i = 0; i < COUNT_OF(jobs); i++) {
    CHECK_FAILS(jobs[i].status, reasons[i]);
    CHECK(jobs[i].refused_node == 0);
  }
  return OK;
}

static Status workers_are_reused_and_then_go_away(void *arena) {
  QnnJob jobs[6];
  for (int i = 0; i < COUNT_OF(jobs); i++) jobs[i] = (QnnJob){relu_graph(arena, INTS(i + 1))};
  TRY(qnn_compile(target_called("SA8255"), jobs, COUNT_OF(jobs), NULL));
  Pids pids = workers("RSD");
  CHECK(pids.count >= 1 && pids.count <= cpu_count());
  FOR_EACH (pid, pids) CHECK(getpgid(pid) != getpgrp()); /* out of reach of Ctrl+C */
  return wait_until_no_worker("RSDZ");
}

static Status a_worker_killed_while_idle_fails_no_job(void *arena) {
  QnnCost cost;
  TRY(price("SA8255", 0, relu_graph(arena, INTS(4)), &cost));
  signal_workers("RSD", SIGKILL);
  TRY(wait_until_no_worker("RSD"));
  return price("SA8255", 0, relu_graph(arena, INTS(4)), &cost);
}

/* A worker that has used a second of processor time is in the middle of the long job. */
static int wait_for_busy_worker(void) {
  for (int i = 0; i < MOST_POLLS; i++, usleep(POLL_US)) {
    Pids pids = workers("R");
    FOR_EACH (pid, pids) {
      clockid_t clock = 0;
      struct timespec used;
      if (!clock_getcpuclockid(pid, &clock) && !clock_gettime(clock, &used) && used.tv_sec) return pid;
    }
  }
  return 0;
}

static const QnnGraph *long_job(Arena *arena) {
  return shifting_graph(arena, 8192, 128, 400);
}

static void *crash_busy_worker(void *unused) {
  int pid = wait_for_busy_worker();
  if (pid) kill(pid, SIGABRT);
  return unused;
}

static Status a_crash_fails_one_job(void *arena) {
  QnnJob jobs[] = {{long_job(arena)}, {relu_graph(arena, INTS(4))}, {relu_graph(arena, INTS(8))}};
  pthread_t thread;
  CHECK(!pthread_create(&thread, NULL, crash_busy_worker, NULL));
  Status status = qnn_compile(target_called("SA8255"), jobs, COUNT_OF(jobs), NULL);
  pthread_join(thread, NULL);
  TRY(status);
  CHECK_FAILS(jobs[0].status, "Qualcomm's compiler: ended by signal 6");
  CHECK(!jobs[1].status && !jobs[2].status);
  return check_shifting(arena, target_called("SA8255"));
}

static void *die_when_busy(void *unused) {
  wait_for_busy_worker();
  kill(getpid(), SIGKILL);
  return unused;
}

static void *cancel_when_busy(void *cancelled) {
  wait_for_busy_worker();
  *(atomic_bool *)cancelled = true;
  return NULL;
}

static Status cancelling_kills_the_worker(void *arena) {
  QnnJob jobs[] = {{relu_graph(arena, INTS(4)), true}, {long_job(arena), true}};
  atomic_bool cancelled = false;
  pthread_t thread;
  CHECK(!pthread_create(&thread, NULL, cancel_when_busy, &cancelled));
  Status status = qnn_compile(target_called("SA8255"), jobs, COUNT_OF(jobs), &cancelled);
  pthread_join(thread, NULL);
  CHECK_FAILS(status, "cancelled");
  CHECK(!jobs[0].binary && !jobs[1].status && !workers("R").count);
  return check_shifting(arena, target_called("SA8255"));
}

typedef struct {
  atomic_bool cancelled, has_returned, has_hung;
} Stall;

static void *cancel_and_wake_workers(void *context) {
  enum { POLLS_BEFORE_CANCELLING = 50 };
  Stall *stall = context;
  for (int i = 0; i < MOST_POLLS / 4 && !stall->has_returned; i++, usleep(POLL_US)) {
    stall->cancelled = i >= POLLS_BEFORE_CANCELLING;
  }
  stall->has_hung = !stall->has_returned;
  signal_workers("T", SIGCONT);
  return NULL;
}

static Status cancelling_ends_the_wait_for_a_worker_that_never_answers(void *arena) {
  QnnJob jobs[MOST_WORKERS];
  int count = MIN(cpu_count(), MOST_WORKERS); /* so that each lane gets one, whichever of them have a worker */
  for (int i = 0; i < count; i++) jobs[i] = (QnnJob){relu_graph(arena, INTS(4))};
  TRY(qnn_compile(target_called("SA8255"), jobs, 1, NULL));
  signal_workers("RSD", SIGSTOP);
  Stall stall = {0};
  pthread_t thread;
  CHECK(!pthread_create(&thread, NULL, cancel_and_wake_workers, &stall));
  Status status = qnn_compile(target_called("SA8255"), jobs, count, &stall.cancelled);
  stall.has_returned = true;
  pthread_join(thread, NULL);
  status_destroy(status);
  CHECK(!stall.has_hung);
  return OK;
}

/* The parent is a child of this test, which adopts the worker in order to see how it ends. */
static Status a_busy_worker_dies_with_its_parent(void *arena) {
  CHECK(!prctl(PR_SET_CHILD_SUBREAPER, 1));
  pid_t parent = fork();
  CHECK(parent >= 0);
  if (!parent) {
    pthread_t thread;
    if (!pthread_create(&thread, NULL, die_when_busy, NULL)) {
      status_destroy(qnn_compile(target_called("SA8255"), &(QnnJob){long_job(arena)}, 1, NULL));
    }
    _exit(EXIT_FAILURE);
  }
  int how = 0;
  CHECK(waitpid(parent, &how, 0) == parent && WIFSIGNALED(how));
  CHECK(wait(&how) > 0 && WIFSIGNALED(how) && WTERMSIG(how) == SIGKILL);
  return OK;
}

int main(void) {
  return RUN_TESTS(TEST(a_busy_worker_dies_with_its_parent) /* first, as it forks */,
                   TEST(cost_follows_the_graph_the_chip_and_its_memory),
                   TEST(a_refusal_fails_one_job_and_names_its_node), TEST(impossible_tensors_never_reach_qnn),
                   TEST(workers_are_reused_and_then_go_away), TEST(a_worker_killed_while_idle_fails_no_job),
                   TEST(a_crash_fails_one_job), TEST(cancelling_kills_the_worker),
                   TEST(cancelling_ends_the_wait_for_a_worker_that_never_answers));
}
