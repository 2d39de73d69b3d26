/* What becomes of a launch whose guard fires, or whose inputs are unlike any that it was verified on. The plugin would
 * repair the graph. An app has no compiler, so the host does that launch's work, or the call fails. */
#include "base/log.h"
#include "host/call.h"
#include "library/objects.h"
#include "npu/misses.h"

/* How much larger the inputs may get after a launch is verified here, where the peaks inside its graph are not known.
 */
static const float HEADROOM = 2;

typedef struct {
  Arena arena;
  const Launcher *launcher;
  JaxQnnModel *model;
  LoadedGraph *graph;
  Blob *const *inputs;
  Blob **outputs;
  Run run;
  Blob **on_host; /* the host's results, once needed */
} Attempt;

static Status run_on_host(Attempt *a) {
  LoadedGraph *graph = a->graph;
  pthread_mutex_lock(&a->model->lock);
  Status status = graph->on_host ? OK : host_compile(graph->stored->on_host, &graph->on_host);
  const HostProgram *program = graph->on_host;
  pthread_mutex_unlock(&a->model->lock);
  TRY(status);
  return host_call(&a->arena, program, graph->stored->on_host, a->inputs, &a->on_host);
}

static Status deliver(Attempt *a, Blob *const *results, int64_t *count) {
  for (int i = 0; i < a->graph->npu.results.count; i++) a->outputs[i] = blob_retain(results[i]);
  ++*count;
  return OK;
}

/* True once for each graph. */
static bool takes_turn_to_warn(const Attempt *a) {
  pthread_mutex_lock(&a->model->lock);
  bool is_first = !a->graph->has_warned;
  a->graph->has_warned = true;
  pthread_mutex_unlock(&a->model->lock);
  return is_first;
}

/* Consumes `cause`, which the first such launch of each graph warns of. */
static Status turn_to_host(Attempt *a, Status cause) {
  if (takes_turn_to_warn(a)) log_warn("%s. Such calls run this graph on the host.", status_message(cause));
  status_destroy(cause);
  if (!a->on_host) TRY(run_on_host(a));
  return deliver(a, a->on_host, &a->launcher->report->host_runs);
}

/* ---- Guards */

/* A graph that is the whole function has the function's ports, so it can name them. */
static Status explain_at_ports(const Attempt *a) {
  const StoredFunction *function = a->launcher->function->stored;
  int failed = a->run.failed_port;
  if (a->run.outcome == RUN_SATURATED) {
    const Port *port = &function->outputs.at[failed];
    return status_error(STATUS_OUT_OF_RANGE, "output %s overflowed: the NPU holds numbers up to %g", port->name,
                        NPU_LARGEST * port->factor);
  }
  const Port *port = &function->inputs.at[failed];
  double largest = NPU_LARGEST * port->factor;
  TRY(check_range(port, a->inputs[failed]->data, -largest, largest, "the NPU can hold"));
  return status_error(STATUS_OUT_OF_RANGE, "input %s holds a value that the NPU cannot", port->name);
}

static Status explain_guard(const Attempt *a) {
  const StoredGraph *stored = a->graph->stored;
  if (a->run.outcome == RUN_CHECK_FAILED)
    return status_error(STATUS_OUT_OF_RANGE, "%s", stored->check_messages.at[a->run.failed_check->origin]);
  if (!stored->source) return explain_at_ports(a);
  return status_error(STATUS_OUT_OF_RANGE, "%s: %s of this NPU graph holds NaN, inf or a value beyond float16",
                      stored->source, a->run.outcome == RUN_BAD_INPUT ? "an input" : "a result");
}

/* ---- Verification */

/* Levels saturate in the program too, so their magnitude tells nothing. */
static bool is_unlike_those_seen(const Attempt *a) {
  const LoadedGraph *graph = a->graph;
  pthread_mutex_lock(&a->model->lock);
  bool is_unlike = !graph->is_verified;
  FOR_EACH (magnitude, a->run.magnitudes) {
    if (magnitude == 0 || graph->npu.ports[magnitude_index].encoding.count) continue;
    is_unlike |= !is_vouched_for(graph->seen[magnitude_index], magnitude);
  }
  pthread_mutex_unlock(&a->model->lock);
  return is_unlike;
}

static void note_as_seen(const Attempt *a) {
  pthread_mutex_lock(&a->model->lock);
  a->graph->is_verified = true;
  vouch_for(a->graph->seen, &a->run, HEADROOM);
  pthread_mutex_unlock(&a->model->lock);
}

/* A deep model may magnify any rounding in a few of its many elements. */
static bool is_close(Arena *arena, Type type, const Blob *got, const Blob *wanted) {
  enum { ELEMENTS_PER_MISS = 10000 };
  Misses misses = count_misses(arena, type, got, wanted, CURVE_ERROR);
  return !misses.misplaced && misses.far <= type_elements(type) / ELEMENTS_PER_MISS;
}

static Status verify(Attempt *a) {
  JaxQnnReport *report = a->launcher->report;
  TRY(run_on_host(a));
  report->verifications++;
  FOR_EACH (type, a->graph->npu.results) {
    if (is_close(&a->arena, type, a->run.results[type_index], a->on_host[type_index])) continue;
    return turn_to_host(
        a, status_error(STATUS_OUT_OF_RANGE,
                        "%s: on inputs unlike those of the export, the NPU's result was over %.0f%% off the host's",
                        a->graph->stored->source, 100 * WRONG_ERROR));
  }
  note_as_seen(a);
  return deliver(a, a->run.results, &report->launches);
}

/* With no host to compare with, all that is left is to say so. Small inputs lose their digits only slowly. */
static void warn_if_unlike_example(const Attempt *a) {
  static const float FAR_BELOW = 16;
  const StoredGraph *stored = a->graph->stored;
  FOR_EACH (magnitude, a->run.magnitudes) {
    Vouched seen = a->graph->seen[magnitude_index];
    if (magnitude == 0 || seen.high == 0 || stored->npu.ports[magnitude_index].encoding.count) continue;
    if ((magnitude <= seen.high && magnitude >= seen.low / FAR_BELOW) || !takes_turn_to_warn(a)) continue;
    const char *name = stored->source ? stored->source : a->launcher->function->stored->inputs.at[magnitude_index].name;
    log_warn(
        "%s: an input reaches %.3g, but the export's example vouches only for %.3g to %.3g, so the results may be "
        "wrong. Export with data like this.",
        name, magnitude, seen.low, seen.high);
  }
}

/* ---- One launch */

static Status attempt(void *context) {
  Attempt *a = context;
  const StoredGraph *stored = a->graph->stored;
  const RuntimeOptions *options = &a->model->options;
  JaxQnnReport *report = a->launcher->report;
  if (!a->graph->npu.session) {
    TRY(run_on_host(a));
    return deliver(a, a->on_host, &report->host_runs);
  }
  Status failure = npu_graph_run(&a->arena, &a->graph->npu, a->inputs, stored->result_factors, &a->run);
  if (failure) return stored->on_host && options->npu == NPU_PREFERRED ? turn_to_host(a, failure) : failure;
  if (a->run.outcome != RUN_CLEAN) {
    if (stored->on_host) return turn_to_host(a, explain_guard(a));
    if (!a->model->contents.is_bundle) return explain_guard(a);
    return status_context(explain_guard(a),
                          "the bundle was exported with host_weights=False, so the host cannot take over");
  }
  if (!stored->on_host && options->verifies && options->has_checks) warn_if_unlike_example(a);
  bool may_verify = stored->on_host && stored->wants_verifying && options->verifies && options->has_checks;
  return may_verify && is_unlike_those_seen(a) ? verify(a) : deliver(a, a->run.results, &report->launches);
}

Status launch_guarded(void *launcher, const Node *node, Blob *const *inputs, Blob **outputs) {
  const Launcher *given = launcher;
  Attempt a = {.launcher = given,
               .model = given->function->model,
               .graph = &given->plan->graphs[node_int(node, ATTR_INDEX)],
               .inputs = inputs,
               .outputs = outputs};
  Status status = arena_guard(attempt, &a);
  arena_clear(&a.arena);
  return status;
}
