/* Prints the boxes that a detector keeps after non-maximum suppression, for each RGB image in a file. */
#include <jax_qnn.h>
#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 128, MOST_BOXES = 8 };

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
    (void)fprintf(stderr, "usage: detect BUNDLE IMAGES\n");
    return EXIT_FAILURE;
  }
  JaxQnnRuntime *runtime = NULL;
  JaxQnnModel *model = NULL;
  const JaxQnnFunction *function = NULL;
  JaxQnnCall *call = NULL;
  jax_qnn_set_log_handler(show_warning);
  check(jax_qnn_runtime_create(NULL, &runtime));
  check(jax_qnn_model_open(runtime, argv[1], NULL, &model));
  check(jax_qnn_model_find_function(model, "detect", NULL, 0, &function));
  check(jax_qnn_call_create(function, &call));

  static uint8_t image[SIDE][SIDE][3];
  static float boxes[MOST_BOXES][4];
  check(jax_qnn_call_bind_input(call, 0, &(JaxQnnType){"uint8", 3, (int64_t[]){SIDE, SIDE, 3}}, image));
  check(jax_qnn_call_bind_output(call, 0, &(JaxQnnType){"float32", 2, (int64_t[]){MOST_BOXES, 4}}, boxes));
  while (fread(image, sizeof image, 1, file) == 1) {
    check(jax_qnn_call_run(call, NULL));
    const float *scores = jax_qnn_call_output(call, 1);
    const int32_t *classes = jax_qnn_call_output(call, 2);
    const int32_t *count = jax_qnn_call_output(call, 3);
    for (int i = 0; i < *count; i++) {
      const float *box = boxes[i];
      printf("class %d: %.4f at %.2f %.2f %.2f %.2f\n", (int)classes[i], scores[i], box[0], box[1], box[2], box[3]);
    }
  }

  (void)fclose(file);
  jax_qnn_call_destroy(call);
  jax_qnn_model_destroy(model);
  jax_qnn_runtime_destroy(runtime);
  jax_qnn_shutdown();
  return EXIT_SUCCESS;
}
