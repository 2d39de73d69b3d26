#include "compiler/history.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/map.h"

enum { MOST_RECORDS = 256, NO_KEY = 0 };

typedef struct HistoryEntry {
  struct HistoryEntry *older;
  int position;
  uint64_t key;
  const char *ban_reason; /* the end of `text`, or NULL */
  char text[];
} HistoryEntry;

void history_clear(History *history) {
  for (HistoryEntry *entry = history->newest, *older = NULL; entry; entry = older) {
    older = entry->older;
    free(entry);
  }
  history->newest = NULL;
}

uint64_t op_key(const Node *node) {
  uint64_t key = hash_string(node->op, location_text(node->location).text);
  FOR_EACH (value, node->results) key = hash_ints(hash_mix(key, dtype_of(value)), shape_of(value));
  return key;
}

uint64_t op_key_narrowed(uint64_t key, int ordinal) {
  return hash_mix(key, (uint64_t)ordinal);
}

static const HistoryEntry *find(const History *history, uint64_t key) {
  const HistoryEntry *entry = history->newest;
  while (entry && entry->key != key) entry = entry->older;
  return entry;
}

static Status add(History *history, uint64_t key, const char *text, const char *ban_reason) {
  size_t size = strlen(text) + (ban_reason ? strlen(ban_reason) : 0) + 1;
  HistoryEntry *entry = malloc(sizeof *entry + size);
  if (!entry) return status_out_of_memory();
  *entry = (HistoryEntry){history->newest, 0, key, ban_reason ? entry->text + strlen(text) : NULL};
  (void)snprintf(entry->text, size, "%s%s", text, ban_reason ? ban_reason : "");
  do {
    entry->position = entry->older ? entry->older->position + 1 : 0;
  } while (!atomic_compare_exchange_weak(&history->newest, &entry->older, entry));
  log_printf(LOG_INFO, "%s", entry->text);
  return OK;
}

Status history_ban(History *history, uint64_t key, const Node *node, const char *reason) {
  if (find(history, key)) return OK;
  char text[sizeof(LocationText) + 64];
  (void)snprintf(text, sizeof text, "%s: %s moved to the host: ", location_text(node->location).text,
                 op_name(node->op));
  TRY(add(history, key, text, reason));
  history->ban_count++;
  return OK;
}

const char *history_ban_reason(const History *history, uint64_t key) {
  const HistoryEntry *entry = find(history, key);
  return entry ? entry->ban_reason : NULL;
}

void history_skip_passes(History *history, PassSet passes) {
  history->skipped_passes |= passes;
  history->ban_count++;
}

PassSet history_skipped_passes(const History *history) {
  return history->skipped_passes;
}

Status history_record(History *history, const char *change) {
  const HistoryEntry *newest = history->newest;
  return newest && newest->position >= MOST_RECORDS ? OK : add(history, NO_KEY, change, NULL);
}

Status history_warn_once(History *history, uint64_t topic, const char *message) {
  if (find(history, topic)) return OK;
  log_warn("%s", message);
  return add(history, topic, message, NULL);
}

Changes history_changes(Arena *arena, const History *history) {
  const HistoryEntry *entry = history->newest;
  Changes changes = {entry ? entry->position + 1 : 0};
  changes.at = NEW_ARRAY(arena, const char *, changes.count);
  for (; entry; entry = entry->older) changes.at[entry->position] = entry->text;
  return changes;
}
