/* For bench/library.py: what libjaxqnn itself costs, beside the time and the memory that Qualcomm's library takes.
 *
 * library_costs BUNDLE RUNS runs the bundle's first function, and prints one object of JSON. The linker sends our own
 * calls of malloc() and calloc() to the __wrap_ functions; see cmake/parts/library.cmake. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "library/api.h"
#include "qnn/library.h"

enum { WARM_UPS = 5 };

static atomic_long allocations;
static const AbiFunctions *real;
static double qnn_seconds;
static long qnn_kilobytes;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
void *__real_malloc(size_t size);
void *__wrap_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__wrap_calloc(size_t count, size_t size);

void *__wrap_malloc(size_t size) {
  allocations++;
  return __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size) {
  allocations++;
  return __real_calloc(count, size);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)

/* The resident memory that no file backs. */
static long private_kilobytes(void) {
  static const char KEY[] = "RssAnon:";
  long kilobytes = 0;
  char line[256];
  FILE *status = fopen("/proc/self/status", "r");
  while (status && fgets(line, sizeof line, status)) {
    if (!strncmp(line, KEY, strlen(KEY))) kilobytes = strtol(line + strlen(KEY), NULL, 10);
  }
  if (status) (void)fclose(status);
  return kilobytes;
}

static AbiResult timed_load(AbiHandle backend, AbiHandle device, const AbiConfig **config, const void *bytes,
                            uint64_t size, AbiHandle *context, AbiHandle profile) {
  qnn_kilobytes -= private_kilobytes();
  qnn_seconds -= os_seconds();
  AbiResult result = real->context_create_from_binary(backend, device, config, bytes, size, context, profile);
  qnn_seconds += os_seconds();
  qnn_kilobytes += private_kilobytes();
  return result;
}

static AbiResult timed_execute(AbiHandle graph, const AbiTensor *inputs, uint32_t input_count, AbiTensor *outputs,
                               uint32_t output_count, AbiHandle profile, AbiHandle signal) {
  qnn_seconds -= os_seconds();
  AbiResult result = real->graph_execute(graph, inputs, input_count, outputs, output_count, profile, signal);
  qnn_seconds += os_seconds();
  return result;
}

/* Starting Qualcomm's library is its own cost, so that comes before any clock. */
static Status stand_before_qnn(void) {
  static AbiFunctions ours;
  const QnnLibrary *library = NULL;
  TRY(qnn_library_open(options_library_dir(), BACKEND_HTP, &library));
  real = library->api;
  ours = *real;
  ours.context_create_from_binary = timed_load;
  ours.graph_execute = timed_execute;
  ((QnnLibrary *)library)->api = &ours;
  return OK;
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static Status time_runs(JaxQnnCall *call, JaxQnnState *state, int count, double *ours, double *theirs) {
  for (int i = 0; i < WARM_UPS; i++) TRY(from_public(jax_qnn_call_run(call, state)));
  long before = allocations;
  for (int i = 0; i < count; i++) {
    qnn_seconds = 0;
    double start = os_seconds();
    TRY(from_public(jax_qnn_call_run(call, state)));
    ours[i] = os_seconds() - start - qnn_seconds;
    theirs[i] = qnn_seconds;
  }
  long allocated = allocations - before;
  qsort(ours, (size_t)count, sizeof *ours, ascending);
  qsort(theirs, (size_t)count, sizeof *theirs, ascending);
  const JaxQnnReport *report = jax_qnn_call_report(call);
  printf(", \"run\": %g, \"qnn_run\": %g, \"allocations\": %ld, \"launches\": %d, \"host_runs\": %d", ours[count / 2],
         theirs[count / 2], allocated, (int)report->launches, (int)report->host_runs);
  return OK;
}

static Status fill_inputs(const JaxQnnFunction *function, JaxQnnCall *call) {
  for (int i = 0; i < jax_qnn_function_input_count(function); i++) {
    const JaxQnnPort *port = jax_qnn_function_input(function, i);
    void *data = NULL;
    TRY(from_public(jax_qnn_call_input_buffer(call, i, &data)));
    if (strcmp(port->type.dtype, "float32") != 0) continue;
    for (size_t j = 0; j < port->bytes / sizeof(float); j++) ((float *)data)[j] = (float)(j % 7) - 3;
  }
  return OK;
}

static Status measure(const char *path, int runs) {
  JaxQnnRuntime *runtime = NULL;
  JaxQnnModel *model = NULL;
  JaxQnnCall *call = NULL;
  JaxQnnState *state = NULL;
  TRY(from_public(jax_qnn_runtime_create(NULL, &runtime)));
  TRY(stand_before_qnn());
  long kilobytes = private_kilobytes();
  double start = os_seconds();
  TRY(from_public(jax_qnn_model_open(runtime, path, NULL, &model)));
  TRY(from_public(jax_qnn_call_create(jax_qnn_model_function(model, 0), &call)));
  double seconds = os_seconds() - start;
  printf("{\"open\": %g, \"qnn_open\": %g, \"private_kb\": %ld, \"qnn_kb\": %ld", seconds - qnn_seconds, qnn_seconds,
         private_kilobytes() - kilobytes - qnn_kilobytes, qnn_kilobytes);
  TRY(from_public(jax_qnn_state_create(model, &state)));
  TRY(fill_inputs(jax_qnn_model_function(model, 0), call));
  double *times = calloc((2 * (size_t)runs) + 1, sizeof *times);
  Status status = times ? OK : status_out_of_memory();
  if (!status && runs) status = time_runs(call, state, runs, times, times + runs);
  free(times);
  printf("}\n");
  return status;
}

int main(int argc, char **argv) {
  Status status = argc == 3 ? measure(argv[1], (int)strtol(argv[2], NULL, 10))
                            : status_error(STATUS_INVALID, "usage: library_costs BUNDLE RUNS");
  if (status) (void)fprintf(stderr, "%s\n", status_message(status));
  return status != OK;
}
