/* What verification found out about a graph, kept in the compile cache so that the next process need not repeat it. */
#pragma once

#include "compiler/candidate.h"

/* The largest magnitudes that an input has had in verified calls. */
typedef struct {
  float low, high;
} Magnitudes;

/* A range for each input of the compiled candidate's graph, in `arena`; or NULL if none is stored. */
Magnitudes *verified_ranges_load(Arena *arena, const Candidate *candidate);

/* Replaces the stored ranges. NULL withdraws them. */
void verified_ranges_store(Arena *scratch, const Candidate *candidate, const Magnitudes *ranges);
