/* What a context binary for the HTP records about itself, read by Qualcomm's library QnnSystem. */
#pragma once

#include "qnn/binary.h"
#include "qnn/library.h"

typedef struct {
  int soc, arch;            /* of the chip that it was compiled for */
  int vtcm_mb, hvx_threads; /* that the graph asks for */
  uint64_t spill_bytes;     /* of the buffer in DDR for the graph's tensors that do not fit in VTCM */
} QnnMetadata;

/* Gives the most that any of the context's entries asks for. Fails with STATUS_UNAVAILABLE if there is no QnnSystem
 * beside `library`, which needs none to run. Call it inside qnn_enter(). */
MUST_USE Status qnn_read_metadata(const QnnLibrary *library, const QnnContext *context, QnnMetadata *metadata);
