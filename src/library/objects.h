/* The objects behind include/jax_qnn.h, and what the files of this folder share. */
#pragma once

#include <pthread.h>

#include "bundle/contents.h"
#include "library/api.h"

typedef enum { NPU_REQUIRED, NPU_PREFERRED, NPU_OFF } NpuUse;

typedef struct {
  NpuUse npu;
  bool prefers_host; /* the environment says placement=host, which holds for the files that allow it */
  bool verifies, has_checks;
  Power power;
  const Chip *simulated; /* NULL for the file's own */
} RuntimeOptions;

/* A model copies the options, and so needs no more of its runtime. */
struct JaxQnnRuntime {
  RuntimeOptions options;
};

typedef struct {
  JaxQnnPort shown; /* first, so that port_behind() finds the rest */
  const Port *port;
  int position; /* among all the function's inputs or outputs, those of the state included */
} ShownPort;

typedef LIST(ShownPort) ShownPorts;

/* One graph of a loaded plan. The model's lock guards the members from `on_host` on. */
typedef struct {
  const StoredGraph *stored;
  NpuGraph npu;         /* without a session if the host runs it */
  HostProgram *on_host; /* compiled at its first use */
  Vouched *seen;
  bool is_verified, has_warned;
} LoadedGraph;

/* A function that is ready to run on this machine. */
typedef struct {
  Arena arena;
  const HostProgram *main;
  int graph_count;
  LoadedGraph *graphs;
  JaxQnnReport report; /* without its counts */
} LoadedPlan;

struct JaxQnnFunction {
  JaxQnnModel *model;
  const StoredFunction *stored;
  ShownPorts inputs, outputs;
  LoadedPlan *loaded; /* NULL before its first call. The model's lock guards it */
};

struct JaxQnnModel {
  atomic_int references;
  Arena arena;
  RuntimeOptions options;
  const char *name, *description;
  Contents contents;
  LIST(JaxQnnFunction) functions;
  ShownPorts states;
  pthread_mutex_t lock;
  QnnSession **sessions; /* by context; NULL until a plan needs it */
};

struct JaxQnnState {
  JaxQnnModel *model;
  atomic_bool is_in_use;
  Blob *arrays[];
};

/* ---- api.c */

/* `pointer` is an argument of the function that this stands in. */
#define REQUIRE_POINTER(pointer)                                         \
  do {                                                                   \
    if (!(pointer)) return to_public(null_argument(__func__, #pointer)); \
  } while (0)

MUST_USE Status null_argument(const char *function, const char *name) __attribute__((returns_nonnull));

#define CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Sets `choice` to the position of the option's value in `values`, which ends in NULL. */
MUST_USE Status read_choice(JaxQnnOption option, const char *const *values, int *choice);

/* ---- ports.c */

/* Those of `ports` that are not the state's. */
ShownPorts show_ports(Arena *arena, Ports ports);

/* NULL for an index out of range. */
const JaxQnnPort *shown_port(ShownPorts ports, int index);

bool has_type(const Port *port, const JaxQnnType *type);

/* Checks an array that the caller gives for one of `ports`. `kind` is "input", "output" or "state". */
MUST_USE Status check_array(ShownPorts ports, const char *kind, int index, const JaxQnnType *type, const void *data);

/* Fails, naming the first element that is outside the range. `why` completes "the range of 0 to 9 that". */
MUST_USE Status check_range(const Port *port, const void *data, double low, double high, const char *why);

/* An array of such a type must be copied on its way in; see clear_spare_bits(). */
bool has_spare_bits(Type type);
void copy_array(Type type, void *to, const void *from);

/* ---- model.c */

JaxQnnModel *model_retain(JaxQnnModel *model);

/* ---- loading.c */

/* Picks the function's plan for this machine and loads it, once. */
MUST_USE Status function_load(JaxQnnFunction *function, const LoadedPlan **plan);
void loaded_plan_destroy(LoadedPlan *plan);

/* ---- launch.c */

typedef struct {
  const JaxQnnFunction *function;
  const LoadedPlan *plan;
  JaxQnnReport *report;
} Launcher;

/* As HostContext.launch, with a Launcher. */
MUST_USE Status launch_guarded(void *launcher, const Node *node, Blob *const *inputs, Blob **outputs);

/* ---- state.c */

/* Between these, nobody else can use the state. */
MUST_USE Status state_acquire(JaxQnnState *state);
void state_release(JaxQnnState *state);

/* Copies the rows among a run's `results` into the state: all of them, or none if it fails. */
MUST_USE Status state_apply(JaxQnnState *state, const StoredFunction *function, Blob *const *results);
