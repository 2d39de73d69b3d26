/* The results of the program as JAX sent it, for one call, and the judge of any other results for that call. */
#pragma once

#include "npu/misses.h"
#include "passes/yardstick.h"
#include "runtime/replay.h"

typedef struct {
  Arena *arena;
  const Region *program;  /* as JAX sent it */
  const Region *prepared; /* after the passes, which tells what each result is sensitive to */
  Blob *const *arguments;
  const atomic_bool *cancelled; /* may be NULL */
  Replay *replay;               /* NULL if there is no callback */
  bool is_for_file;             /* of one graph, so the host computes no last probabilities */

  Blob **results; /* NULL if the program took another path than the call did, and so cannot be replayed */
  const Sensitivity *sensitivities;
  int64_t step_count;
  struct Yardstick *yardsticks; /* made as they are needed */
} Reference;

/* Fills in the lower fields, in the arena. */
MUST_USE Status reference_compute(Reference *reference);

/* Runs `region`, which has the program's parameters, on the call's arguments and with its callbacks' replies. `context`
 * may name a launcher. `results` is left NULL if a reply is missing, or a loop runs far longer than the reference's. */
MUST_USE Status reference_run(const Reference *reference, Arena *arena, const Region *region, HostContext context,
                              Blob ***results);

typedef struct {
  int wrong_result; /* the first, or -1 */
  Misses misses;    /* in that one */
} Verdict;

/* A result is wrong if it has misses, and far more of them than the yardstick has. */
MUST_USE Status reference_judge(Reference *reference, Blob *const *results, Verdict *verdict);

/* The same, and where rounding may harm a few small elements only, those are held to their own magnitudes too: after a
 * jump, and in a file's probabilities. */
MUST_USE Status reference_judge_closely(Reference *reference, Blob *const *results, Verdict *verdict);

/* "12 of the 512 elements of result 0 were over 5% off" */
const char *verdict_text(const Reference *reference, Verdict verdict);
