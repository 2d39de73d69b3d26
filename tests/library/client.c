/* A client of the shared library alone: client BUNDLE NPU INPUT OUTPUT runs the one function of a bundle from one raw
 * file into another. It fails if the library has touched the environment or the standard streams. */
#include <jax_qnn.h>
#include <stdio.h>
#include <stdlib.h>

extern char **environ; /* NOLINT(readability-redundant-declaration): only GNU's headers have it */

static FILE *first_stdout;
static int was_swapped;

static void check(JaxQnnStatus status) {
  if (!status) return;
  printf("failure %d: %s\n", jax_qnn_status_code(status), jax_qnn_status_message(status));
  exit(EXIT_FAILURE);
}

/* Qualcomm's library logs as it loads, which is when the plugin would have swapped the stream. */
static void hear(const char *line) {
  (void)line;
  was_swapped |= stdout != first_stdout;
}

static size_t variable_count(void) {
  size_t count = 0;
  while (environ[count]) count++;
  return count;
}

int main(int argc, char **argv) {
  if (argc != 5) return EXIT_FAILURE;
  size_t variables = variable_count();
  first_stdout = stdout;
  JaxQnnRuntime *runtime = NULL;
  JaxQnnModel *model = NULL;
  JaxQnnCall *call = NULL;
  void *data = NULL;
  if (getenv("CLIENT_LISTENS")) jax_qnn_set_log_handler(hear);
  check(jax_qnn_runtime_create((JaxQnnOption[]){{"npu", argv[2]}, {"log", "debug"}, {0}}, &runtime));
  check(jax_qnn_model_open(runtime, argv[1], NULL, &model));
  const JaxQnnFunction *function = jax_qnn_model_function(model, 0);
  check(jax_qnn_call_create(function, &call));
  check(jax_qnn_call_input_buffer(call, 0, &data));
  FILE *input = fopen(argv[3], "rb");
  if (!input || fread(data, jax_qnn_function_input(function, 0)->bytes, 1, input) != 1 || fclose(input)) abort();
  check(jax_qnn_call_run(call, NULL));
  FILE *output = fopen(argv[4], "wb");
  if (!output) abort();
  if (fwrite(jax_qnn_call_output(call, 0), jax_qnn_function_output(function, 0)->bytes, 1, output) != 1 ||
      fclose(output))
    abort();
  printf("ran on %s\n", jax_qnn_call_report(call)->description);
  jax_qnn_call_destroy(call);
  jax_qnn_model_destroy(model);
  jax_qnn_runtime_destroy(runtime);
  jax_qnn_shutdown();
  return was_swapped || variable_count() != variables;
}
