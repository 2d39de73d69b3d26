/* Prints Whisper's tokens for up to 30 seconds of English speech: 16-bit mono PCM at 16 kHz, with no header. */
#include <jax_qnn.h>
#include <stdio.h>
#include <stdlib.h>

enum { SAMPLES = 30 * 16000 };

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
    (void)fprintf(stderr, "usage: transcribe BUNDLE PCM\n");
    return EXIT_FAILURE;
  }
  JaxQnnRuntime *runtime = NULL;
  JaxQnnModel *model = NULL;
  const JaxQnnFunction *function = NULL;
  JaxQnnCall *call = NULL;
  jax_qnn_set_log_handler(show_warning);
  check(jax_qnn_runtime_create(NULL, &runtime));
  check(jax_qnn_model_open(runtime, argv[1], NULL, &model));
  check(jax_qnn_model_find_function(model, "transcribe", NULL, 0, &function));
  check(jax_qnn_call_create(function, &call));

  static int16_t pcm[SAMPLES]; /* what the file does not fill stays silent */
  size_t heard = fread(pcm, sizeof *pcm, SAMPLES, file);
  check(jax_qnn_call_bind_input(call, 0, &(JaxQnnType){"int16", 1, (int64_t[]){SAMPLES}}, pcm));
  check(jax_qnn_call_run(call, NULL)); /* the spectrum, the encoder, and the decoder's whole loop */

  const int32_t *tokens = jax_qnn_call_output(call, 0);
  const int32_t *count = jax_qnn_call_output(call, 1);
  printf("tokens:");
  for (int i = 0; i < *count; i++) printf(" %d", (int)tokens[i]);
  const JaxQnnReport *report = jax_qnn_call_report(call);
  printf("\n%.1f s of speech took %d launches on %s, and %d graphs ran on the host\n", (double)heard / 16000,
         (int)report->launches, report->description, (int)report->host_runs);

  (void)fclose(file);
  jax_qnn_call_destroy(call);
  jax_qnn_model_destroy(model);
  jax_qnn_runtime_destroy(runtime);
  jax_qnn_shutdown();
  return EXIT_SUCCESS;
}
