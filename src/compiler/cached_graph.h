/* Compiled QNN graphs in the compile cache. */
#pragma once

#include "compiler/cache.h"
#include "qnn/session.h"

/* Adds the target, and the version of its library. Fails if there is no usable library. */
MUST_USE Status hash_qnn_target(Hasher *hasher, QnnTarget target);

/* Equal for two graphs when Qualcomm's compiler would be given the same: structure, weights, target and version. */
MUST_USE Status qnn_graph_key(QnnTarget target, const QnnGraph *graph, Digest *key);

/* Loads the graph under `key`, and gives the job its cost. On a miss, `session` is NULL, and an entry that QNN will not
 * load is one. It reads no weights. */
MUST_USE Status cached_graph_find(Cache cache, Digest key, QnnTarget target, QnnJob *job, QnnSession **session);

/* As qnn_compile() of one job followed by qnn_session_load(). The binary and its cost go into the cache, under the
 * `key` from qnn_graph_key(), and the job keeps no binary. `session` is NULL unless both the call and the job succeed.
 */
MUST_USE Status cached_graph_compile(Cache cache, Digest key, QnnTarget target, QnnJob *job,
                                     const atomic_bool *cancelled, QnnSession **session);

/* As qnn_compile_together(), with the binaries and their costs from the cache when they are all there. Sets `key` to
 * what names them, if the cache is on. */
MUST_USE Status cached_file_compile(Cache cache, QnnTarget target, QnnJob *jobs, int count,
                                    const atomic_bool *cancelled, Digest *key);

/* Accepts NULL. */
void session_give_to_arena(Arena *arena, QnnSession *session);
