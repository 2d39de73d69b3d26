/* probe_chips FIRST LAST: prints what QNN says of each chip that it knows among those ids, whatever our table says. */
#include <stdio.h>
#include <stdlib.h>

#include "qnn/probe.h"

int main(int argc, char **argv) {
  if (argc != 3) return EXIT_FAILURE;
  for (long id = strtol(argv[1], NULL, 10); id <= strtol(argv[2], NULL, 10); id++) {
    Chip chip = {"the chip", .id = (int)id};
    Status status = qnn_probe_chip(&chip);
    if (status) {
      (void)fprintf(stderr, "%d: %s\n", chip.id, status_message(status));
    } else {
      printf("%d %d %d %d %d %d\n", chip.id, chip.arch, chip.vtcm_mb, chip.hvx_threads, chip.has_floats,
             chip.has_cost_model);
    }
    status_destroy(status);
  }
  return EXIT_SUCCESS;
}
