/* What a function has learnt about the NPU: the ops that must stay off it, and each change of plan. It outlives the
 * plans, and is safe from any thread. */
#pragma once

#include "passes/pipeline.h"

/* Zero-initialise to make an empty one. */
typedef struct {
  _Atomic(struct HistoryEntry *) newest;
  atomic_int ban_count; /* a plan is stale once this has grown */
  _Atomic PassSet skipped_passes;
} History;

void history_clear(History *history);

/* Names an op in a way that holds from one plan to the next. It stands for all ops from the same line with the same
 * result type, unless it is narrowed to the n-th of them by op_key_narrowed(). */
uint64_t op_key(const Node *node);
uint64_t op_key_narrowed(uint64_t key, int ordinal);

/* Keeps an op on the host from now on, and records that. */
MUST_USE Status history_ban(History *history, uint64_t key, const Node *node, const char *reason);

/* Why the op is banned, or NULL. */
const char *history_ban_reason(const History *history, uint64_t key);

/* The passes that verification found to change the function's meaning. With EVERY_PASS, it runs as JAX sent it. */
void history_skip_passes(History *history, PassSet passes);
PassSet history_skipped_passes(const History *history);

MUST_USE Status history_record(History *history, const char *change);

/* Records the message and warns the user, unless that was done before under the same topic. */
MUST_USE Status history_warn_once(History *history, uint64_t topic, const char *message);

/* Oldest first. */
typedef LIST(const char *) Changes;
Changes history_changes(Arena *arena, const History *history);
