/* A context binary with its graphs, loaded on the NPU or its simulator. */
#pragma once

#include "qnn/binary.h"
#include "qnn/compile.h"

typedef struct QnnSession QnnSession;

typedef struct {
  const char *version; /* QAIRT's build id */
  int release;         /* 51 for QAIRT 2.51 */
  bool is_simulator;
  const Chip *chip;   /* the one that it drives; NULL unless that is a real NPU */
  bool shares_memory; /* whether launches use arrays in place */
} QnnLibraryInfo;

/* Checks that the backend's library can be used. The failure says what was tried and how to fix it. */
MUST_USE Status qnn_library_probe(Backend backend, QnnLibraryInfo *info);

/* `binary` comes from qnn_compile() for the same target, and from blob_create(): the session may retain it.
 *
 * On a real NPU, loading and launching recover by themselves. After it restarts they load the graph again and retry
 * once. When it has no room they unload idle graphs, and only then fail, with STATUS_EXHAUSTED. */
MUST_USE Status qnn_session_load(QnnTarget target, const Blob *binary, QnnSession **session);
void qnn_session_destroy(QnnSession *session);

/* The same for any context binary. Its entries must outlive the session, which may retain its storage. */
MUST_USE Status qnn_session_open(QnnTarget target, const QnnContext *context, QnnSession **session);

/* Frees what QNN holds for a session of the HTP, until its next launch. */
void qnn_session_unload(QnnSession *session);

/* What a session for the HTP was loaded from. */
const QnnContext *qnn_session_context(const QnnSession *session);

Backend qnn_session_backend(const QnnSession *session);
bool qnn_session_is_simulated(const QnnSession *session);

/* One launch. The pointers are to dense tensors, ordered as qnn/graph.h says. Safe from any thread. */
MUST_USE Status qnn_session_execute(QnnSession *session, const void *const *inputs, void *const *outputs);

/* The same for any of its context's entries, and not only the first. */
MUST_USE Status qnn_session_execute_at(QnnSession *session, int position, const void *const *inputs,
                                       void *const *outputs);

/* Call it before the process exits. It withdraws the vote on the NPU's clocks, and on Windows shuts QNN down. */
void qnn_prepare_to_exit(void);
