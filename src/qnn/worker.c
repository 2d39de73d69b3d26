/* For each job, the parent knocks with one byte and the worker greets it. The parent sends a Summons and the library's
 * folder, and the worker tells in a Reply whether it could open that library. The parent then sends a Request, the
 * names of an exported part, the encoded graph and the small static tensors. The worker answers with a Reply for each
 * large tensor that it wants, which the parent sends straight from its blob, and at last with a Reply that is followed
 * by the failure's message or the binary. */
#include "qnn/worker.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/os.h"
#include "base/text.h"
#include "qnn/binary.h"
#include "qnn/encode.h"
#include "qnn/finalize.h"

#define WORKER_PROGRAM "jax-qnn-worker"

/* QNN may read a node's parameters when the node is added, so small tensors stay for the whole job. */
enum { SMALL_TENSOR_BYTES = 1 << 16 };

static const char GREETING[] = "jax-qnn worker, protocol 4";

/* Many times what it takes to load a library and open the NPU. */
static const double SECONDS_TO_OPEN = 120;

typedef struct {
  int64_t backend, logs_debug, folder_size;
} Summons;

typedef struct {
  Chip chip; /* its pointers mean nothing to the worker */
  char chip_name[QNN_NAME_SIZE];
  int64_t vtcm_mb, has_shared_ports, wants_binary, word_count;
  int64_t part_position, part_count, shares_weights, names_size; /* all 0 unless the job is a part */
} Request;

typedef struct {
  int64_t wanted_tensor; /* -1 in the last reply, which alone has the other fields */
  int64_t failure_code, refused_node, payload_size;
  QnnCost cost;
} Reply;

static bool is_sent_up_front(const QnnTensor *tensor) {
  return tensor->role == QNN_STATIC && qnn_tensor_bytes(tensor) <= SMALL_TENSOR_BYTES;
}

/* ---- The parent's side ---- */

typedef struct {
  Peer *worker;
  QnnTarget target;
  QnnJob *job;
  Arena arena;
} Asking;

/* Stops a worker that does not return the greeting. */
static Status greet(Peer *worker, const atomic_bool *cancelled) {
  char answer[sizeof GREETING];
  worker->cancelled = cancelled;
  Status status = peer_send(worker, GREETING, 1);
  if (!status) status = peer_receive(worker, answer, sizeof answer);
  worker->cancelled = NULL;
  if (!status && !memcmp(answer, GREETING, sizeof answer)) return OK;
  status_destroy(status);
  return status_context(peer_stop(worker), WORKER_PROGRAM " did not answer");
}

static Status have_library_opened(Peer *worker, const char *folder, Backend backend) {
  Summons summons = {backend, log_is_on(LOG_DEBUG), (int64_t)strlen(folder) + 1};
  TRY(peer_send(worker, &summons, sizeof summons));
  TRY(peer_send(worker, folder, (size_t)summons.folder_size));
  Reply reply;
  TRY(peer_receive(worker, &reply, sizeof reply));
  if (!reply.failure_code) return OK;
  Blob *message = NULL;
  TRY(blob_create((size_t)reply.payload_size, &message));
  Status status = peer_receive(worker, message->data, message->size);
  if (!status) status = status_error(STATUS_UNAVAILABLE, "%.*s", (int)message->size, (char *)message->data);
  blob_release(message);
  return status;
}

Status worker_summon(Peer *worker, const char *folder, Backend backend, const atomic_bool *cancelled) {
  if (worker->pid) status_destroy(greet(worker, cancelled));
  if (!worker->pid) {
    TRY(peer_start(WORKER_PROGRAM, worker));
    TRY(greet(worker, cancelled));
  }
  worker->cancelled = cancelled;
  worker->deadline = os_seconds() + SECONDS_TO_OPEN;
  Status status = have_library_opened(worker, folder, backend);
  worker->cancelled = NULL;
  worker->deadline = 0;
  if (status) status_destroy(peer_stop(worker));
  return status_context(status, WORKER_PROGRAM " could not open the library");
}

static int count_ports(const QnnGraph *graph) {
  int count = 0;
  FOR_EACH (tensor, graph->tensors) {
    if (tensor.role == QNN_INPUT || tensor.role == QNN_OUTPUT) count++;
  }
  return count;
}

/* The part's name, its path and the names of its ports, each with a zero at the end. */
static Text join_names(Arena *arena, const QnnJob *job) {
  Text names = {arena};
  if (!job->part) return names;
  text_printf(&names, "%s%c%s%c", job->part->name, '\0', job->part->dlc_path, '\0');
  for (int i = 0, count = count_ports(job->graph); i < count; i++)
    text_printf(&names, "%s%c", job->part->port_names[i], '\0');
  return names;
}

static Status send_request(Asking *asking) {
  const QnnGraph *graph = asking->job->graph;
  QnnTarget target = asking->target;
  Ints words = qnn_graph_encode(&asking->arena, graph);
  const QnnPart *part = asking->job->part;
  Text names = join_names(&asking->arena, asking->job);
  Request request = {.chip = *target.chip,
                     .vtcm_mb = target.vtcm_mb,
                     .has_shared_ports = target.has_shared_ports,
                     .wants_binary = asking->job->wants_binary,
                     .word_count = words.count,
                     .part_position = part ? part->position : 0,
                     .part_count = part ? part->count : 0,
                     .shares_weights = part && part->shares_weights,
                     .names_size = (int64_t)names.length};
  (void)snprintf(request.chip_name, sizeof request.chip_name, "%s", target.chip->name);
  TRY(peer_send(asking->worker, &request, sizeof request));
  TRY(peer_send(asking->worker, names.chars, names.length));
  TRY(peer_send(asking->worker, words.at, (size_t)words.count * sizeof *words.at));
  FOR_EACH (tensor, graph->tensors) {
    if (is_sent_up_front(&tensor)) TRY(peer_send(asking->worker, tensor.data->data, qnn_tensor_bytes(&tensor)));
  }
  return OK;
}

static Status ask(void *context) {
  Asking *asking = context;
  QnnJob *job = asking->job;
  TRY(send_request(asking));
  Reply reply;
  TRY(peer_receive(asking->worker, &reply, sizeof reply));
  while (reply.wanted_tensor >= 0 && reply.wanted_tensor < job->graph->tensors.count) {
    const QnnTensor *tensor = &job->graph->tensors.at[reply.wanted_tensor];
    TRY(peer_send(asking->worker, tensor->data->data, qnn_tensor_bytes(tensor)));
    TRY(peer_receive(asking->worker, &reply, sizeof reply));
  }
  Blob *payload = blob_in_arena(&asking->arena, (size_t)reply.payload_size);
  TRY(peer_receive(asking->worker, payload->data, payload->size));
  job->refused_node = (int)reply.refused_node;
  job->cost = reply.cost;
  if (reply.failure_code) {
    job->status = status_error((StatusCode)reply.failure_code, "%.*s", (int)payload->size, (char *)payload->data);
  } else if (job->wants_binary) {
    job->binary = blob_retain(payload);
  }
  return OK;
}

static double tensor_bytes(const QnnGraph *graph) {
  double bytes = 0;
  FOR_EACH (tensor, graph->tensors) bytes += (double)qnn_tensor_bytes(&tensor);
  return bytes;
}

/* QAIRT 2.51 never finishes some graphs. This is many times what the others take on a busy machine. */
static double seconds_allowed(const QnnGraph *graph) {
  return 120 + 0.5 * graph->nodes.count + 1e-6 * tensor_bytes(graph);
}

/* On others it takes all the memory that there is. This comes on top of what the worker holds from earlier jobs. */
static double bytes_allowed(const QnnGraph *graph) {
  return 2e9 + 1e6 * graph->nodes.count + 16 * tensor_bytes(graph);
}

void worker_compile(Peer *worker, QnnTarget target, QnnJob *job, const atomic_bool *cancelled) {
  Asking asking = {worker, target, job};
  double allowed = seconds_allowed(job->graph);
  worker->cancelled = cancelled;
  worker->deadline = os_seconds() + allowed;
  worker->memory_limit = peer_resident_bytes(worker) + (size_t)bytes_allowed(job->graph);
  *worker->last_words = '\0';
  Status broken = arena_guard(ask, &asking);
  if (broken && os_seconds() > worker->deadline) {
    status_destroy(broken);
    broken = status_error(STATUS_INTERNAL, "Qualcomm's compiler did not finish in %.0f s", allowed);
  } else if (broken && status_code(broken) == STATUS_CANCELLED && !(cancelled && *cancelled)) {
    status_destroy(broken);
    broken = status_error(STATUS_INTERNAL, "Qualcomm's compiler took more than %.1f GB of memory",
                          bytes_allowed(job->graph) / 1e9);
  }
  worker->memory_limit = 0;
  worker->cancelled = NULL;
  worker->deadline = 0;
  arena_clear(&asking.arena);
  if (!broken) return;
  Status ending = status_context(peer_stop(worker), "the process of Qualcomm's compiler");
  bool has_died = status_code(broken) == STATUS_UNAVAILABLE;
  job->status = has_died ? ending : broken;
  status_destroy(has_died ? broken : ending);
}

/* ---- The worker's side ---- */

typedef struct {
  Peer *parent;
  void **context; /* of the parts so far */
  Request request;
  Arena arena;
  QnnGraph graph;
  Blob *weight; /* the large tensor that was fetched last */
} Serving;

static Status fetch_weight(void *context, QnnTensorId id, const void **data) {
  Serving *serving = context;
  blob_release(serving->weight);
  serving->weight = NULL;
  TRY(blob_create(qnn_tensor_bytes(&serving->graph.tensors.at[id]), &serving->weight));
  *data = serving->weight->data;
  TRY(peer_send(serving->parent, &(Reply){.wanted_tensor = id}, sizeof(Reply)));
  return peer_receive(serving->parent, serving->weight->data, serving->weight->size);
}

static Status receive_graph(Serving *serving) {
  int64_t *words = NEW_ARRAY(&serving->arena, int64_t, serving->request.word_count);
  TRY(peer_receive(serving->parent, words, (size_t)serving->request.word_count * sizeof *words));
  serving->graph = qnn_graph_decode(&serving->arena, words);
  FOR_EACH (tensor, serving->graph.tensors) {
    if (!is_sent_up_front(&tensor)) continue;
    Blob *data = blob_in_arena(&serving->arena, qnn_tensor_bytes(&tensor));
    TRY(peer_receive(serving->parent, data->data, data->size));
    serving->graph.tensors.at[tensor_index].data = data;
  }
  return OK;
}

/* Consumes the job's results. */
static Status send_results(Peer *parent, QnnJob *job) {
  Reply reply = {.wanted_tensor = -1, .refused_node = job->refused_node, .cost = job->cost};
  const void *payload = NULL;
  if (job->status) {
    payload = status_message(job->status);
    reply.failure_code = status_code(job->status);
    reply.payload_size = (int64_t)strlen(payload);
  } else if (job->binary) {
    payload = job->binary->data;
    reply.payload_size = (int64_t)job->binary->size;
    os_trim_memory(); /* before the parent makes room for its copy */
  }
  Status status = peer_send(parent, &reply, sizeof reply);
  if (!status) status = peer_send(parent, payload, (size_t)reply.payload_size);
  status_destroy(job->status);
  blob_release(job->binary);
  return status;
}

static const char *take_name(const char **names) {
  const char *name = *names;
  *names += strlen(name) + 1;
  return name;
}

static QnnPart *read_part(Serving *serving, const char *names) {
  if (!serving->request.part_count) return NULL;
  QnnPart *part = NEW(&serving->arena, QnnPart);
  *part = (QnnPart){(int)serving->request.part_position, (int)serving->request.part_count,
                    serving->request.shares_weights, .context = serving->context};
  part->name = take_name(&names);
  part->dlc_path = take_name(&names);
  int count = count_ports(&serving->graph);
  part->port_names = NEW_ARRAY(&serving->arena, const char *, count);
  for (int i = 0; i < count; i++) part->port_names[i] = take_name(&names);
  return part;
}

/* Gives NULL if the library does not open. Either way the parent is told. */
static Status answer_summons(Serving *serving, const QnnLibrary **library) {
  Summons summons;
  TRY(peer_receive(serving->parent, &summons, sizeof summons));
  char *folder = NEW_ARRAY(&serving->arena, char, summons.folder_size);
  TRY(peer_receive(serving->parent, folder, (size_t)summons.folder_size));
  log_set_level(summons.logs_debug ? LOG_DEBUG : LOG_ERROR);
  QnnJob outcome = {.status = qnn_library_open(folder, (Backend)summons.backend, library)};
  if (outcome.status) *library = NULL;
  return send_results(serving->parent, &outcome);
}

static Status serve_job(void *context) {
  Serving *serving = context;
  const QnnLibrary *library = NULL;
  TRY(answer_summons(serving, &library));
  if (!library) return OK;
  Request *request = &serving->request;
  TRY(peer_receive(serving->parent, request, sizeof *request));
  char *names = NEW_ARRAY(&serving->arena, char, request->names_size + 1);
  TRY(peer_receive(serving->parent, names, (size_t)request->names_size));
  TRY(receive_graph(serving));
  request->chip.name = request->chip_name;
  request->chip.marketing = NULL;
  QnnTarget target = {library->kind, &request->chip, (int)request->vtcm_mb,
                      .has_shared_ports = request->has_shared_ports};
  QnnJob job = {&serving->graph, request->wants_binary, read_part(serving, names), .refused_node = -1};
  qnn_finalize(library, target, (QnnWeightSource){fetch_weight, serving}, &job);
  blob_release(serving->weight);
  return send_results(serving->parent, &job);
}

Status worker_serve(void) {
  Peer parent = peer_parent();
  void *context = NULL;
  for (;;) {
    Serving serving = {&parent, &context};
    TRY(peer_receive(&parent, &(char){0}, 1));
    TRY(peer_send(&parent, GREETING, sizeof GREETING));
    Status status = arena_guard(serve_job, &serving);
    arena_clear(&serving.arena);
    TRY(status);
    if (serving.request.wants_binary) os_trim_memory();
  }
}
