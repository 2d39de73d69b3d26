#include "pjrt/profiler.h"

#include <stdlib.h>

#include "pjrt/layout.h"
#include "pjrt/xspace.h"

typedef struct {
  Trace trace;
  Chars encoded; /* in the trace's arena, once it is collected */
} Profiler;

/* An error of this extension is a Status, and its structs start with their size alone. */
typedef struct {
  size_t struct_size;
  void *unused;
  Status error;
  union {
    Chars message;
    int code;
  };
} ErrorArgs;

typedef struct {
  size_t struct_size;
  Chars options;
  Profiler *profiler;
} CreateArgs;

typedef struct {
  size_t struct_size;
  Profiler *profiler;
} ProfilerArgs;

typedef struct {
  size_t struct_size;
  Profiler *profiler;
  char *buffer; /* NULL to be given ours */
  size_t size;
} CollectArgs;

struct ProfilerApi {
  size_t struct_size;
  void *unused;
  void (*error_destroy)(ErrorArgs *args);
  void (*error_message)(ErrorArgs *args);
  Status (*error_code)(ErrorArgs *args);
  Status (*create)(CreateArgs *args);
  Status (*destroy)(ProfilerArgs *args);
  Status (*start)(ProfilerArgs *args);
  Status (*stop)(ProfilerArgs *args);
  Status (*collect)(CollectArgs *args);
  void *later_functions[6];
};
static_assert(offsetof(struct ProfilerApi, collect) == 72, "PLUGIN_Profiler_Api");

static void error_destroy(ErrorArgs *args) {
  status_destroy(args->error);
}

static void error_message(ErrorArgs *args) {
  args->message = chars_of(status_message(args->error));
}

static Status error_code(ErrorArgs *args) {
  args->code = (int)status_code(args->error);
  return OK;
}

static Status create(CreateArgs *args) {
  args->profiler = calloc(1, sizeof(Profiler));
  return args->profiler ? OK : status_out_of_memory();
}

static Status start(ProfilerArgs *args) {
  if (args->profiler && trace_start(&args->profiler->trace)) return OK;
  return status_error(STATUS_PRECONDITION, "the qnn plugin is being profiled already");
}

static Status stop(ProfilerArgs *args) {
  if (args->profiler) trace_stop(&args->profiler->trace);
  return OK;
}

static Status destroy(ProfilerArgs *args) {
  if (!args->profiler) return OK;
  trace_stop(&args->profiler->trace);
  arena_clear(&args->profiler->trace.arena);
  free(args->profiler);
  return OK;
}

static Status encode(void *context) {
  Profiler *profiler = context;
  profiler->encoded = xspace_of(&profiler->trace.arena, &profiler->trace);
  return OK;
}

static Status collect(CollectArgs *args) {
  Profiler *profiler = args->profiler;
  args->size = 0;
  if (!profiler) return OK;
  trace_stop(&profiler->trace);
  if (!profiler->encoded.at && profiler->trace.spans.count) TRY(arena_guard(encode, profiler));
  args->size = profiler->encoded.count;
  if (args->buffer && profiler->encoded.at) memmove(args->buffer, profiler->encoded.at, args->size);
  if (!args->buffer) args->buffer = (char *)profiler->encoded.at;
  return OK;
}

static const struct ProfilerApi API = {
    .struct_size = offsetof(struct ProfilerApi, later_functions),
    .error_destroy = error_destroy,
    .error_message = error_message,
    .error_code = error_code,
    .create = create,
    .destroy = destroy,
    .start = start,
    .stop = stop,
    .collect = collect,
};

const ProfilerExtension PROFILER_EXTENSION = {{sizeof PROFILER_EXTENSION, EXTENSION_PROFILER, &LAYOUTS_EXTENSION.base},
                                              &API};
