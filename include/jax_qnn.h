/* libjaxqnn runs what jax_qnn.export() writes: a bundle, or a context binary with its manifest. It needs only the C
 * library, and loads Qualcomm's libraries when a function first needs the NPU.
 *
 *   runtime   the options: where Qualcomm's libraries are, and what to do without an NPU
 *   model     one file, mapped into memory
 *   function  one of the model's programs, for one set of shapes, with its input and output ports
 *   state     the arrays that a model keeps from call to call, such as a KV cache
 *   call      a function with its arrays bound, which runs any number of times
 *
 * Errors. A function that can fail returns a status: NULL for success, or a failure that the caller must destroy. A
 * null pointer is a failure too, unless a comment allows it. Any other function answers a null object with 0 or NULL.
 *
 * Ownership. The caller destroys what it creates or opens, in any order: a model outlives its runtime, and a call or a
 * state keeps its model alive. Each destroy function accepts NULL. A pointer that the library returns lasts as long as
 * the object that it came from, unless a comment says otherwise. Strings are UTF-8, and those passed in are copied.
 *
 * Threads. A runtime, a model and its functions are safe from any number of threads. A call or a state is for one
 * thread at a time, so give each thread its own; only jax_qnn_call_cancel() is safe beside a run. Launches take turns
 * on the NPU. Large host ops use a pool of threads, which starts at the first one and lasts as long as the process.
 *
 * The process. The library never prints, exits, or changes the environment. It reads the environment in
 * jax_qnn_runtime_create(), so no thread may change that meanwhile. On a device, the app itself must first set
 * ADSP_LIBRARY_PATH to the folder of Qualcomm's skels. Qualcomm's simulator prints one line as it loads. Once loaded,
 * this library is never unloaded.
 *
 * Compatibility. Later versions add functions, options, codes, and members at the end of JaxQnnPort and JaxQnnReport.
 * They change nothing that is here, and read every file that this one reads. */
#ifndef JAX_QNN_H
#define JAX_QNN_H

#include <stddef.h>
#include <stdint.h>

#ifndef JAX_QNN_API
#define JAX_QNN_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Statuses */

typedef struct JaxQnnFailure *JaxQnnStatus;

enum {
  JAX_QNN_OK = 0,
  JAX_QNN_CANCELLED = 1,
  JAX_QNN_INVALID_ARGUMENT = 3, /* a null pointer, an unknown option, a wrong shape or type, or a foreign file */
  JAX_QNN_NOT_FOUND = 5,        /* a file, a function, or a routine of OpenBLAS */
  JAX_QNN_OUT_OF_MEMORY = 8,    /* on the host or the NPU */
  JAX_QNN_PRECONDITION = 9,     /* the file does not suit this machine or these options, or an object is in use */
  JAX_QNN_OUT_OF_RANGE = 11,    /* the NPU would get these values wrong, and the host could not take over */
  JAX_QNN_UNSUPPORTED = 12,     /* the file needs a newer library */
  JAX_QNN_INTERNAL = 13,        /* Qualcomm's library failed */
  JAX_QNN_UNAVAILABLE = 14,     /* no NPU starts, or OpenBLAS does not load */
  JAX_QNN_DAMAGED = 15,         /* the file is cut short, or fails a checksum */
};

JAX_QNN_API int jax_qnn_status_code(JaxQnnStatus status);
JAX_QNN_API const char *jax_qnn_status_message(JaxQnnStatus status); /* "" for success */
JAX_QNN_API void jax_qnn_status_destroy(JaxQnnStatus status);

/* ---- The process */

/* Passes each warning, and each line that the option "log" asks for, to `handler`, on any thread. The handler must not
 * call this library. NULL, as at first, drops them. */
JAX_QNN_API void jax_qnn_set_log_handler(void (*handler)(const char *line));

/* Call it once, last, before the process exits. It withdraws the vote on the NPU's clocks, and on Windows shuts
 * Qualcomm's library down, which would otherwise abort. */
JAX_QNN_API void jax_qnn_shutdown(void);

/* ---- Runtimes */

/* Options come in an array that ends with a null name. The array itself may be NULL. */
typedef struct {
  const char *name, *value;
} JaxQnnOption;

typedef struct JaxQnnRuntime JaxQnnRuntime;

/* The first value of each is its default.
 *
 *   npu           "required": where no NPU starts or suits the file, creating a call fails. "preferred": the host then
 *                 runs the graphs, with a warning. "off": it always does. Both need a bundle with host weights
 *   verify        "first": compares a graph with the host when its inputs are far larger or smaller than any that
 *                 it was verified on. "off"
 *   checks        "on". "off" accepts values that the NPU gets wrong, and never turns to the host for them
 *   power         "burst", or another mode of jax_qnn's option
 *   soc           on x86-64, the chip to simulate; by default the file's first
 *
 * These hold for the whole process:
 *
 *   library_dir   the folder of Qualcomm's libraries. By default JAX_QNN_LIBRARY_DIR, QNN_SDK_ROOT, the folder of this
 *                 library, or the Python environment that it is installed in. The first that loads stays
 *   blas_library  the file of an OpenBLAS with 32-bit integers, which is set to one thread. Decompositions need it, and
 *                 matmuls on the host are quicker with it. By default that of the Python environment, if any
 *   log           "warning", "error", "info" or "debug" */
JAX_QNN_API JaxQnnStatus jax_qnn_runtime_create(const JaxQnnOption *options, JaxQnnRuntime **runtime);
JAX_QNN_API void jax_qnn_runtime_destroy(JaxQnnRuntime *runtime);

/* ---- Models */

typedef struct JaxQnnModel JaxQnnModel;

/* Maps the file and checks it, which needs no NPU. The file must not be written to while the model lives; replace it by
 * renaming another over it. Options:
 *
 *   checksums  "on". "off" saves reading the whole file, for one that is known to be whole
 *   manifest   that of a context binary; by default `path` with ".json" added */
JAX_QNN_API JaxQnnStatus jax_qnn_model_open(JaxQnnRuntime *runtime, const char *path, const JaxQnnOption *options,
                                            JaxQnnModel **model);

/* The same for a file that is in memory, at a multiple of 16. The bytes are not copied: they must stay as they are
 * until the model and all its calls and states are destroyed. */
JAX_QNN_API JaxQnnStatus jax_qnn_model_open_memory(JaxQnnRuntime *runtime, const void *bytes, size_t size,
                                                   const JaxQnnOption *options, JaxQnnModel **model);
JAX_QNN_API void jax_qnn_model_destroy(JaxQnnModel *model);

/* For people: the chips and the release of QAIRT that it was compiled for. */
JAX_QNN_API const char *jax_qnn_model_description(const JaxQnnModel *model);

/* ---- Functions and their ports */

/* Every array is dense and row-major, in JAX's own type and shape. An element narrower than a byte, such as a bool,
 * takes a whole one. */
typedef struct {
  const char *dtype; /* NumPy's name: "float32", "uint8", "bool", "bfloat16"... */
  int rank;
  const int64_t *shape; /* may be NULL for a scalar */
} JaxQnnType;

typedef struct {
  const char *name;
  JaxQnnType type;
  size_t bytes;
  double low, high; /* where the elements of an input must stay; infinite if anywhere */
} JaxQnnPort;

typedef struct JaxQnnFunction JaxQnnFunction;

/* Each pair lists something: the second gives NULL for an index out of range. */
JAX_QNN_API int jax_qnn_model_function_count(const JaxQnnModel *model);
JAX_QNN_API const JaxQnnFunction *jax_qnn_model_function(const JaxQnnModel *model, int index);
JAX_QNN_API int jax_qnn_function_input_count(const JaxQnnFunction *function);
JAX_QNN_API const JaxQnnPort *jax_qnn_function_input(const JaxQnnFunction *function, int index);
JAX_QNN_API int jax_qnn_function_output_count(const JaxQnnFunction *function);
JAX_QNN_API const JaxQnnPort *jax_qnn_function_output(const JaxQnnFunction *function, int index);

/* The arrays of state are neither inputs nor outputs. Functions that give one the same name and type share it. */
JAX_QNN_API int jax_qnn_model_state_count(const JaxQnnModel *model);
JAX_QNN_API const JaxQnnPort *jax_qnn_model_state(const JaxQnnModel *model, int index);

/* The shapes of one function have the same name. */
JAX_QNN_API const char *jax_qnn_function_name(const JaxQnnFunction *function);

/* Finds the one function that has `name` and whose inputs have the `count` types of `inputs`. Either may be NULL, where
 * the other is enough to tell, and both where the model has only one. */
JAX_QNN_API JaxQnnStatus jax_qnn_model_find_function(const JaxQnnModel *model, const char *name,
                                                     const JaxQnnType *inputs, int count,
                                                     const JaxQnnFunction **function);

/* ---- State */

typedef struct JaxQnnState JaxQnnState;

/* One of each array of the model's state, all zeros. A model may have many, such as one for each conversation. */
JAX_QNN_API JaxQnnStatus jax_qnn_state_create(JaxQnnModel *model, JaxQnnState **state);
JAX_QNN_API void jax_qnn_state_destroy(JaxQnnState *state);

/* Sets every array to zeros again. */
JAX_QNN_API JaxQnnStatus jax_qnn_state_reset(JaxQnnState *state);

/* Each copies the array that jax_qnn_model_state() lists at `index`. `type` describes `data`, and must be the port's.
 */
JAX_QNN_API JaxQnnStatus jax_qnn_state_write(JaxQnnState *state, int index, const JaxQnnType *type, const void *data);
JAX_QNN_API JaxQnnStatus jax_qnn_state_read(JaxQnnState *state, int index, const JaxQnnType *type, void *data);

/* ---- Calls */

typedef struct JaxQnnCall JaxQnnCall;

/* Starts the NPU and loads the function's graphs, unless an earlier call of the model did. */
JAX_QNN_API JaxQnnStatus jax_qnn_call_create(const JaxQnnFunction *function, JaxQnnCall **call);
JAX_QNN_API void jax_qnn_call_destroy(JaxQnnCall *call);

/* Each later run reads the input from `data`, or copies the output there, until the port is bound anew. `data` stays
 * the caller's, and must be aligned for its elements. `type` describes it, and must be the port's. An output need not
 * be bound, and NULL for its `data` unbinds it. */
JAX_QNN_API JaxQnnStatus jax_qnn_call_bind_input(JaxQnnCall *call, int index, const JaxQnnType *type, const void *data);
JAX_QNN_API JaxQnnStatus jax_qnn_call_bind_output(JaxQnnCall *call, int index, const JaxQnnType *type, void *data);

/* Binds the input to a buffer of the call's own, all zeros at first, for the caller to fill before each run. Where a
 * graph takes the input as it is, that buffer is shared with the NPU, which then reads it in place. */
JAX_QNN_API JaxQnnStatus jax_qnn_call_input_buffer(JaxQnnCall *call, int index, void **data);

/* Runs the function, and waits for it. `state` may be NULL if the function has none. A run that fails leaves the state
 * and the outputs as they were. After its first few runs, a call allocates no more memory. */
JAX_QNN_API JaxQnnStatus jax_qnn_call_run(JaxQnnCall *call, JaxQnnState *state);

/* An output of the last successful run, without a copy; NULL before one. It lasts until the next run has succeeded, so
 * it may be bound as an input of that one run. */
JAX_QNN_API const void *jax_qnn_call_output(const JaxQnnCall *call, int index);

/* Makes the run in progress fail with JAX_QNN_CANCELLED before its next step. With none in progress it does nothing. */
JAX_QNN_API void jax_qnn_call_cancel(JaxQnnCall *call);

typedef enum { JAX_QNN_ON_HOST = 0, JAX_QNN_ON_NPU = 1, JAX_QNN_ON_SIMULATOR = 2 } JaxQnnDevice;

/* Where the call's graphs run, and what happened to them in its last run. */
typedef struct {
  const char *description; /* for people, such as "SM8650, QAIRT v2.51.0" */
  int device;              /* a JaxQnnDevice */
  int64_t launches;        /* graphs whose results came from the NPU */
  int64_t host_runs;       /* graphs whose results came from the host, since a guard fired or there is no NPU */
  int64_t verifications;   /* graphs that ran on both, to be compared */
} JaxQnnReport;

JAX_QNN_API const JaxQnnReport *jax_qnn_call_report(const JaxQnnCall *call);

#ifdef __cplusplus
}
#endif
#endif
