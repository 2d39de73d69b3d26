/* Drives the C API as a framework would. Arrays are of float32. */
#pragma once

#include "check.h"
#include "pjrt/abi.h"

enum { FLOAT32 = 11 };

static inline Status status_from(PjrtError *error) {
  if (!error) return OK;
  TextQuery message = {.self = error};
  pjrt_error_message(&message);
  Status status = status_error(STATUS_UNKNOWN, "%.*s", (int)message.answer.count, message.answer.at);
  pjrt_error_destroy(&(Command){.self = error});
  return status;
}

#define CALL(name, args) ((args).header.struct_size = sizeof(args), status_from(pjrt_##name(&(args))))
#define COMMAND(name, object) status_from(pjrt_##name(&(Command){{sizeof(Command)}, object}))

static inline Status create_client(void **client) {
  struct {
    Header header;
    void *unused[6], *client;
  } args = {0};
  TRY(CALL(client_create, args));
  *client = args.client;
  return OK;
}

static inline Status compile(void *client, Chars bytecode, void **executable) {
  struct {
    Header header;
    Chars code, format;
  } program = {.code = bytecode, chars_of("mlir")};
  QUERY(void *program; Chars options; void *executable) args = {.self = client, &program, chars_of("")};
  TRY(CALL(client_compile, args));
  *executable = args.executable;
  return OK;
}

static inline Status upload(void *client, const float *data, Span shape, void **array) {
  QUERY(const float *data; int type; Span dims, strides; void *unused[4], *done, *array)
  args = {.self = client, data, FLOAT32, shape};
  TRY(CALL(client_buffer_from_host_buffer, args));
  *array = args.array;
  return COMMAND(event_destroy, args.done);
}

static inline Status download(void *array, float *data, size_t count) {
  QUERY(void *layout, *data; size_t size; void *done) args = {.self = array, NULL, NULL, count * sizeof *data};
  args.data = data;
  TRY(CALL(buffer_to_host_buffer, args));
  Status status = COMMAND(event_await, args.done);
  status_destroy(COMMAND(event_destroy, args.done));
  return status;
}

/* Of a function with one result. */
static inline Status execute(void *executable, void **inputs, size_t count, void **output) {
  void *done = NULL, *result = NULL, **results = &result;
  QUERY(void *options, ***inputs; size_t devices, count; void ***outputs, **done, *device)
  args = {.self = executable, NULL, &inputs, 1, count, &results, &done};
  TRY(CALL(loaded_executable_execute, args));
  *output = result;
  return COMMAND(event_destroy, done);
}
