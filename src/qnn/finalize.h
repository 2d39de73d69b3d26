/* Runs Qualcomm's compiler on one graph, in this process. */
#pragma once

#include "qnn/library.h"

/* Supplies the static tensors that have no `data`, so that a worker holds one large weight at a time. It is asked in
 * the order of their ids, and may be asked for only some. The bytes need last only until the next call. */
typedef struct {
  Status (*fetch)(void *context, QnnTensorId id, const void **data);
  void *context;
} QnnWeightSource;

/* Fills in the results of `job`, whose graph has passed qnn_graph_check(). */
void qnn_finalize(const QnnLibrary *library, QnnTarget target, QnnWeightSource weights, QnnJob *job);

/* Frees what is left in QnnPart.context when the last part never came. Accepts NULL. */
void qnn_abandon(const QnnLibrary *library, void *context);
