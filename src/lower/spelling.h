/* Equivalent QNN graphs differ widely in cost. Wherever the lowering has several ways to say one thing, it asks a
 * Chooser, and the tuner searches over the answers. */
#pragma once

#include "base/ints.h"

/* A question is known by its name and its site, which is a few sizes. Layers of the same shape so share one answer. */
typedef struct {
  uint64_t question;
  int64_t answer;
} Decision;

/* A question with no decision gets answer 0, which the lowering makes its best guess. */
typedef struct {
  int count;
  const Decision *at;
} Spelling;

typedef struct {
  uint64_t question;
  const char *name;
  int answer, answer_count;
  int quick_count; /* how many of the first answers are worth a quick search */
} Choice;

typedef LIST(Choice) Choices;

typedef struct {
  Arena *arena;
  Spelling spelling;
  Choices asked;
} Chooser;

/* Returns an answer below `count`, and records the question. */
int choose(Chooser *chooser, const char *name, Ints site, int count);
int choose_among(Chooser *chooser, const char *name, Ints site, int quick_count, int count);

/* Whether the spelling holds a decision that is not the tuner's to make. */
bool spelling_has(Spelling spelling, Decision decision);

Spelling spelling_copy(Arena *arena, Spelling spelling);
Spelling spelling_with(Arena *arena, Spelling spelling, Decision decision);

/* "heads 1, tiling 3" */
const char *choices_text(Arena *arena, Choices choices);
