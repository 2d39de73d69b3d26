/* Equivalent QNN graphs differ widely in cost. Wherever the lowering has several ways to compute one thing, it asks its
 * Scheduler a question. A Schedule is a set of answers, and the tuner searches for the cheapest. */
#pragma once

#include "base/ints.h"

/* A question is known by its name and its site, which is a few sizes. Layers of the same shape so share one answer. */
typedef struct {
  uint64_t question;
  int64_t answer;
} Decision;

/* Zero-initialised, it gives each question answer 0, which the lowering makes its best guess. */
typedef struct {
  int count;
  const Decision *at;
  const char *forced; /* NULL, or the answers as answers_text() gives them, up to a ";" or the end */
  int other_answer;   /* for the questions with no decision, modulo their count of answers. Tests set it */
  uint64_t seed;      /* unless 0, it draws those answers at random instead, for a fuzzer */
  /* Whether to pay for masks that may hide a whole row of a softmax. The data decides that, and not the tuner. */
  bool has_exact_masks;
  /* Whether to pay for GELUs and sigmoids that are not folded into their products. Verification decides that. */
  bool has_exact_curves;
  /* Whether to pay for taking each row's largest score off before a bias or a mask. Verification decides that too. */
  bool has_centred_scores;
  /* And whether to pay for adding a bias with entries below 6.1e-5 apart from its product. */
  bool keeps_tiny_biases;
  /* Whether the graph is a whole program, whose ports a file would show. The planner decides that. */
  bool has_public_ports;
  /* Whether the graph reads arrays that are updated in place, from launch to launch. The planner decides that too. */
  bool reads_state;
} Schedule;

typedef struct {
  uint64_t id;
  const char *name;
  int answer, answer_count;
  int quick_count; /* how many of the first answers are worth a quick search */
  bool is_local;   /* its answer changes the cost of only the ops next to the one that asks */
  bool is_late;    /* its guess pays only with the right answers to the others, so those are settled first */
  int origin;      /* the Location.origin of the first op that asked */
} Question;

typedef LIST(Question) Questions;

typedef struct {
  Arena *arena;
  Schedule schedule;
  Questions asked;
  int origin; /* of the op that asks next */
} Scheduler;

/* Returns an answer below `count`, and records the question. */
int choose(Scheduler *scheduler, const char *name, Ints site, int count);
int choose_among(Scheduler *scheduler, const char *name, Ints site, int quick_count, int count);

/* A question of yes or no. Answer 0 gives `guess`, and answer 1 the opposite. */
bool choose_whether(Scheduler *scheduler, const char *name, Ints site, bool guess);

/* The same as choose() and choose_whether(), for a question that a few layers are enough to price. */
int choose_locally(Scheduler *scheduler, const char *name, Ints site, int count);
bool choose_whether_locally(Scheduler *scheduler, const char *name, Ints site, bool guess);

/* The same as choose_whether(), for a late question. */
bool choose_whether_late(Scheduler *scheduler, const char *name, Ints site, bool guess);

Schedule schedule_copy(Arena *arena, Schedule schedule);
Schedule schedule_with(Arena *arena, Schedule schedule, Decision decision);

/* Whether `forced`, as in a Schedule, gives just these answers. */
bool has_forced_answers(const char *forced, Questions questions);

/* "heads 1, dense 3" */
const char *answers_text(Arena *arena, Questions questions);
