/* Prints the five likeliest ImageNet classes of each camera frame in a file: RGB bytes, 480 rows of 640. */
#include <jax_qnn.h>
#include <stdio.h>
#include <stdlib.h>

enum { TOP = 5 };

static void check(JaxQnnStatus status) {
  if (!status) return;
  (void)fprintf(stderr, "%s\n", jax_qnn_status_message(status));
  exit(EXIT_FAILURE);
}

static void show_warning(const char *line) {
  (void)fprintf(stderr, "warning: %s\n", line);
}

int main(int argc, char **argv) {
  FILE *file = argc == 3 ? fopen(argv[2], "rb") : NULL;
  if (!file) {
    (void)fprintf(stderr, "usage: classify BUNDLE FRAMES\n");
    return EXIT_FAILURE;
  }
  JaxQnnRuntime *runtime = NULL;
  JaxQnnModel *model = NULL;
  const JaxQnnFunction *function = NULL;
  JaxQnnCall *call = NULL;
  jax_qnn_set_log_handler(show_warning);
  check(jax_qnn_runtime_create(NULL, &runtime));
  check(jax_qnn_model_open(runtime, argv[1], NULL, &model));
  check(jax_qnn_model_find_function(model, "classify", NULL, 0, &function));
  check(jax_qnn_call_create(function, &call));

  void *frame = NULL; /* the call's own, for a camera to write into */
  check(jax_qnn_call_input_buffer(call, 0, &frame));
  while (fread(frame, jax_qnn_function_input(function, 0)->bytes, 1, file) == 1) {
    check(jax_qnn_call_run(call, NULL));
    const float *chances = jax_qnn_call_output(call, 0);
    const int32_t *classes = jax_qnn_call_output(call, 1);
    for (int i = 0; i < TOP; i++) printf("class %d: %.4f\n", (int)classes[i], chances[i]);
  }

  (void)fclose(file);
  jax_qnn_call_destroy(call);
  jax_qnn_model_destroy(model);
  jax_qnn_runtime_destroy(runtime);
  jax_qnn_shutdown();
  return EXIT_SUCCESS;
}
