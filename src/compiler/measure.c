#include "compiler/measure.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/os.h"

enum { WARM_UPS = 2, FEWEST_SAMPLES = 5, MOST_SAMPLES = 31 };

/* The clocks take about this long to follow a vote. */
static const double WARM_UP_SECONDS = 0.01;
static const double SAMPLING_SECONDS = 0.05;

/* A smaller gain may be noise. */
static const double CLEARLY_FASTER = 0.97;

bool can_measure(QnnTarget target) {
  if (target.backend != BACKEND_HTP) return false;
  QnnLibraryInfo library = {0};
  status_destroy(qnn_library_probe(target.backend, &library));
  return library.chip && library.chip->id == target.chip->id;
}

static void **zeroed_arrays(Arena *arena, const QnnGraph *graph, QnnRole role) {
  LIST(void *) arrays = {0};
  FOR_EACH (tensor, graph->tensors) {
    if (tensor.role != role) continue;
    Blob *blob = blob_in_arena(arena, qnn_tensor_bytes(&tensor));
    PUSH(arena, arrays, memset(blob->data, 0, blob->size));
  }
  return arrays.at;
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Zeros are valid for every input, indices included, and the NPU's time does not depend on the data. */
Status time_launches(Arena *arena, const QnnGraph *graph, QnnSession *session, double *seconds) {
  const void *const *inputs = (const void *const *)zeroed_arrays(arena, graph, QNN_INPUT);
  void **outputs = zeroed_arrays(arena, graph, QNN_OUTPUT);
  double until = os_seconds() + WARM_UP_SECONDS;
  for (int i = 0; i < WARM_UPS || os_seconds() < until; i++) TRY(qnn_session_execute(session, inputs, outputs));
  double samples[MOST_SAMPLES];
  int count = 0;
  until = os_seconds() + SAMPLING_SECONDS;
  while (count < FEWEST_SAMPLES || (count < MOST_SAMPLES && os_seconds() < until)) {
    double start = os_seconds();
    TRY(qnn_session_execute(session, inputs, outputs));
    samples[count++] = os_seconds() - start;
  }
  qsort(samples, (size_t)count, sizeof *samples, ascending);
  *seconds = samples[count / 2];
  return OK;
}

/* Fills in `candidate`, in `scratch`. Gives INFINITY for one that QNN refuses or fails to run. */
static Status time_candidate(Arena *scratch, Toolchain toolchain, Candidate *candidate, double *seconds) {
  *seconds = INFINITY;
  TRY(candidate_compile(scratch, toolchain, candidate));
  if (candidate->refusal) return OK;
  status_destroy(time_launches(scratch, &candidate->lowered.graph, candidate->session, seconds));
  log_printf(LOG_DEBUG, "timed %s: %.0f us", answers_text(scratch, candidate->lowered.questions), *seconds * 1e6);
  return OK;
}

Status candidates_rate(Arena *arena, Toolchain toolchain, Candidate *candidates, int count) {
  static atomic_bool has_priced, has_timed;
  if (!can_measure(toolchain.target)) return candidates_price(arena, toolchain, candidates, count);
  if (!has_timed) TRY(candidates_price(arena, toolchain, candidates, count));
  for (int i = 0; i < count && !has_timed; i++) has_priced |= candidates[i].cost.cycles > 0;
  for (int i = 0; i < count && !has_priced; i++) {
    double seconds = 0;
    TRY(time_candidate(arena, toolchain, &candidates[i], &seconds));
    if (isinf(seconds) && !candidates[i].refusal) candidates[i].refusal = "it did not run";
    if (isinf(seconds)) continue;
    candidates[i].cost = (QnnCost){.cycles = (int64_t)(seconds * 1e9)};
    has_timed = true;
  }
  return OK;
}

/* Schedules with the very same score are most likely the same graph. */
void shortlist_offer(Shortlist *list, Schedule schedule, double score) {
  int place = 0;
  while (place < list->count && list->at[place].score < score) place++;
  if (isinf(score) || place == SHORTLIST_LENGTH || (place < list->count && list->at[place].score == score)) return;
  list->count = MIN(list->count + 1, SHORTLIST_LENGTH);
  memmove(&list->at[place + 1], &list->at[place], (size_t)(list->count - 1 - place) * sizeof *list->at);
  list->at[place].schedule = schedule;
  list->at[place].score = score;
}

Status confirm_by_clock(Arena *arena, Toolchain toolchain, const Region *region, const Shortlist *list,
                        Schedule *best) {
  if (list->count < 2 || !can_measure(toolchain.target)) return OK;
  LIST(Schedule) entrants = {0};
  PUSH(arena, entrants, *best);
  if (best->count) PUSH(arena, entrants, (Schedule){.has_public_ports = best->has_public_ports});
  FOR_EACH (entry, *list) {
    if (entry.schedule.count && entry.schedule.at != best->at) PUSH(arena, entrants, entry.schedule);
  }
  double to_beat = INFINITY;
  Arena *scratch = arena_child(arena);
  FOR_EACH (schedule, entrants) {
    double seconds = 0;
    TRY(time_candidate(scratch, toolchain, &(Candidate){region, schedule}, &seconds));
    arena_clear(scratch);
    if (seconds >= to_beat * CLEARLY_FASTER) continue;
    to_beat = seconds;
    *best = schedule;
  }
  return OK;
}
