/* jax-qnn-worker: the process in which the plugin runs Qualcomm's compiler. */
#include "qnn/worker.h"

#include <stdio.h>
#include <stdlib.h>

int main(void) {
  Status status = worker_serve();
  (void)fprintf(stderr, "jax-qnn-worker, which only the plugin can use: %s\n", status_message(status));
  _Exit(EXIT_FAILURE); /* Qualcomm's exit handlers have nothing to save */
}
