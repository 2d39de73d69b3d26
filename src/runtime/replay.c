#include "runtime/replay.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_BYTES = 64 << 20, BYTES_PER_REPLY = 16 << 10 /* so that there are 4,096 at most */ };

typedef struct Reply {
  struct Reply *next;
  const char *key;
  bool is_used;
  int count;
  Blob *outputs[];
} Reply;

/* Names the user's function, whichever pass copied the node. */
static const char *key_of(const Node *callback) {
  const Datum *key = dict_find(node_dict(callback, ATTR_CONFIG), "key");
  return key && key->kind == IS_STRING ? key->string.chars : "";
}

void replay_clear(Replay *replay) {
  for (Reply *reply = replay->first, *next = NULL; reply; reply = next) {
    next = reply->next;
    for (int i = 0; i < reply->count; i++) blob_release(reply->outputs[i]);
    free(reply);
  }
  replay->first = replay->last = NULL;
}

static Status record(void *context, const Node *node, Blob *const *inputs, Blob **outputs) {
  Replay *replay = context;
  TRY(replay->live.callback(replay->live.caller, node, inputs, outputs));
  int count = node->results.count;
  replay->bytes += BYTES_PER_REPLY;
  for (int i = 0; i < count; i++) replay->bytes += outputs[i]->size;
  bool has_room = !replay->is_incomplete && replay->bytes <= MOST_BYTES;
  Reply *reply = has_room ? malloc(sizeof *reply + (size_t)count * sizeof(Blob *)) : NULL;
  if (!reply) {
    replay->is_incomplete = true;
    replay_clear(replay);
    return OK;
  }
  *reply = (Reply){.key = key_of(node), .count = count};
  for (int i = 0; i < count; i++) reply->outputs[i] = blob_retain(outputs[i]);
  *(replay->last ? &replay->last->next : &replay->first) = reply;
  replay->last = reply;
  return OK;
}

HostContext replay_begin(Replay *replay, HostContext live) {
  *replay = (Replay){live};
  if (live.callback) live.callback = record;
  live.caller = replay;
  return live;
}

static bool answers(const Reply *reply, const Node *node) {
  if (reply->is_used || reply->count != node->results.count || strcmp(reply->key, key_of(node)) != 0) return false;
  FOR_EACH (value, node->results) {
    if (reply->outputs[value_index]->size != type_bytes(value->type)) return false;
  }
  return true;
}

static Status answer(void *context, const Node *node, Blob *const *inputs, Blob **outputs) {
  (void)inputs;
  const Replay *replay = context;
  Reply *reply = replay->first;
  while (reply && !answers(reply, node)) reply = reply->next;
  if (!reply) return status_error(STATUS_NOT_FOUND, "this callback has no recorded reply");
  reply->is_used = true;
  for (int i = 0; i < reply->count; i++) outputs[i] = blob_retain(reply->outputs[i]);
  return OK;
}

HostContext replay_from_start(Replay *replay, HostContext context) {
  for (Reply *reply = replay->first; reply; reply = reply->next) reply->is_used = false;
  context.callback = answer;
  context.caller = replay;
  context.polls_interrupts = replay->live.polls_interrupts;
  return context;
}
