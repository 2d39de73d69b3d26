/* A dense array that is read in order, piece by piece. It may be computed as it is read, and so never stored. */
#pragma once

#include "host/elementwise/formula.h"
#include "host/planner.h"

enum { STREAM_BYTES = 1 << 15 };

typedef struct {
  Type type;
  const struct Fusion *fusion; /* NULL if the one input is the array itself */
  LIST(Array) inputs;
} StreamPlan;

StreamPlan stream_of_array(Planner *p, Array array);

/* `value` may be waiting to be fused, if the node being planned is its only use. */
MUST_USE Status stream_of_value(Planner *p, const Value *value, StreamPlan *plan);

/* One thread's reading. It must not be moved while open. */
typedef struct {
  const struct Fusion *fusion;
  void *const *inputs;
  int64_t size;       /* of an element */
  int64_t start, end; /* the elements that are in `buffer` */
  bool reads_ahead;
  Scratch scratch;
  alignas(64) char buffer[STREAM_BYTES];
} Stream;

/* `reads_ahead` says that each piece will follow the last, so that short ones are best computed together. */
MUST_USE Status stream_open(Stream *stream, const StreamPlan *plan, void *const *inputs, bool reads_ahead);
void stream_close(Stream *stream);

/* At most STREAM_BYTES, which are valid until the next call. */
const char *stream_read(Stream *stream, int64_t start, int64_t n);
