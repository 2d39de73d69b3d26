/* Both ends of the conversation with a worker, the process in which Qualcomm's compiler runs. */
#pragma once

#include "qnn/library.h"
#include "qnn/process.h"

/* Readies `worker` for one job, with the backend's library from `folder`. Starts a new one if there is none, or if it
 * has died since its last job. A worker keeps the first library that it loads for each backend. Fails, leaving no
 * worker, if it cannot load the library or open the NPU, or once `cancelled` (may be NULL) turns true. */
MUST_USE Status worker_summon(Peer *worker, const char *folder, Backend backend, const atomic_bool *cancelled);

/* Has the worker fill in the results of `job`, whose graph has passed qnn_graph_check(). If the worker dies, takes
 * far too much time or memory, or `cancelled` (may be NULL) turns true, the job fails and the worker is stopped. */
void worker_compile(Peer *worker, QnnTarget target, QnnJob *job, const atomic_bool *cancelled);

/* The worker's side: serves jobs for as long as it can, and returns why it stopped. */
MUST_USE Status worker_serve(void);
