/* What verification found out about a graph, kept in the compile cache so that the next process need not repeat it. */
#pragma once

#include "compiler/plan.h"
#include "npu/vouched.h"

/* Whether an array holds one number over and over, as a warm-up on zeros or ones does. */
bool is_one_number(Type type, const Blob *blob);

/* Whether the same holds for all the `arguments` that are inputs. One token or position is a real input, though, even
 * beside an empty cache. */
bool is_example_plain(Values params, const bool *is_input, Blob *const *arguments);

/* What verdicts are about: a whole plan, with its source lines. So equal graphs in other code, which gets other data
 * and does other things with their results, are verified apart. */
Digest plan_digest(Arena *scratch, const Plan *plan);

/* A range for each input of the compiled candidate's graph, in `arena`; or NULL if none is stored under `subject`. */
Vouched *verified_ranges_load(Arena *arena, Digest subject, const Candidate *candidate);

/* Replaces the stored ranges. NULL withdraws them. */
void verified_ranges_store(Digest subject, const Candidate *candidate, const Vouched *ranges);
