#include "compiler/candidate.h"

#include "base/log.h"
#include "compiler/cached_graph.h"
#include "compiler/integer_chips.h"
#include "compiler/ports.h"
#include "ir/reasons.h"
#include "lower/deferred.h"
#include "qnn/print.h"
#include "qnn/targets.h"

static void destroy_job_status(void *job) {
  status_destroy(((QnnJob *)job)->status);
}

static void refuse(Arena *arena, Candidate *candidate, const char *message, int origin) {
  candidate->refusal = arena_printf(arena, "%s", message);
  candidate->refused_op = origin;
  log_printf(LOG_DEBUG, "no graph: %s", message);
}

static LowerRequest request_for(Toolchain toolchain, const Candidate *candidate, Dump *dump) {
  enum { FIRST_WITH_16_BIT_WEIGHTS = 73 };
  QnnTarget target = toolchain.target;
  QnnLibraryInfo library = {.release = NOT_FIXED}; /* a library that is missing fails the compile, which says why */
  if (target.backend == BACKEND_HTP) status_destroy(qnn_library_probe(BACKEND_HTP, &library));
  LowerRequest request = {.region = candidate->region,
                          .target = {.backend = target.backend,
                                     .release = library.release,
                                     .has_floats = target.chip->has_floats,
                                     .has_16_bit_weights = target.chip->arch >= FIRST_WITH_16_BIT_WEIGHTS,
                                     .skipped_workarounds = toolchain.skipped_workarounds,
                                     .input_ranges = candidate->standalone ? candidate->standalone->ranges : NULL},
                          .schedule = candidate->schedule,
                          .dump = dump};
  if (candidate->standalone) request.target.ports = candidate->standalone->ports;
  return request;
}

Status candidate_ask(Arena *arena, Toolchain toolchain, Candidate *candidate) {
  LowerRequest request = request_for(toolchain, candidate, NULL);
  request.only_asks = true;
  return lower(arena, arena, &request, &candidate->lowered);
}

static Status lower_into(Arena *arena, Arena *weights, const LowerRequest *request, const Candidate *candidate,
                         Lowered *lowered) {
  TRY(lower(arena, weights, request, lowered));
  if (candidate->standalone && candidate->standalone->shares_its_file) lowered->vtcm_mb = 0;
  return OK;
}

Status candidate_lower(Arena *arena, Toolchain toolchain, const Candidate *candidate, Lowered *lowered) {
  LowerRequest request = request_for(toolchain, candidate, NULL);
  return lower_into(arena, arena, &request, candidate, lowered);
}

static void refuse_if_out_of_range(Arena *arena, Candidate *candidate) {
  if (candidate->lowered.op_out_of_range >= 0)
    refuse(arena, candidate, "a constant is out of the NPU's range", candidate->lowered.op_out_of_range);
}

/* Lowers the candidate into `job`, unless that refuses it. `weights` holds the job's memory. */
static Status start_job(Arena *arena, Arena *weights, Toolchain toolchain, bool defers_weights, Candidate *candidate,
                        QnnJob *job) {
  *candidate = (Candidate){candidate->region, candidate->schedule, candidate->standalone, candidate->dump};
  const Lowered *lowered = &candidate->lowered;
  const Chip *chip = toolchain.target.chip;
  LowerRequest request = request_for(toolchain, candidate, candidate->dump);
  request.defers_weights = defers_weights;
  TRY(lower_into(arena, weights, &request, candidate, &candidate->lowered));
  if (lowered->obstacles.lines.count) refuse(arena, candidate, lowered->obstacles.lines.at[0], -1);
  refuse_if_out_of_range(arena, candidate);
  if (lowered->first_float_op >= 0 && toolchain.target.backend == BACKEND_HTP && !chip->has_floats)
    refuse(arena, candidate, float_refusal(arena, chip), lowered->first_float_op);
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

/* Its names are part of its binary, and it keeps that. */
static Status compile_standalone(Arena *arena, QnnTarget target, const atomic_bool *cancelled, Candidate *candidate,
                                 QnnJob *job) {
  const Standalone *standalone = candidate->standalone;
  candidate->port_names = name_ports(arena, candidate);
  job->part = NEW(arena, QnnPart);
  *job->part = (QnnPart){
      .count = 1, .name = standalone->name, .port_names = candidate->port_names, .dlc_path = standalone->dlc_path};
  TRY(cached_file_compile(cache_of_process(), target, job, 1, cancelled, &candidate->key));
  candidate->binary = blob_give_to_arena(arena, job->binary);
  return !job->status && standalone->is_run_here ? qnn_session_load(target, job->binary, &candidate->session) : OK;
}

static Status compile_for_call(Arena *arena, Arena *weights, QnnTarget target, const atomic_bool *cancelled,
                               Candidate *candidate, QnnJob *job) {
  Cache cache = cache_of_process();
  if (cache.folder) TRY(qnn_graph_key(target, job->graph, &candidate->key));
  TRY(cached_graph_find(cache, candidate->key, target, job, &candidate->session));
  if (candidate->session) return OK;
  TRY(compute_deferred_weights(weights, &candidate->lowered));
  refuse_if_out_of_range(arena, candidate);
  if (candidate->refusal) return OK;
  return cached_graph_compile(cache, candidate->key, target, job, cancelled, &candidate->session);
}

Status candidate_compile(Arena *arena, Toolchain toolchain, Candidate *candidate) {
  Arena *weights = arena_child(arena);
  QnnJob *job = NEW(weights, QnnJob);
  TRY(start_job(arena, weights, toolchain, /*defers_weights=*/!candidate->standalone, candidate, job));
  if (log_is_on(LOG_DEBUG)) log_printf(LOG_DEBUG, "QNN graph:\n%s", qnn_graph_text(weights, job->graph));
  if (!candidate->refusal) {
    QnnTarget target = qnn_target_preferring(toolchain.target, candidate->lowered.vtcm_mb);
    TRY(candidate->standalone ? compile_standalone(arena, target, toolchain.cancelled, candidate, job)
                              : compile_for_call(arena, weights, target, toolchain.cancelled, candidate, job));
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
    TRY(start_job(arena, weights, toolchain, /*defers_weights=*/false, &candidates[i], &jobs[job_count]));
    if (!candidates[i].refusal) job_count++;
  }
  QnnTarget target = qnn_pricing_target(qnn_target_preferring(toolchain.target, candidates->lowered.vtcm_mb));
  TRY(qnn_compile(target, jobs, job_count, toolchain.cancelled));
  for (int i = 0; i < count; i++) {
    if (!candidates[i].refusal) finish_job(arena, weights, &candidates[i], jobs++);
  }
  arena_clear(weights);
  return OK;
}
