/* What an exported file holds, once it is read. A bundle and a context binary with its manifest both come to this, so
 * one piece of code runs both. Nothing here changes after reading, and all of it is consistent. */
#pragma once

#include "base/os.h"
#include "npu/graph.h"
#include "npu/vouched.h"

typedef struct {
  const char *name;
  Type type;         /* as in JAX */
  double low, high;  /* where an input must stay; infinite if anywhere */
  bool is_for_state; /* the state gives or takes it, and not the caller */
  /* Only for a context binary: how its graph holds the port, and what JAX's number is times the graph's. */
  const QnnTensor *tensor;
  double factor;
  Ints axes; /* if any, the tensor holds the array transposed by these */
} Port;

typedef LIST(Port) Ports;

/* Where new rows go along one axis of a state. */
typedef struct {
  int result;     /* the int32 scalar that says so; or -1, and then */
  int64_t offset; /* it is always this */
} RowStart;

typedef struct {
  int result;       /* the rows. They may be all of the state */
  RowStart *starts; /* one for each axis */
} StateUpdate;

/* What a function does with one state. */
typedef struct {
  int state; /* among those of the contents */
  int input; /* -1 if it is only written */
  LIST(StateUpdate) updates;
} StateUse;

typedef struct {
  NpuGraph npu; /* with no session or compiled prelude. A check's `origin` is a position in `check_messages` */
  int context;
  const double *result_factors;
  Strings check_messages;
  const char *source;    /* of its main op; NULL if the graph is the whole function */
  const Region *on_host; /* the same work with its weights; NULL if the file lacks them */
  bool wants_verifying;  /* on inputs that are unlike those seen */
  const Vouched *seen;   /* for each input; NULL if no launch was verified */
} StoredGraph;

typedef struct {
  Chip chip; /* its vtcm_mb is what the graphs may need */
  const char *qairt_version;
} StoredChip;

/* A function, as compiled for one chip. */
typedef struct {
  const StoredChip *chip;
  const Region *main; /* from all the inputs to all the outputs. A launch's INDEX is a position in `graphs` */
  LIST(StoredGraph) graphs;
} StoredPlan;

typedef struct {
  const char *name; /* the shapes of one function have the same */
  Ports inputs, outputs;
  LIST(StateUse) states;
  LIST(StoredPlan) plans;
} StoredFunction;

typedef struct {
  const Blob *bytes;
  LIST(QnnEntry) entries;
  bool shares_weights;
} StoredContext;

typedef struct {
  bool is_bundle;
  LIST(StoredChip) chips;
  LIST(StoredContext) contexts;
  LIST(StoredFunction) functions;
  Ports states;
} Contents;

/* Each fills `contents` in `arena`, which `file` must outlive. `name` is for messages. */
MUST_USE Status bundle_read(Arena *arena, const char *name, const Blob *file, bool checks_digests, Contents *contents);
MUST_USE Status manifest_read(Arena *arena, const char *name, const Blob *file, const char *manifest_path,
                              bool checks_digests, Contents *contents);

/* ---- For the two readers */

/* Adds an OP_LAUNCH of the graph at `index`. Its region only has the right types, and cannot run. */
const Node *build_stored_launch(Builder *b, int index, Values operands, Types results);

/* Sets the position of a graph in its context, where it is added unless it is there. */
MUST_USE Status place_in_context(Arena *arena, Contents *contents, QnnEntry entry, StoredGraph *graph);

/* Checks all that running the plan relies on: that its programs, ports, launches and graphs fit each other. */
MUST_USE Status check_plan(const StoredFunction *function, const StoredPlan *plan);
