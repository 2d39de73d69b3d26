/* jax-qnn-run: a client of include/jax_qnn.h that reads and writes arrays as files. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "command.h"
#include "inputs.h"
#include "outputs.h"
#include "qnn/probe.h"

#ifdef _WIN32
#include <windows.h>
/* after windows.h */
#include <shellapi.h>
#endif

enum { EXIT_USAGE = 2 };

typedef struct {
  Arena arena;
  int argc;
  char **argv;
  bool is_understood; /* the command line */
  Command command;
  JaxQnnRuntime *runtime;
  JaxQnnModel *model;
  JaxQnnState *state;
  JaxQnnCall *call;
} Runner;

static void print_port(const char *kind, const JaxQnnPort *port) {
  printf("%s %s: %s", kind, port->name, type_text(port->type.dtype, (Ints){port->type.rank, port->type.shape}).text);
  if (isfinite(port->low)) printf(", from %.10g to %.10g", port->low, port->high);
  printf("\n");
}

static void print_info(const JaxQnnModel *model) {
  printf("%s\n", jax_qnn_model_description(model));
  for (int i = 0; i < jax_qnn_model_function_count(model); i++) {
    const JaxQnnFunction *function = jax_qnn_model_function(model, i);
    printf("%s\n", jax_qnn_function_name(function));
    for (int j = 0; j < jax_qnn_function_input_count(function); j++)
      print_port("  input", jax_qnn_function_input(function, j));
    for (int j = 0; j < jax_qnn_function_output_count(function); j++)
      print_port("  output", jax_qnn_function_output(function, j));
  }
  for (int i = 0; i < jax_qnn_model_state_count(model); i++) print_port("state", jax_qnn_model_state(model, i));
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static Status run_repeatedly(Runner *r) {
  static const char *const CLOCKS[] = {[JAX_QNN_ON_HOST] = "run on the host, measured",
                                       [JAX_QNN_ON_NPU] = "run, measured",
                                       [JAX_QNN_ON_SIMULATOR] = "simulator time, which says nothing of the NPU's"};
  int count = r->command.repeats;
  double *milliseconds = NEW_ARRAY(&r->arena, double, count);
  for (int i = 0; i < count; i++) {
    double start = os_seconds();
    TRY(from_public(jax_qnn_call_run(r->call, r->state)));
    milliseconds[i] = 1000 * (os_seconds() - start);
  }
  const JaxQnnReport *report = jax_qnn_call_report(r->call);
  printf("%s: first %.3f ms", CLOCKS[report->device], milliseconds[0]);
  qsort(milliseconds, (size_t)count, sizeof *milliseconds, ascending);
  if (count > 1) printf(", least %.3f ms, median %.3f ms of %d", milliseconds[0], milliseconds[count / 2], count);
  printf("\ngraphs in the last run: %" PRId64 " on the NPU, %" PRId64 " on the host\n", report->launches,
         report->host_runs);
  return OK;
}

static Status load(Runner *r, const JaxQnnFunction *function) {
  double start = os_seconds();
  TRY(from_public(jax_qnn_call_create(function, &r->call)));
  printf("%s on %s\n", jax_qnn_function_name(function), jax_qnn_call_report(r->call)->description);
  printf("load: %.3f ms\n", 1000 * (os_seconds() - start));
  return from_public(jax_qnn_state_create(r->model, &r->state));
}

static Status bind_all(Runner *r, const Inputs *inputs) {
  for (int i = 0; i < jax_qnn_function_input_count(inputs->function); i++) {
    const JaxQnnPort *port = jax_qnn_function_input(inputs->function, i);
    void *buffer = NULL;
    TRY(from_public(jax_qnn_call_input_buffer(r->call, i, &buffer)));
    memcpy(buffer, inputs->inputs[i], port->bytes);
  }
  for (int i = 0; i < jax_qnn_model_state_count(r->model); i++) {
    const JaxQnnType *type = &jax_qnn_model_state(r->model, i)->type;
    if (inputs->states[i]) TRY(from_public(jax_qnn_state_write(r->state, i, type, inputs->states[i])));
  }
  return OK;
}

static Strings words_of(Runner *r) {
  Strings words = {0};
#ifdef _WIN32 /* argv is in the code page of the system */
  wchar_t **wide = CommandLineToArgvW(GetCommandLineW(), &r->argc);
  for (int i = 0; wide && i < r->argc; i++) PUSH(&r->arena, words, os_narrow(&r->arena, wide[i]));
#else
  for (int i = 0; i < r->argc; i++) PUSH(&r->arena, words, r->argv[i]);
#endif
  return words;
}

static Status run(void *context) {
  Runner *r = context;
  TRY(command_read(&r->arena, words_of(r), &r->command));
  r->is_understood = true;
  if (r->command.wants_help) {
    printf("%s", USAGE);
    return OK;
  }
  if (!path_exists(r->command.model)) return status_error(STATUS_NOT_FOUND, "there is no file %s", r->command.model);
  TRY(from_public(jax_qnn_runtime_create(r->command.runtime_options.at, &r->runtime)));
  TRY(from_public(jax_qnn_model_open(r->runtime, r->command.model, r->command.model_options.at, &r->model)));
  if (r->command.wants_info) {
    print_info(r->model);
    return OK;
  }
  Inputs inputs = {0};
  TRY(inputs_read(&r->arena, &r->command, r->model, &inputs));
  Outputs outputs = {&r->arena, r->model, inputs.function};
  TRY(outputs_open(&outputs, r->command.output_folder));
  TRY(load(r, inputs.function));
  TRY(bind_all(r, &inputs));
  TRY(run_repeatedly(r));
  return outputs_deliver(&outputs, r->call, r->state);
}

int main(int argc, char **argv) {
  Runner runner = {.argc = argc, .argv = argv};
  chip_set_prober(qnn_probe_chip);
  Status status = arena_guard(run, &runner);
  jax_qnn_call_destroy(runner.call);
  jax_qnn_state_destroy(runner.state);
  jax_qnn_model_destroy(runner.model);
  jax_qnn_runtime_destroy(runner.runtime);
  arena_clear(&runner.arena);
  jax_qnn_shutdown();
  if (!status) return EXIT_SUCCESS;
  (void)fflush(stdout);
  (void)fprintf(stderr, "jax-qnn-run: %s\n%s", status_message(status), runner.is_understood ? "" : USAGE);
  status_destroy(status);
  return runner.is_understood ? EXIT_FAILURE : EXIT_USAGE;
}
