#include "host/linalg/jaxlib.h"

#include <stdatomic.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "host/host.h"

typedef struct Registered {
  struct Registered *older;
  JaxlibKernel kernel;
  char target[];
} Registered;

static _Atomic(Registered *) newest;

Status host_set_jaxlib_kernel(const char *target, void *(*kernel)(void *frame)) {
  size_t size = strlen(target) + 1;
  Registered *added = malloc(sizeof *added + size);
  if (!added) return status_out_of_memory();
  added->kernel = kernel;
  memcpy(added->target, target, size);
  added->older = newest;
  while (!atomic_compare_exchange_weak(&newest, &added->older, added)) {
  }
  return OK;
}

JaxlibKernel jaxlib_find(const char *target) {
  for (const Registered *known = newest; known; known = known->older) {
    if (strcmp(known->target, target) == 0) return known->kernel;
  }
  return NULL;
}

/* ---- The part of version 0.6 of the interface that these kernels use. A kernel checks the size of each struct. */

enum { FFI_MAJOR = 0, FFI_MINOR = 6, STAGE_EXECUTE = 3, KIND_BUFFER = 1, KIND_SCALAR = 3 };
enum { FFI_S32 = 4, FFI_U8 = 6, FFI_F32 = 11, FFI_F64 = 12, FFI_C64 = 15, FFI_C128 = 18 };

typedef struct {
  size_t size;
  void *extension;
} FfiHeader;

typedef struct {
  FfiHeader header;
  int dtype;
  void *data;
  int64_t rank;
  int64_t *dims;
} FfiBuffer;

typedef struct {
  FfiHeader header;
  int64_t count;
  int *kinds;
  void **items;
} FfiBuffers;

typedef struct {
  const char *chars;
  size_t length;
} FfiName;

typedef struct {
  int dtype;
  void *value;
} FfiScalar;

typedef struct {
  FfiHeader header;
  int64_t count;
  int *kinds;
  FfiName **names;
  void **items;
} FfiOptions;

/* Each takes a struct of arguments, and returns an error or NULL. */
typedef void *(*FfiFunction)(void *arguments);
enum { CREATE_ERROR, DESCRIBE_ERROR, DESTROY_ERROR, SCHEDULE = 11, COUNT_THREADS, FUNCTION_COUNT = 21 };

typedef struct {
  FfiHeader header;
  struct {
    FfiHeader header;
    int major, minor;
  } version;
  const void *internal;
  FfiFunction functions[FUNCTION_COUNT];
} FfiRuntime;

typedef struct {
  FfiHeader header;
  const FfiRuntime *runtime;
  void *context;
  int stage;
  FfiBuffers operands, results;
  FfiOptions options;
  void *future; /* not counted in the size */
} FfiFrame;

/* ---- Our side of it. There is one error, which needs no memory, and one thread, since the caller shares out a batch.
 */

static char the_error;

static void *refuse(void *arguments) {
  (void)arguments;
  return &the_error;
}

static void *create_error(void *arguments) {
  const struct {
    FfiHeader header;
    const char *message;
  } *error = arguments;
  log_printf(LOG_DEBUG, "jaxlib's LAPACK: %s", error->message);
  return &the_error;
}

static void *describe_error(void *arguments) {
  enum { CODE_UNKNOWN = 2 };
  struct {
    FfiHeader header;
    void *error;
    const char *message;
    int code;
  } *query = arguments;
  query->message = "the qnn plugin does not offer this";
  query->code = CODE_UNKNOWN;
  return NULL;
}

static void *run_at_once(void *arguments) {
  const struct {
    FfiHeader header;
    void *context;
    void (*task)(void *data);
    void *data;
  } *work = arguments;
  work->task(work->data);
  return NULL;
}

static void *count_threads(void *arguments) {
  const struct {
    FfiHeader header;
    void *context;
    int64_t *count;
  } *query = arguments;
  *query->count = 1;
  return NULL;
}

static FfiRuntime make_runtime(void) {
  FfiRuntime runtime = {{sizeof runtime}, {{sizeof runtime.version}, FFI_MAJOR, FFI_MINOR}};
  for (int i = 0; i < FUNCTION_COUNT; i++) runtime.functions[i] = refuse;
  runtime.functions[CREATE_ERROR] = create_error;
  runtime.functions[DESCRIBE_ERROR] = describe_error;
  runtime.functions[SCHEDULE] = run_at_once;
  runtime.functions[COUNT_THREADS] = count_threads;
  return runtime;
}

static int ffi_dtype(DType dtype) {
  switch (dtype) {
    case DT_F32: return FFI_F32;
    case DT_F64: return FFI_F64;
    case DT_C64: return FFI_C64;
    case DT_C128: return FFI_C128;
    default: return FFI_S32;
  }
}

bool jaxlib_run(JaxlibKernel kernel, JaxlibCall *call) {
  FfiBuffer buffers[MOST_ARRAYS];
  void *buffer_items[MOST_ARRAYS];
  int buffer_kinds[MOST_ARRAYS];
  for (int i = 0; i < call->operand_count + call->result_count; i++) {
    JaxlibArray *array = &call->arrays[i];
    buffers[i] = (FfiBuffer){{sizeof(FfiBuffer)}, ffi_dtype(array->dtype), array->data, array->rank, array->dims};
    buffer_items[i] = &buffers[i];
    buffer_kinds[i] = KIND_BUFFER;
  }
  FfiName names[MOST_FLAGS];
  FfiScalar scalars[MOST_FLAGS];
  FfiName *name_items[MOST_FLAGS];
  void *scalar_items[MOST_FLAGS];
  int scalar_kinds[MOST_FLAGS];
  for (int i = 0; i < call->option_count; i++) {
    names[i] = (FfiName){call->option_names[i], strlen(call->option_names[i])};
    scalars[i] = (FfiScalar){FFI_U8, &call->options[i]};
    name_items[i] = &names[i];
    scalar_items[i] = &scalars[i];
    scalar_kinds[i] = KIND_SCALAR;
  }
  FfiRuntime runtime = make_runtime();
  FfiFrame frame = {
      .header = {offsetof(FfiFrame, future)},
      .runtime = &runtime,
      .stage = STAGE_EXECUTE,
      .operands = {{sizeof(FfiBuffers)}, call->operand_count, buffer_kinds, buffer_items},
      .results = {{sizeof(FfiBuffers)}, call->result_count, buffer_kinds, buffer_items + call->operand_count},
      .options = {{sizeof(FfiOptions)}, call->option_count, scalar_kinds, name_items, scalar_items},
  };
  if (!kernel(&frame)) return true;
  static atomic_flag has_warned = ATOMIC_FLAG_INIT;
  if (!atomic_flag_test_and_set(&has_warned)) {
    log_warn(
        "a LAPACK kernel of this jaxlib failed, so eigenvalues may come in another order than the CPU backend's, and "
        "eigenvectors with other signs. JAX_QNN_LOG=debug shows the cause");
  }
  return false;
}
