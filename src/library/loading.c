/* Picks a function's plan for this machine, and loads its graphs on the NPU, or leaves them to the host. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "host/call.h"
#include "library/objects.h"
#include "qnn/abi_device.h"
#include "qnn/discovery.h"
#include "qnn/metadata.h"

typedef struct {
  JaxQnnModel *model;
  const StoredFunction *function;
  LoadedPlan *loaded;
  const StoredPlan *plan;
  QnnTarget target;
} Loading;

/* ---- Whether a plan suits the machine */

static Status check_chip(const Chip *intended, const Chip *chip) {
  if (chip->arch != intended->arch) {
    return status_error(
        STATUS_PRECONDITION,
        "the binary is for another chip: %s, with Hexagon v%d. This is %s, with v%d. Export it again with soc=\"%s\".",
        intended->name, intended->arch, chip->name, chip->arch, chip->name);
  }
  if (chip->vtcm_mb && chip->vtcm_mb < intended->vtcm_mb) {
    return status_error(STATUS_PRECONDITION,
                        "the binary is for another chip: %s, with %d MB of VTCM. This is %s, with %d MB. Export it "
                        "again with soc=\"%s\".",
                        intended->name, intended->vtcm_mb, chip->name, chip->vtcm_mb, chip->name);
  }
  if (!intended->has_floats || chip->has_floats) return OK;
  return status_error(STATUS_PRECONDITION,
                      "the binary is for another chip: %s, which takes floats. This is %s, which takes none. Quantize "
                      "the model, and export it again with soc=\"%s\".",
                      intended->name, chip->name, chip->name);
}

static Status check_release(const char *needed, const char *present) {
  int release = qnn_release_of(needed); /* 0 for a later major version */
  if (release && release <= qnn_release_of(present)) return OK;
  return status_error(STATUS_PRECONDITION,
                      "the binary was made by a newer QAIRT, %s, than these libraries, which are %s. Update them, or "
                      "export with library_dir= set to an SDK as old.",
                      needed, present);
}

/* The plan for that very chip, or else the first that it can run. */
static Status choose_plan(Loading *l, const Chip *chip) {
  const StoredPlan *plans = l->function->plans.at;
  l->plan = NULL;
  for (const StoredPlan *plan = plans; plan < plans + l->function->plans.count; plan++) {
    Status objection = check_chip(&plan->chip->chip, chip);
    if (!objection && (!l->plan || plan->chip->chip.id == chip->id)) l->plan = plan;
    status_destroy(objection);
  }
  if (l->plan) return OK;
  l->plan = plans;
  Status status = check_chip(&plans->chip->chip, chip);
  return l->function->plans.count > 1 ? status_context(status, "none of its %d chips will do", l->function->plans.count)
                                      : status;
}

/* On a Snapdragon, jax_qnn 0.2.0 wrote binaries for the local chip under the manifest of the one that was asked for. */
static Status check_origin(const Chip *claimed, const QnnContext *context) {
  QnnMetadata metadata;
  qnn_enter();
  Status status = qnn_read_metadata(qnn_library_if_open(BACKEND_HTP), context, &metadata);
  qnn_leave();
  if (status && status_code(status) == STATUS_UNAVAILABLE) {
    log_printf(LOG_INFO, "taking the manifest's word for the binary's chip: %s", status_message(status));
    status_destroy(status);
    return OK;
  }
  TRY(status);
  bool names_soc = metadata.soc != ABI_SOC_UNKNOWN && metadata.soc != ABI_SOC_DYNAMIC;
  if (metadata.arch == claimed->arch && (!names_soc || metadata.soc == claimed->id)) return OK;
  return status_error(STATUS_DATA_LOSS,
                      "the binary was compiled for id %d, with Hexagon v%d, but its manifest names %s (id %d, v%d). "
                      "Export it again.",
                      metadata.soc, metadata.arch, claimed->name, claimed->id, claimed->arch);
}

/* ---- Loading */

static Status load_context(Loading *l, int index, bool is_simulator) {
  JaxQnnModel *model = l->model;
  if (model->sessions[index]) return OK;
  const StoredContext *stored = &model->contents.contexts.at[index];
  QnnContext context = {stored->bytes, stored->bytes->data, stored->bytes->size, stored->entries.count,
                        stored->entries.at};
  const Chip *intended = &l->plan->chip->chip;
  if (!model->contents.is_bundle) TRY(check_origin(intended, &context));
  if (is_simulator && stored->shares_weights) {
    return status_error(STATUS_PRECONDITION,
                        "Qualcomm's simulator cannot load a binary with shared weights. Run it on a device, or export "
                        "it with share_weights=False.");
  }
  return status_context(qnn_session_open(l->target, &context, &model->sessions[index]), "%s, which was exported for %s",
                        model->name, intended->name);
}

static Status start_npu(Loading *l) {
  const RuntimeOptions *options = &l->model->options;
  QnnLibraryInfo library;
  TRY(qnn_library_probe(BACKEND_HTP, &library));
  const Chip *chip = library.chip ? library.chip : options->simulated;
  if (chip) {
    TRY(choose_plan(l, chip));
  } else {
    chip = &l->plan->chip->chip;
  }
  if (!l->plan->graphs.count) return OK;
  TRY(check_release(l->plan->chip->qairt_version, library.version));
  l->target = (QnnTarget){BACKEND_HTP, chip, .power = options->power};
  FOR_EACH (graph, l->plan->graphs) TRY(load_context(l, graph.context, library.is_simulator));
  l->loaded->report.description =
      arena_printf(&l->loaded->arena, "%s%s, QAIRT %s", library.is_simulator ? "the simulator of " : "", chip->name,
                   library.version);
  l->loaded->report.device = library.is_simulator ? JAX_QNN_ON_SIMULATOR : JAX_QNN_ON_NPU;
  return OK;
}

static bool has_host_weights(const StoredPlan *plan) {
  FOR_EACH (graph, plan->graphs) {
    if (!graph.on_host) return false;
  }
  return true;
}

static bool has_graphs(const StoredFunction *function) {
  FOR_EACH (plan, function->plans) {
    if (plan.graphs.count) return true;
  }
  return false;
}

static Status choose_device(Loading *l) {
  const RuntimeOptions *options = &l->model->options;
  if (!has_graphs(l->function) || ((options->npu == NPU_OFF || options->prefers_host) && has_host_weights(l->plan)))
    return OK;
  static const char LACK[] = "lacks the weights for the host. Export it with format=\"bundle\" and host_weights=True";
  if (options->npu == NPU_OFF) return status_error(STATUS_PRECONDITION, "%s %s", l->model->name, LACK);
  Status failure = start_npu(l);
  if (!failure || options->npu == NPU_REQUIRED) return failure;
  if (!has_host_weights(l->plan))
    return status_context(failure, "%s %s, and the NPU does not start", l->model->name, LACK);
  log_warn("%s runs on the host: %s", l->function->name, status_message(failure));
  status_destroy(failure);
  return OK;
}

static Status load_graph(Loading *l, const StoredGraph *stored, LoadedGraph *graph) {
  Arena *arena = &l->loaded->arena;
  int input_count = npu_graph_input_count(&stored->npu);
  *graph = (LoadedGraph){stored, stored->npu, .seen = NEW_ARRAY(arena, Vouched, input_count),
                         .is_verified = stored->seen != NULL};
  for (int i = 0; i < input_count; i++) graph->seen[i] = stored->seen ? stored->seen[i] : NOTHING_VOUCHED;
  if (l->loaded->report.device == JAX_QNN_ON_HOST) return OK;
  graph->npu.session = l->model->sessions[stored->context];
  graph->npu.is_unguarded = !l->model->options.has_checks;
  return npu_graph_compile_prelude(arena, &graph->npu);
}

static Status load(void *context) {
  Loading *l = context;
  LoadedPlan *loaded = l->loaded;
  loaded->report = (JaxQnnReport){"the host", JAX_QNN_ON_HOST};
  TRY(choose_device(l));
  loaded->graphs = NEW_ARRAY(&loaded->arena, LoadedGraph, l->plan->graphs.count);
  loaded->graph_count = l->plan->graphs.count;
  for (int i = 0; i < l->plan->graphs.count; i++) TRY(load_graph(l, &l->plan->graphs.at[i], &loaded->graphs[i]));
  return host_compile_in(&loaded->arena, l->plan->main, &loaded->main);
}

Status function_load(JaxQnnFunction *function, const LoadedPlan **plan) {
  JaxQnnModel *model = function->model;
  Status status = OK;
  pthread_mutex_lock(&model->lock);
  if (!function->loaded) {
    Loading loading = {model, function->stored, calloc(1, sizeof(LoadedPlan)), function->stored->plans.at};
    status = loading.loaded ? arena_guard(load, &loading) : status_out_of_memory();
    if (status) loaded_plan_destroy(loading.loaded);
    function->loaded = status ? NULL : loading.loaded;
  }
  *plan = function->loaded;
  pthread_mutex_unlock(&model->lock);
  return status;
}

void loaded_plan_destroy(LoadedPlan *plan) {
  if (!plan) return;
  for (int i = 0; i < plan->graph_count; i++) host_program_destroy(plan->graphs[i].on_host);
  arena_clear(&plan->arena);
  free(plan);
}
