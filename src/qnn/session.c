/* On a real NPU a session keeps its binary, so its context can be dropped at any time and made again at the next
 * launch. That answers both a restart of the NPU and a lack of room on it. */
#include "qnn/session.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/trace.h"
#include "qnn/abi_device.h"
#include "qnn/binary.h"
#include "qnn/discovery.h"
#include "qnn/library.h"
#include "qnn/metadata.h"
#include "qnn/power.h"
#include "qnn/quiet.h"
#include "qnn/shared.h"
#include "qnn/timing.h"

/* What changes after loading is used only inside qnn_enter(). */
struct QnnSession {
  const QnnLibrary *library;
  QnnTarget target;
  QnnContext source;
  Blob *storage;     /* retained for the HTP, which may have to load it again */
  void *own_entry;   /* the copy of the entry that qnn_session_load() made */
  AbiHandle context; /* NULL while unloaded */
  QnnSession *next;  /* in `sessions` */
  uint64_t last_use, load_number;
  uint64_t spill_bytes;          /* that the graph needs on a real NPU */
  const QnnSession *spill_owner; /* whose spill buffer the context uses: this session, another, or NULL for none */
  AbiResult failure;             /* of the latest call into QNN */
  AbiTensor *tensors;            /* room for the arguments of one launch */
  AbiHandle graphs[];            /* one for each entry, while the context is loaded */
};

static QnnSession *sessions;
static uint64_t uses, loads;
static bool is_exiting;

Status qnn_library_probe(Backend backend, QnnLibraryInfo *info) {
  const QnnLibrary *library = NULL;
  TRY(qnn_library_open(options_library_dir(), backend, &library));
  *info = (QnnLibraryInfo){.version = library->version,
                           .release = qnn_release_of(library->version),
                           .is_simulator = backend == BACKEND_HTP && !library->chip,
                           .chip = library->chip,
                           .shares_memory = library->chip && shared_is_on()};
  return OK;
}

static size_t port_count(const QnnEntry *entry) {
  return (size_t)entry->input_count + entry->output_count;
}

static bool is_on_npu(const QnnSession *session) {
  return session->library->chip != NULL;
}

static Status check(QnnSession *session, AbiResult result, const char *action) {
  session->failure = result;
  return qnn_check(result, action);
}

static void free_context(QnnSession *session) {
  if (is_on_npu(session)) shared_unbind(session->context);
  session->library->api->context_free(session->context, NULL);
  session->context = NULL;
  session->spill_owner = NULL;
}

/* The contexts that borrow its spill buffer go first. They come back at their next launch. */
static void unload(QnnSession *session) {
  if (!session->context) return;
  for (QnnSession *each = sessions; each; each = each->next) {
    if (each != session && each->spill_owner == session) free_context(each);
  }
  free_context(session);
}

/* Launches take turns, so a graph can use the spill buffer of any other that has a large enough one. */
static const QnnSession *choose_spill_owner(const QnnSession *session) {
  if (!session->spill_bytes) return NULL;
  for (const QnnSession *each = sessions; each; each = each->next) {
    if (each->spill_owner == each && each->spill_bytes >= session->spill_bytes) return each;
  }
  return session;
}

static Status load_context(QnnSession *session) {
  const QnnLibrary *library = session->library;
  const QnnContext *source = &session->source;
  AbiHandle device = NULL;
  AbiHandle context = NULL;
  TRY(qnn_library_device(library, library->chip ? library->chip : session->target.chip, &device));
  const QnnSession *owner = choose_spill_owner(session);
  AbiHtpContextSetting spill = {ABI_HTP_SPILL_GROUP};
  if (owner) spill = (AbiHtpContextSetting){ABI_HTP_SPILL_GROUP, .group = {owner->context, owner->spill_bytes}};
  const AbiConfig *config[] = {&(AbiConfig){.setting = &spill}, NULL};
  TRY(check(session,
            library->api->context_create_from_binary(library->backend, device, owner ? config : NULL, source->bytes,
                                                     source->size, &context, NULL),
            "load the context binary"));
  session->context = context;
  session->spill_owner = owner;
  session->load_number = ++loads;
  for (int i = 0; i < source->count; i++) {
    TRY(check(session, library->api->graph_retrieve(context, source->entries[i].name, &session->graphs[i]),
              "find the graph"));
  }
  return OK;
}

static Status ensure_loaded(QnnSession *session) {
  if (session->context) return OK;
  if (is_exiting) return status_error(STATUS_CANCELLED, "the process is exiting");
  quiet_begin();
  Status status = load_context(session);
  quiet_end();
  if (status) unload(session);
  return status;
}

typedef struct {
  int position;
  const void *const *inputs, *const *outputs;
} Arguments;

/* Points `tensors` at the caller's memory, and counts the ports that the graph has. */
static Status bind(QnnSession *session, const QnnPort *ports, uint32_t count, const void *const *data,
                   AbiTensor *tensors, uint32_t *bound) {
  for (uint32_t i = 0; i < count; i++) {
    if (!ports[i].rank) continue;
    AbiTensor *tensor = &tensors[(*bound)++];
    *tensor = qnn_port_tensor(&ports[i]);
    tensor->name = "";
    tensor->data = (void *)data[i];
    tensor->size = ports[i].size;
    AbiResult result = is_on_npu(session) ? shared_bind(session->context, tensor) : 0;
    if (result) return check(session, result, "map an input or output");
  }
  return OK;
}

static Status launch(QnnSession *session, const Arguments *arguments) {
  const QnnEntry *entry = &session->source.entries[arguments->position];
  AbiHandle graph = session->graphs[arguments->position];
  AbiTensor *in = session->tensors;
  AbiTensor *out = in + entry->input_count;
  uint32_t in_count = 0;
  uint32_t out_count = 0;
  TRY(bind(session, entry->ports, entry->input_count, arguments->inputs, in, &in_count));
  TRY(bind(session, entry->ports + entry->input_count, entry->output_count, arguments->outputs, out, &out_count));
  int64_t start = trace_begin();
  AbiResult result =
      session->library->api->graph_execute(graph, in, in_count, out, out_count, qnn_launch_profile(), NULL);
  trace_end(start, "QNN execute", NULL);
  return check(session, result, "run the graph");
}

static void forget_npu_state(void) {
  log_printf(LOG_INFO, "the NPU restarted; its graphs will be loaded again");
  for (QnnSession *each = sessions; each; each = each->next) {
    if (is_on_npu(each)) unload(each);
  }
  power_vote_again();
}

/* Launches take turns, so every other graph is idle. Returns false if none is loaded. */
static bool unload_least_used(const QnnSession *spared) {
  QnnSession *least = NULL;
  for (QnnSession *each = sessions; each; each = each->next) {
    if (each != spared && is_on_npu(each) && each->context && (!least || each->last_use < least->last_use))
      least = each;
  }
  if (!least) return false;
  log_printf(LOG_INFO, "unloading an idle graph of %zu bytes, to make room on the NPU", (size_t)least->source.size);
  unload(least);
  return true;
}

static Status exhausted(const QnnSession *session, Status cause) {
  static const char ADVICE[] = "Use a smaller model or batch, or quantize it.";
  Status status = OK;
  if ((session->failure & ABI_CODE_MASK) == ABI_ERROR_MEMORY) {
    status = status_error(STATUS_EXHAUSTED,
                          "the NPU may have no room for this graph of %.1f MB and its arrays, even with every other "
                          "graph unloaded. %s QNN gives the same error when its skel does not load, or when a binary "
                          "is for another chip. %s",
                          (double)session->source.size / 1e6, ADVICE, status_message(cause));
  } else {
    status = status_error(STATUS_EXHAUSTED,
                          "the NPU has no room for this graph and its arrays, even with every other graph unloaded. "
                          "%s %s",
                          ADVICE, status_message(cause));
  }
  status_destroy(cause);
  return status;
}

/* Loads the graph if need be, and launches it if there are `arguments`. */
static Status run_and_recover(QnnSession *session, const Arguments *arguments) {
  session->last_use = ++uses;
  for (bool has_restarted = false, has_unmapped = false;;) {
    session->failure = 0;
    Status status = ensure_loaded(session);
    if (!status && arguments) status = launch(session, arguments);
    if (status && qnn_session_is_simulated(session) && session->context && session->load_number != loads) {
      /* QAIRT 2.51's simulator has one VTCM, and loading a graph for another size strands the graphs before it. */
      unload(session);
      status_destroy(status);
      continue;
    }
    if (!status || !is_on_npu(session)) return status;
    if (qnn_is_restart(session->failure)) {
      forget_npu_state();
      if (has_restarted) return status_context(status, "the NPU restarted twice in a row");
      has_restarted = true;
    } else if (!qnn_is_out_of_memory(session->failure)) {
      return status;
    } else {
      shared_make_room();
      if (has_unmapped && !unload_least_used(session)) return exhausted(session, status);
      has_unmapped = true;
    }
    status_destroy(status);
  }
}

static void expect_ports(const QnnSession *session, int change) {
  const QnnContext *source = &session->source;
  for (const QnnEntry *entry = source->entries; entry < source->entries + source->count; entry++) {
    for (size_t i = 0; i < port_count(entry); i++) shared_expect(entry->ports[i].size, change);
  }
}

/* 0 if it cannot be known, and then QNN gives the context a buffer of its own. */
static uint64_t spill_bytes_of(const QnnSession *session) {
  QnnMetadata metadata = {0};
  Status status = qnn_read_metadata(session->library, &session->source, &metadata);
  if (status) log_printf(LOG_INFO, "the graph shares no spill buffer: %s", status_message(status));
  status_destroy(status);
  return metadata.spill_bytes;
}

Status qnn_session_open(QnnTarget target, const QnnContext *context, QnnSession **session) {
  const QnnLibrary *library = NULL;
  TRY(qnn_library_open(options_library_dir(), target.backend, &library));
  size_t most_ports = 1;
  for (int i = 0; i < context->count; i++) most_ports = MAX(most_ports, port_count(&context->entries[i]));
  QnnSession *made = malloc(sizeof *made + ((size_t)context->count * sizeof(AbiHandle)));
  if (!made) return status_out_of_memory();
  *made = (QnnSession){library, target, *context, .tensors = calloc(most_ports, sizeof(AbiTensor))};

  qnn_enter();
  made->next = sessions;
  sessions = made;
  if (is_on_npu(made)) {
    expect_ports(made, 1);
    made->spill_bytes = spill_bytes_of(made);
  }
  Status status = made->tensors ? run_and_recover(made, NULL) : status_out_of_memory();
  if (library->kind == BACKEND_HTP) made->storage = blob_retain((Blob *)context->storage);
  qnn_leave();
  if (status) {
    qnn_session_destroy(made);
    return status;
  }
  *session = made;
  return OK;
}

/* The entry is copied, since only the HTP keeps the binary. */
Status qnn_session_load(QnnTarget target, const Blob *binary, QnnSession **session) {
  QnnEntry entry;
  QnnContext context;
  if (!qnn_binary_read(binary, &entry, &context))
    return status_error(STATUS_DATA_LOSS, "the compiled graph is damaged");
  size_t port_bytes = port_count(&entry) * sizeof(QnnPort);
  struct {
    QnnEntry entry;
    char name[QNN_NAME_SIZE];
    QnnPort ports[];
  } *copy = malloc(sizeof *copy + port_bytes);
  if (!copy) return status_out_of_memory();
  copy->entry = (QnnEntry){memcpy(copy->name, entry.name, QNN_NAME_SIZE), entry.input_count, entry.output_count,
                           memcpy(copy->ports, entry.ports, port_bytes)};
  context.entries = &copy->entry;
  Status status = qnn_session_open(target, &context, session);
  if (status) {
    free(copy);
    return status;
  }
  (*session)->own_entry = copy;
  return OK;
}

void qnn_session_destroy(QnnSession *session) {
  if (!session) return;
  qnn_enter();
  unload(session);
  QnnSession **link = &sessions;
  while (*link != session) link = &(*link)->next;
  *link = session->next;
  if (is_on_npu(session)) expect_ports(session, -1);
  qnn_leave();
  blob_release(session->storage);
  free(session->own_entry);
  free(session->tensors);
  free(session);
}

void qnn_session_unload(QnnSession *session) {
  qnn_enter();
  if (session->storage) unload(session);
  qnn_leave();
}

const QnnContext *qnn_session_context(const QnnSession *session) {
  return &session->source;
}

Backend qnn_session_backend(const QnnSession *session) {
  return session->library->kind;
}

bool qnn_session_is_simulated(const QnnSession *session) {
  return session->library->kind == BACKEND_HTP && !is_on_npu(session);
}

Status qnn_session_execute(QnnSession *session, const void *const *inputs, void *const *outputs) {
  return qnn_session_execute_at(session, 0, inputs, outputs);
}

Status qnn_session_execute_at(QnnSession *session, int position, const void *const *inputs, void *const *outputs) {
  qnn_enter();
  if (is_on_npu(session)) power_begin_launch(session->library, session->target.power);
  Status status = run_and_recover(session, &(Arguments){position, inputs, (const void *const *)outputs});
  if (is_on_npu(session)) power_end_launch();
  qnn_leave();
  return status;
}

/* Windows ends a process's threads before it unloads its libraries, and QnnHtp.dll then aborts unless shut down. */
void qnn_prepare_to_exit(void) {
  power_release();
#ifdef _WIN32
  qnn_enter();
  is_exiting = true;
  for (QnnSession *each = sessions; each; each = each->next) unload(each);
  qnn_libraries_close();
  qnn_leave();
#endif
}
