/* Times graphs on a real NPU. The simulator's time says nothing about one, so it is never measured. */
#pragma once

#include "compiler/candidate.h"

/* Whether graphs for `target` run on the chip that they are compiled for. */
bool can_measure(QnnTarget target);

/* The median time of a launch of `session`, which holds `graph`. */
MUST_USE Status time_launches(Arena *arena, const QnnGraph *graph, QnnSession *session, double *seconds);

/* As candidates_price(). Where Qualcomm's compiler has no cost model but the chip is here, it times each candidate
 * instead, and gives nanoseconds in place of cycles. */
MUST_USE Status candidates_rate(Arena *arena, Toolchain toolchain, Candidate *candidates, int count);

/* The schedules that scored lowest in a search, best first. Zero-initialise it. */
enum { SHORTLIST_LENGTH = 4 };
typedef struct {
  int count;
  struct {
    Schedule schedule;
    double score;
  } at[SHORTLIST_LENGTH];
} Shortlist;

void shortlist_offer(Shortlist *list, Schedule schedule, double score);

/* Replaces `best`, the search's choice, with another from the list or the default one, if that is clearly faster by the
 * clock. Does nothing where time cannot be measured. */
MUST_USE Status confirm_by_clock(Arena *arena, Toolchain toolchain, const Region *region, const Shortlist *list,
                                 Schedule *best);
