#include "runtime/verify_call.h"

#include "compiler/cut.h"
#include "host/call.h"
#include "ir/reasons.h"
#include "passes/passes.h"
#include "passes/pipeline.h"
#include "passes/quantized.h"
#include "runtime/launch_state.h"
#include "runtime/reference.h"
#include "runtime/verify_quantized.h"

typedef struct {
  Arena arena;
  FinishedCall *call;
  Reference reference;
  /* A trial runs the graphs before `graph` on the NPU, and those after it on the host. That one runs on the host too,
   * apart from its beginning, if there is a `part`. */
  int graph;
  const NpuGraph *part;
  const Region *rest;
} Audit;

static Status judge(Audit *audit, Blob **results, Verdict *verdict) {
  Reference *reference = &audit->reference;
  TRY(reference_judge_closely(reference, results, verdict));
  if (verdict->wrong_result < 0) return OK;
  bool is_within = false;
  TRY(is_within_rounding(&audit->arena, reference->prepared, reference->arguments,
                         &(Run){RUN_CLEAN, .results = results}, reference->results, &is_within));
  if (is_within) verdict->wrong_result = -1;
  return OK;
}

/* Runs `region` in place of the program. A run that cannot be replayed is taken to be right. */
static Status judge_run(Audit *audit, const Region *region, HostContext context, Verdict *verdict) {
  Arena *scratch = arena_child(&audit->arena);
  Blob **results = NULL;
  *verdict = (Verdict){.wrong_result = -1};
  TRY(reference_run(&audit->reference, scratch, region, context, &results));
  if (results) TRY(judge(audit, results, verdict));
  arena_clear(scratch);
  return OK;
}

/* ---- A pass is to blame */

static Status leave_out_wrong_pass(Audit *audit, Verdict verdict) {
  const FinishedCall *call = audit->call;
  PassSet skipped = history_skipped_passes(call->request.history);
  ProgramPasses passes = program_passes();
  PassSet culprit = EVERY_PASS; /* unless one of the list is found */
  const char *name = "the compiler";
  for (int count = 0; count <= passes.count; count++) {
    Arena *scratch = arena_child(&audit->arena);
    const Region *region = NULL;
    Verdict found;
    TRY(run_program_passes(scratch, audit->reference.program, call->frozen, skipped | passes_from(count), NULL,
                           &region));
    TRY(judge_run(audit, expand_raised(scratch, region), (HostContext){0}, &found));
    arena_clear(scratch);
    if (found.wrong_result < 0) continue;
    if (count > 0) {
      culprit = pass_bit(count - 1);
      name = arena_printf(&audit->arena, "the pass %s", passes.at[count - 1].name);
    }
    break;
  }
  history_skip_passes(call->request.history, culprit);
  const char *what = arena_printf(
      &audit->arena, "%s changed this function's meaning: %s. This call ran on the host, and %s. Please report this.",
      name, verdict_text(&audit->reference, verdict),
      culprit == EVERY_PASS ? "so will the next ones" : "the next ones go without that pass");
  return warn_about(&audit->arena, call->launches[0], main_op(call->launches[0]), what);
}

/* ---- The NPU is to blame */

typedef struct {
  Arena arena;
  const Audit *audit;
  const Region *region;
  bool is_cut;
  Blob *const *inputs;
  Blob **outputs;
} TrialLaunch;

static Status run_part_and_rest(void *context) {
  TrialLaunch *launch = context;
  Arena *arena = &launch->arena;
  const Region *on_host = launch->region;
  Blob *const *arguments = launch->inputs;
  Run run = {RUN_BAD_INPUT};
  if (launch->is_cut) TRY(npu_graph_run(arena, launch->audit->part, launch->inputs, NULL, &run));
  if (run.outcome == RUN_CLEAN) {
    on_host = launch->audit->rest;
    arguments = extended_arguments(arena, on_host, launch->region, launch->inputs, run.results);
  }
  Blob **results = NULL;
  TRY(host_call_once(arena, on_host, arguments, &results));
  for (int i = 0; i < on_host->results.count; i++) launch->outputs[i] = blob_retain(results[i]);
  return OK;
}

static Status launch_in_trial(void *context, const Node *node, Blob *const *inputs, Blob **outputs) {
  const Audit *audit = context;
  FinishedCall *call = audit->call;
  int graph = (int)node_int(node, ATTR_INDEX);
  if (graph < audit->graph) return launch_run(call->launches[graph], &call->caller, inputs, outputs);
  TrialLaunch launch = {{0},    audit,  call->plan->graphs[graph].region, graph == audit->graph && audit->part,
                        inputs, outputs};
  Status status = arena_guard(run_part_and_rest, &launch);
  arena_clear(&launch.arena);
  return status;
}

static Status judge_trial(Audit *audit, Verdict *verdict) {
  return judge_run(audit, audit->call->plan->host_region, (HostContext){launch_in_trial, audit}, verdict);
}

static Status spoils_results(void *context, const Region *part, const Region *rest, bool *fails) {
  Audit *audit = context;
  const FinishedCall *call = audit->call;
  Arena *scratch = arena_child(&audit->arena);
  Candidate *candidate = NEW(scratch, Candidate);
  *candidate = (Candidate){part, call->plan->graphs[audit->graph].schedule};
  TRY(candidate_compile(scratch, toolchain_for(&call->request), candidate));
  Verdict verdict = {.wrong_result = 0};
  if (!candidate->refusal) {
    NpuGraph *graph = NULL;
    TRY(npu_graph_create(scratch, candidate, &graph));
    audit->part = graph;
    audit->rest = rest;
    TRY(judge_trial(audit, &verdict));
    audit->part = NULL;
  }
  *fails = verdict.wrong_result >= 0;
  arena_clear(scratch);
  return OK;
}

/* Bisects for the first graph, and in it the first op, with which the results go wrong. */
static Status move_culprit_to_host(Audit *audit, Verdict verdict) {
  const FinishedCall *call = audit->call;
  int first = 0;
  for (int last = call->plan->placed.graphs.count - 1; first < last;) {
    int middle = (first + last) / 2;
    Verdict found;
    audit->graph = middle + 1;
    TRY(judge_trial(audit, &found));
    if (found.wrong_result >= 0) {
      last = middle;
    } else {
      first = middle + 1;
    }
  }
  audit->graph = first;
  const Node *culprit = NULL;
  TRY(find_first_failure(&audit->arena, call->plan->graphs[first].region, spoils_results, audit, &culprit));
  const char *reason = arena_printf(&audit->arena, "%s %s", WHY_MAGNIFIED, verdict_text(&audit->reference, verdict));
  return move_to_host(&audit->arena, call->launches[first], culprit->location.origin, reason);
}

/* ---- The verdict */

/* Whether the user has asked for more rounding than a TPU's. Only the passes can then be held to that yardstick. */
static bool rounds_by_request(const FinishedCall *call) {
  bool rounds = call->request.options->placement != PLACEMENT_AUTO;
  FOR_EACH (graph, call->plan->placed.graphs) rounds |= has_quantized_activations(graph);
  return rounds;
}

static Status audit_call(void *context) {
  Audit *audit = context;
  FinishedCall *call = audit->call;
  Reference *reference = &audit->reference;
  TRY(reference_compute(reference));
  if (!reference->results) return OK;
  Verdict as_run = {.wrong_result = -1};
  if (!rounds_by_request(call)) {
    TRY(judge(audit, call->results, &as_run));
    if (as_run.wrong_result < 0) return OK;
  }
  Verdict on_host;
  TRY(judge_trial(audit, &on_host));
  if (as_run.wrong_result < 0 && on_host.wrong_result < 0) return OK;
  Verdict again; /* a program that draws from stablehlo.rng differs even from itself */
  TRY(judge_run(audit, reference->program, (HostContext){0}, &again));
  if (again.wrong_result >= 0) return OK;

  TRY(on_host.wrong_result >= 0 ? leave_out_wrong_pass(audit, on_host) : move_culprit_to_host(audit, as_run));
  for (int i = 0; i < call->plan->placed.graphs.count; i++) launch_withdraw_verdict(call->launches[i]);
  for (int i = 0; i < reference->program->results.count; i++) {
    blob_release(call->results[i]);
    call->results[i] = blob_retain(reference->results[i]);
  }
  return OK;
}

Status verify_call(FinishedCall *call) {
  Audit audit = {.call = call};
  audit.reference = (Reference){&audit.arena,    call->request.module->main, call->plan->prepared,
                                call->arguments, call->request.cancelled,    call->replay};
  Status status = arena_guard(audit_call, &audit);
  arena_clear(&audit.arena);
  return status;
}
