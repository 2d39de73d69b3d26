#include "compiler/candidate.h"

#include "base/log.h"
#include "compiler/cached_graph.h"
#include "compiler/integer_chips.h"
#include "lower/backends.h"
#include "lower/listing.h"
#include "qnn/targets.h"

static void destroy_job_status(void *job) {
  status_destroy(((QnnJob *)job)->status);
}

static void refuse(Arena *arena, Candidate *candidate, const char *message, int layer) {
  candidate->refusal = arena_printf(arena, "%s", message);
  candidate->refused_layer = layer;
  log_printf(LOG_DEBUG, "no graph: %s", message);
}

/* Lowers the candidate into `job`, unless that refuses it. `weights` holds the job's memory. */
static Status start_job(Arena *arena, Arena *weights, QnnTarget target, Candidate *candidate, QnnJob *job) {
  *candidate = (Candidate){candidate->region, candidate->spelling};
  Spelling spelling = spelling_for_chip(arena, candidate->spelling, target.chip);
  TRY(lower_for(target.backend, arena, weights, candidate->region, spelling, &candidate->lowered));
  int layer = candidate->lowered.layer_out_of_range;
  if (layer >= 0) refuse(arena, candidate, "a constant is out of the NPU's range", layer);
  layer = candidate->lowered.first_float_layer;
  if (layer >= 0 && target.backend == BACKEND_HTP && !target.chip->has_floats)
    refuse(arena, candidate, float_refusal(arena, target.chip), layer);
  *job = (QnnJob){&candidate->lowered.graph};
  return OK;
}

static void finish_job(Arena *arena, Arena *weights, Candidate *candidate, QnnJob *job) {
  candidate->cost = job->cost;
  if (!job->status) return;
  arena_defer(weights, destroy_job_status, job);
  refuse(arena, candidate, status_message(job->status),
         job->refused_node < 0 ? -1 : job->graph->nodes.at[job->refused_node].origin);
}

Status candidate_compile(Arena *arena, Toolchain toolchain, Candidate *candidate) {
  Arena *weights = arena_child(arena);
  QnnJob *job = NEW(weights, QnnJob);
  TRY(start_job(arena, weights, toolchain.target, candidate, job));
  if (log_is_on(LOG_DEBUG)) log_printf(LOG_DEBUG, "QNN graph:\n%s", graph_listing(weights, job->graph));
  if (!candidate->refusal) {
    Cache cache = cache_of_process();
    QnnTarget target = qnn_target_preferring(toolchain.target, candidate->lowered.vtcm_mb);
    if (cache.folder) TRY(qnn_graph_key(target, job->graph, &candidate->key));
    TRY(cached_graph_load(cache, candidate->key, target, job, toolchain.cancelled, &candidate->session));
    session_give_to_arena(arena, candidate->session);
    finish_job(arena, weights, candidate, job);
  }
  arena_clear(weights);
  return OK;
}

Status candidates_price(Arena *arena, Toolchain toolchain, Candidate *candidates, int count) {
  Arena *weights = arena_child(arena);
  QnnJob *jobs = NEW_ARRAY(weights, QnnJob, count);
  int job_count = 0;
  for (int i = 0; i < count; i++) {
    TRY(start_job(arena, weights, toolchain.target, &candidates[i], &jobs[job_count]));
    job_count += !candidates[i].refusal;
  }
  QnnTarget target = qnn_pricing_target(qnn_target_preferring(toolchain.target, candidates->lowered.vtcm_mb));
  TRY(qnn_compile(target, jobs, job_count, toolchain.cancelled));
  for (int i = 0; i < count; i++) {
    if (!candidates[i].refusal) finish_job(arena, weights, &candidates[i], jobs++);
  }
  arena_clear(weights);
  return OK;
}
