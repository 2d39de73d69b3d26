#include "pjrt/callback.h"

#include <stdlib.h>

enum { LONGEST_ERROR = 16384 };

static _Atomic CallbackHandler current_handler;

void callback_set_handler(CallbackHandler handler) {
  current_handler = handler;
}

static Status call_handler(const Node *node, const void *const *inputs, void *const *outputs) {
  CallbackHandler handler = current_handler;
  if (!handler) return status_error(STATUS_PRECONDITION, "a callback needs Python, with jax_qnn imported");
  const Datum *key = dict_find(node_dict(node, ATTR_CONFIG), "key");
  if (!key || key->kind != IS_STRING) return status_error(STATUS_INVALID, "a callback has no key");
  char error[LONGEST_ERROR];
  error[0] = '\0';
  CallbackCall call = {key->string.chars, inputs, outputs, false, error, sizeof error};
  handler(&call);
  return call.has_succeeded ? OK : status_error(STATUS_INTERNAL, "a callback failed: %s", error);
}

Status callback_run(void *unused, const Node *node, Blob *const *inputs, Blob **outputs) {
  (void)unused;
  int input_count = node->operands.count, made = 0;
  void **addresses = calloc((size_t)input_count + (size_t)node->results.count + 1, sizeof *addresses);
  if (!addresses) return status_out_of_memory();
  for (int i = 0; i < input_count; i++) addresses[i] = inputs[i]->data;
  Status status = OK;
  while (made < node->results.count && !(status = blob_create(type_bytes(result(node, made)->type), &outputs[made]))) {
    addresses[input_count + made] = outputs[made]->data;
    made++;
  }
  if (!status) status = call_handler(node, (const void *const *)addresses, addresses + input_count);
  for (int i = 0; status && i < made; i++) {
    blob_release(outputs[i]);
    outputs[i] = NULL;
  }
  free(addresses);
  return status;
}
