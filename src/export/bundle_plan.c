#include "export/bundle_plan.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/log.h"
#include "compiler/cached_graph.h"
#include "compiler/ports.h"
#include "export/manifest.h"
#include "ir/rewrite.h"
#include "passes/passes.h"
#include "qnn/targets.h"
#include "runtime/launch_view.h"
#include "runtime/program.h"

typedef struct {
  Arena *arena;
  const PlanExport *export;
  Program *program;
  int ban_count; /* of the plan that ran last; -1 before any */
  bool is_stored;
} Settling;

/* ---- Storing a plan */

static int store_region(Settling *s, const Region *region) {
  return programs_add(s->export->programs, expand_raised(s->arena, region));
}

/* `region` with a parameter only for each input. */
static const Region *with_weights_inside(Settling *s, const Region *region) {
  const bool *is_input = s->export->signature->is_input;
  Builder b = build_begin(s->arena, (Location){0});
  Values arguments = {0};
  FOR_EACH (param, region->params)
    PUSH(s->arena, arguments, is_input[param_index] ? build_param(&b, param->type) : NULL);
  FOR_EACH (param, region->params) {
    if (!is_input[param_index])
      arguments.at[param_index] = build_constant(&b, param->type, s->export->arguments[param_index]);
  }
  return build_end(&b, build_inline(&b, region, arguments));
}

static void release_job(void *job) {
  status_destroy(((QnnJob *)job)->status);
  blob_release(((QnnJob *)job)->binary);
}

/* On a Snapdragon, the graph that ran was compiled for this very machine, so the file's is compiled apart. */
static Status compile_for_another_machine(Arena *arena, const PlanRequest *request, const Candidate *graph,
                                          QnnContext *context) {
  Toolchain toolchain = toolchain_for(request);
  Lowered *lowered = NEW(arena, Lowered);
  TRY(candidate_lower(arena, toolchain, graph, lowered));
  const char **names = NEW_ARRAY(arena, const char *, lowered->graph.tensors.count);
  for (int i = 0; i < lowered->graph.tensors.count; i++) names[i] = arena_printf(arena, "port_%d", i);
  QnnPart part = {.count = 1, .name = QNN_GRAPH_NAME, .port_names = names, .dlc_path = ""};
  QnnJob *job = NEW(arena, QnnJob);
  *job = (QnnJob){&lowered->graph, .part = arena_copy(arena, &part, 1, sizeof part)};
  arena_defer(arena, release_job, job);
  QnnTarget target = qnn_target_preferring(toolchain.target, lowered->vtcm_mb);
  TRY(cached_file_compile(cache_of_process(), target, job, 1, request->cancelled, &(Digest){0}));
  TRY(status_copy(job->status));
  if (qnn_binary_read(job->binary, NEW(arena, QnnEntry), context)) return OK;
  return status_error(STATUS_DATA_LOSS, "the compiled graph is damaged");
}

static void describe_checks(Text *json, const Plan *plan, const char *key, Checks checks, const QnnTensor *tensors,
                            const QnnPort *ports) {
  json_open(json, key, '[');
  FOR_EACH (check, checks) {
    json_open(json, NULL, '{');
    if (tensors) describe_tensor(json, &tensors[check_index], &ports[check_index], 1);
    bool is_of_mask = check.kind == CHECK_VISIBLE_ROWS;
    describe_check(json, plan, check, is_of_mask ? "its mask or bias hides a whole row" : check_failure(check.kind));
    json_close(json, '}');
  }
  json_close(json, ']');
}

static void describe_ports(Text *json, const Plan *plan, LaunchView launch, const QnnPort *ports) {
  const Lowered *lowered = &launch.graph->lowered;
  const QnnTensor *tensors = lowered->graph.tensors.at;
  json_open(json, "inputs", '[');
  for (int i = 0; i < lowered_input_count(lowered); i++) {
    json_open(json, NULL, '{');
    describe_tensor(json, tensors++, ports++, 1);
    if (launch.verified) describe_vouched(json, launch.verified[i]);
    json_close(json, '}');
  }
  json_close(json, ']');
  json_open(json, "outputs", '[');
  FOR_EACH (value, launch.graph->region->results) {
    json_open(json, NULL, '{');
    describe_tensor(json, tensors++, ports++, 1);
    describe_type(json, value);
    if (launch.result_factors) json_exact(json, "factor", launch.result_factors[value_index]);
    json_close(json, '}');
  }
  json_close(json, ']');
  describe_checks(json, plan, "checks", lowered->checks, tensors, ports);
  describe_checks(json, plan, "prelude_checks", lowered->prelude_checks, NULL, NULL);
}

static Status store_graph(Settling *s, const ProgramView *view, int index) {
  const PlanExport *export = s->export;
  Text *json = export->json;
  Arena *scratch = arena_child(s->arena);
  LaunchView launch = launch_view(s->arena, view->launches[index]);
  const Signature *signature = export->signature;
  if (is_example_plain(signature->module->main->params, signature->is_input, export->arguments)) launch.verified = NULL;
  QnnContext context = *qnn_session_context(launch.graph->session);
  if (!qnn_session_is_simulated(launch.graph->session))
    TRY(compile_for_another_machine(scratch, &view->request, launch.graph, &context));
  Location location = launch.main_op < 0 ? (Location){0} : view->plan->placed.ops.at[launch.main_op].node->location;
  bool verifies = view->request.options->verify != VERIFY_OFF;
  if (verifies && !launch.verified && !export->request->has_host_weights) {
    log_warn("%s: the example did not verify this NPU graph, and with host_weights=False the app cannot either.",
             location_text(location).text);
  }
  json_open(json, NULL, '{');
  json_string(json, "name", context.entries->name);
  json_string(json, "source", location_text(location).text);
  if (launch.graph->cost.cycles) json_int(json, "estimated_cycles", launch.graph->cost.cycles);
  json_int(json, "context", container_add(export->programs->container, context.bytes, context.size));
  json_int(json, "prelude", store_region(s, launch.prelude));
  if (export->request->has_host_weights) json_int(json, "on_host", store_region(s, view->plan->graphs[index].region));
  json_bool(json, "verify", verifies);
  describe_ports(json, view->plan, launch, context.entries->ports);
  json_close(json, '}');
  arena_clear(scratch);
  return OK;
}

static void describe_products_on_host(Text *json, const Plan *plan) {
  json_open(json, "products_on_host", '[');
  FOR_EACH (op, plan->placed.ops) {
    if (op.graph != ON_HOST || !node_multiply_adds(op.node) || result(op.node, 0)->is_constant) continue;
    json_open(json, NULL, '{');
    json_string(json, "source", location_text(op.node->location).text);
    json_string(json, "reason", op.reason);
    json_close(json, '}');
  }
  json_close(json, ']');
}

static Status store_plan(Settling *s, const ProgramView *view) {
  Text *json = s->export->json;
  int count = view->plan ? view->plan->placed.graphs.count : 0;
  json_int(json, "main",
           store_region(s, with_weights_inside(s, count ? view->plan->host_region : view->request.module->main)));
  json_open(json, "graphs", '[');
  for (int i = 0; i < count; i++) TRY(store_graph(s, view, i));
  json_close(json, ']');
  if (view->plan) describe_products_on_host(json, view->plan);
  return OK;
}

/* ---- Settling it */

/* A plan is settled once it has run without an op being moved to the host, which would bring a new plan. */
static Status store_if_settled(void *context, const ProgramView *view) {
  Settling *s = context;
  bool needs_a_run = view->plan && view->plan->placed.graphs.count && view->request.options->verify != VERIFY_OFF;
  s->is_stored = !needs_a_run || view->plan->ban_count == s->ban_count;
  if (s->is_stored) return store_plan(s, view);
  s->ban_count = view->plan->ban_count;
  return OK;
}

static Status run_example(Settling *s) {
  const Region *main = s->export->signature->module->main;
  Blob **arguments = NEW_ARRAY(s->arena, Blob *, main->params.count);
  Blob **results = NEW_ARRAY(s->arena, Blob *, main->results.count);
  for (int i = 0; i < main->params.count; i++) arguments[i] = blob_retain(s->export->arguments[i]);
  TRY(program_run(s->program, &(HostContext){.cancelled = s->export->request->cancelled}, arguments, results));
  for (int i = 0; i < main->results.count; i++) blob_release(results[i]);
  return OK;
}

static void destroy_program(void *program) {
  program_destroy(program);
}

/* A program of its own, so that what earlier calls taught the function's executable does not go into the file. */
static Status create_program(Arena *arena, const Signature *signature, Program **program) {
  Options options = *signature->options;
  options.frozen = strdup(options.frozen);
  Module *module = malloc(sizeof *module);
  if (!module || !options.frozen) {
    free(module);
    options_destroy(&options);
    return status_out_of_memory();
  }
  *module = *signature->module; /* whose arena is empty */
  TRY(program_create(module, &options, program));
  arena_defer(arena, destroy_program, *program);
  return OK;
}

Status export_plan(Arena *arena, const PlanExport *export) {
  Settling s = {arena_child(arena), export, .ban_count = -1};
  TRY(create_program(s.arena, export->signature, &s.program));
  if (program_may_use_npu(s.program)) TRY(qnn_check_export_chip(export->signature->options->chip));
  while (true) {
    TRY(program_visit(s.program, export->arguments, export->request->cancelled, store_if_settled, &s));
    if (s.is_stored) break;
    TRY(run_example(&s));
  }
  arena_clear(s.arena);
  return OK;
}
