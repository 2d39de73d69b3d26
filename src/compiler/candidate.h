/* One spelling of one region, taken through the lowering and Qualcomm's compiler. */
#pragma once

#include "base/digest.h"
#include "lower/lower.h"
#include "qnn/session.h"

typedef struct {
  QnnTarget target;
  const atomic_bool *cancelled; /* may be NULL */
} Toolchain;

typedef struct {
  const Region *region;
  Spelling spelling;

  Lowered lowered;     /* without the bytes of its weights */
  const char *refusal; /* why there is no graph, or NULL */
  int refused_layer;   /* the Location.layer that is to blame, or -1 if that is not known */
  QnnCost cost;
  Digest key;          /* of its binary in the cache */
  QnnSession *session; /* loaded by candidate_compile(); lives as long as the arena */
} Candidate;

/* Each fills in the candidates, in `arena`. A refusal is no failure. This one uses the cache on disk. */
MUST_USE Status candidate_compile(Arena *arena, Toolchain toolchain, Candidate *candidate);

/* Gets only the costs, from the chip's own cost model or its proxy's. The candidates agree on VTCM. */
MUST_USE Status candidates_price(Arena *arena, Toolchain toolchain, Candidate *candidates, int count);
