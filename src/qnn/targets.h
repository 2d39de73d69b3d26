/* Which of Qualcomm's compilers serves a target.
 *
 * The x86 library compiles for any chip, and prices graphs. A device's library ignores the chip that it is asked for,
 * and compiles for the one under it. Windows on a Snapdragon runs x86 programs, so there a worker can load the x86
 * library as an offline compiler, beside the device's. */
#pragma once

#include "base/digest.h"
#include "qnn/library.h"

/* `target` with the chip whose cost model prices its graphs, and no more VTCM than either chip has. On a device without
 * an offline compiler that chip is the device's, which may have no cost model. */
QnnTarget qnn_pricing_target(QnnTarget target);

/* Fails if this machine cannot compile a context binary for `chip`. */
MUST_USE Status qnn_check_export_chip(const Chip *chip);

/* Whether `graph_count` graphs in one binary for `chip` can share their weights. Warns if they cannot. */
bool qnn_can_share_weights(const Chip *chip, int graph_count);

/* Warns if a context binary of `size` bytes may not load on any NPU. */
void qnn_warn_if_too_large(uint64_t size);

/* Adds to a cache key all about the library and the machine that changes what is compiled. */
MUST_USE Status qnn_hash_library(Hasher *hasher, Backend backend);

/* ---- For compile.c */

typedef enum {
  QNN_TO_RUN,    /* on this machine */
  QNN_TO_CHECK,  /* for the cost, or to learn whether QNN takes the graph */
  QNN_TO_EXPORT, /* the binary goes into a file that names its chip */
} QnnPurpose;

typedef struct {
  QnnTarget target;   /* what is really compiled for */
  const char *folder; /* of the library that a worker loads */
  bool is_offline;    /* that is not the library of this process */
} QnnRoute;

MUST_USE Status qnn_route(const QnnLibrary *library, QnnTarget target, QnnPurpose purpose, QnnRoute *route);

/* `target`, as `library` compiles it in this process. */
QnnTarget qnn_local_target(const QnnLibrary *library, QnnTarget target);
