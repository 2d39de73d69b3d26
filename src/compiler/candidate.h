/* One region under one schedule, taken through the lowering and Qualcomm's compiler. */
#pragma once

#include "base/digest.h"
#include "lower/lower.h"
#include "qnn/session.h"

typedef struct {
  QnnTarget target;
  const atomic_bool *cancelled; /* may be NULL */
  FaultSet skipped_workarounds;
} Toolchain;

/* What is particular to a graph that goes into a file, and so will run with no host beside it. */
typedef struct {
  const char *name;
  const char *const *param_names; /* JAX's */
  const char *const *input_names; /* of each parameter's port */
  struct {
    int count;
    const char *const *at;
  } result_names;
  const Bounds *ranges; /* of each parameter */
  PortRules ports;
  bool has_placeholders; /* some arguments stand in for values that were not given */
  const char *dlc_path;  /* "" unless the file is a DLC */
  bool shares_its_file;  /* with other graphs, which all get the same VTCM */
  bool is_run_here;      /* to verify it */
} Standalone;

typedef struct {
  const Region *region;
  Schedule schedule;
  const Standalone *standalone; /* NULL for a graph of a call */
  Dump *dump;                   /* may be NULL */

  Lowered lowered;     /* without the bytes of its weights */
  const char *refusal; /* why there is no graph, or NULL */
  int refused_op;      /* the Location.origin that is to blame, or -1 if that is not known */
  QnnCost cost;
  Digest key;          /* of its binary in the cache */
  QnnSession *session; /* loaded by candidate_compile(); lives as long as the arena */

  /* Of a standalone graph */
  const char **port_names; /* of the inputs, then of the outputs */
  Blob *binary;            /* the arena holds it */
} Candidate;

/* Each fills in the candidates, in `arena`. A refusal is no failure. This one uses the cache on disk. */
MUST_USE Status candidate_compile(Arena *arena, Toolchain toolchain, Candidate *candidate);

/* Gets only the costs, from the chip's own cost model or its proxy's. The candidates agree on VTCM. */
MUST_USE Status candidates_price(Arena *arena, Toolchain toolchain, Candidate *candidates, int count);

/* Gets only the questions that its ops ask, which takes no weights and no compiler. */
MUST_USE Status candidate_ask(Arena *arena, Toolchain toolchain, Candidate *candidate);

/* The candidate's graph once more, in `arena`, with the bytes of its weights. */
MUST_USE Status candidate_lower(Arena *arena, Toolchain toolchain, const Candidate *candidate, Lowered *lowered);
