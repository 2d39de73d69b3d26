/* A stand-in for libQnnHtp.so. It forwards every call to the real library and logs what the NPU was asked to do, so it
 * measures any client of QNN without trusting that client's own report. meter.py builds it and reads the log.
 *
 * The variable QNN_METER names a folder. In it, "real" links to the real library, "log" gets one JSON object a line,
 * and the file "fault", while it exists, names something that is to go wrong. */
#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/macros.h"
#include "qnn/abi.h"

enum { LONGEST_LINE = 1024, INJECTED_ERROR = 1100, FIRST_EVENT = 2004, EVENT_COUNT = 18, IDLE_NANOSECONDS = 3000000 };

/* Other clients call functions that we do not declare. There are fewer than this in every release so far. */
static struct {
  AbiProvider provider;
  void *later_functions[84];
} metered;
static AbiFunctions real;

/* A profile must come from the graph's own backend, and a client may have several. */
static _Thread_local AbiHandle latest_backend;

static const char *path_of(const char *name) {
  static _Thread_local char path[PATH_MAX];
  (void)snprintf(path, sizeof path, "%s/%s", getenv("QNN_METER"), name);
  return path;
}

/* One write for each line keeps those of several processes apart. */
PRINTF_LIKE(2) static void record(const char *call, const char *format, ...) {
  char fields[LONGEST_LINE];
  va_list args;
  va_start(args, format);
  (void)vsnprintf(fields, sizeof fields, format, args);
  va_end(args);
  int log = open(path_of("log"), O_WRONLY | O_APPEND | O_CLOEXEC);
  if (log < 0) return;
  dprintf(log, "{\"pid\":%d,\"call\":\"%s\",%s}\n", getpid(), call, fields);
  close(log);
}

static bool fault_is(const char *kind, const char *detail) {
  int file = open(path_of("fault"), O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  char fault[LONGEST_LINE] = "";
  bool was_read = read(file, fault, sizeof fault - 1) > 0;
  close(file);
  return was_read && !strncmp(fault, kind, strlen(kind)) && !strcmp(fault + strlen(kind), detail);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + ((double)time.tv_nsec * 1e-9);
}

/* Tells context binaries apart. A word at a time, since the client's start-up is being timed. */
static uint64_t fingerprint(const char *bytes, uint64_t size) {
  uint64_t hash = size;
  for (uint64_t word = 0; size >= sizeof word; bytes += sizeof word, size -= sizeof word) {
    memcpy(&word, bytes, sizeof word);
    hash = (hash ^ word ^ (hash >> 32U)) * 0x9E3779B97F4A7C15U;
  }
  return hash;
}

static AbiResult context_create(AbiHandle backend, AbiHandle device, const AbiConfig **config, AbiHandle *context) {
  latest_backend = backend;
  AbiResult result = real.context_create(backend, device, config, context);
  if (!result) record("open", "\"context\":\"%p\"", *context);
  return result;
}

static AbiResult graph_create(AbiHandle context, const char *name, const AbiConfig **config, AbiHandle *graph) {
  AbiResult result = real.graph_create(context, name, config, graph);
  if (!result) record("create", "\"context\":\"%p\",\"name\":\"%s\",\"graph\":\"%p\"", context, name, *graph);
  return result;
}

static AbiResult graph_add_node(AbiHandle graph, AbiNode node) {
  if (fault_is("refuse ", node.op)) return INJECTED_ERROR;
  record("add", "\"graph\":\"%p\",\"op\":\"%s\"", graph, node.op);
  return real.graph_add_node(graph, node);
}

static void add_up(const uint64_t *events, uint32_t count, uint64_t totals[EVENT_COUNT]) {
  for (uint32_t i = 0; i < count; i++) {
    AbiEvent event = {0};
    real.profile_get_event(events[i], &event);
    if (event.kind - FIRST_EVENT < EVENT_COUNT) totals[event.kind - FIRST_EVENT] += event.value;
    uint32_t child_count = 0;
    const uint64_t *children = NULL;
    if (!real.profile_get_sub_events(events[i], &children, &child_count)) add_up(children, child_count, totals);
  }
}

/* Takes 4 GB, in steps that the parent can keep up with, and then hangs. */
static void take_memory(void) {
  enum { STEP_BYTES = 1 << 26, STEPS = 64, PAUSE_US = 10000 };
  static void *volatile steps[STEPS];
  for (int i = 0; i < STEPS; i++, usleep(PAUSE_US)) {
    steps[i] = malloc(STEP_BYTES);
    if (steps[i]) memset(steps[i], 1, STEP_BYTES);
  }
  pause();
}

static AbiResult graph_finalize(AbiHandle graph, AbiHandle profile, AbiHandle signal) {
  if (fault_is("crash compile", "")) abort();
  while (fault_is("hang compile", "")) sleep(1);
  if (fault_is("bloat compile", "")) take_memory();
  if (fault_is("fail compile", "")) return INJECTED_ERROR;
  AbiHandle own = NULL;
  if (!profile && !real.profile_create(latest_backend, ABI_PROFILE_BASIC, &own)) profile = own;
  AbiResult result = real.graph_finalize(graph, profile, signal);
  const uint64_t *events = NULL;
  uint32_t count = 0;
  uint64_t totals[EVENT_COUNT] = {0};
  if (!result && !real.profile_get_events(profile, &events, &count)) add_up(events, count, totals);
  if (own) real.profile_free(own);
#define TOTAL(name) totals[ABI_EVENT_##name - FIRST_EVENT]
  record("finalize",
         "\"graph\":\"%p\",\"cycles\":%" PRIu64 ",\"read\":%" PRIu64 ",\"spill\":%" PRIu64 ",\"uncosted\":%" PRIu64,
         graph, TOTAL(CYCLES), TOTAL(INPUT_BYTES) + TOTAL(FILL_BYTES), TOTAL(SPILL_BYTES), TOTAL(UNCOSTED_KERNELS));
  return result;
}

static AbiResult context_get_binary(AbiHandle context, void *buffer, uint64_t size, uint64_t *written) {
  AbiResult result = real.context_get_binary(context, buffer, size, written);
  if (!result) record("save", "\"context\":\"%p\",\"binary\":%" PRIu64, context, fingerprint(buffer, *written));
  return result;
}

static AbiResult context_create_from_binary(AbiHandle backend, AbiHandle device, const AbiConfig **config,
                                            const void *binary, uint64_t size, AbiHandle *context, AbiHandle profile) {
  if (fault_is("fail load", "")) return INJECTED_ERROR;
  double start = now();
  AbiResult result = real.context_create_from_binary(backend, device, config, binary, size, context, profile);
  if (result) return result;
  uint64_t name = fingerprint(binary, size);
  record("load", "\"context\":\"%p\",\"binary\":%" PRIu64 ",\"seconds\":%.6f", *context, name, now() - start);
  return result;
}

static AbiResult graph_retrieve(AbiHandle context, const char *name, AbiHandle *graph) {
  AbiResult result = real.graph_retrieve(context, name, graph);
  if (!result) record("retrieve", "\"context\":\"%p\",\"name\":\"%s\",\"graph\":\"%p\"", context, name, *graph);
  return result;
}

/* Negates the floats: a wrong answer that is still finite and in range. */
static void corrupt(const AbiTensor *tensor) {
  if (tensor->type != ABI_FLOAT32 && tensor->type != ABI_FLOAT16) return;
  size_t width = tensor->type == ABI_FLOAT32 ? 4 : 2;
  for (size_t top = width - 1; top < tensor->size; top += width) ((uint8_t *)tensor->data)[top] ^= 0x80U;
}

/* As a device looks to the host: a wait of some milliseconds, in which nothing evicts the CPU's caches. */
static AbiResult idle(AbiTensor *outputs, uint32_t count) {
  for (uint32_t i = 0; i < count; i++) memset(outputs[i].data, 0, outputs[i].size);
  (void)nanosleep(&(struct timespec){.tv_nsec = IDLE_NANOSECONDS}, NULL);
  return 0;
}

static AbiResult graph_execute(AbiHandle graph, const AbiTensor *inputs, uint32_t input_count, AbiTensor *outputs,
                               uint32_t output_count, AbiHandle profile, AbiHandle signal) {
  double start = now();
  if (fault_is("fail launch", "")) return INJECTED_ERROR;
  AbiResult result = fault_is("idle", "")
                         ? idle(outputs, output_count)
                         : real.graph_execute(graph, inputs, input_count, outputs, output_count, profile, signal);
  if (result) return result;
  if (fault_is("corrupt", "")) {
    for (uint32_t i = 0; i < output_count; i++) corrupt(&outputs[i]);
  }
  record("execute", "\"graph\":\"%p\",\"seconds\":%.6f", graph, now() - start);
  return result;
}

AbiResult QnnInterface_getProviders(const AbiProvider ***providers, uint32_t *count);
AbiResult QnnInterface_getProviders(const AbiProvider ***providers, uint32_t *count) {
  static const AbiProvider *only = &metered.provider;
  char path[PATH_MAX];
  void *library = realpath(path_of("real"), path) ? dlopen(path, RTLD_LAZY | RTLD_LOCAL) : NULL;
  if (!library) return INJECTED_ERROR;
  AbiResult result = ((AbiGetProviders)dlsym(library, ABI_ENTRY_POINT))(providers, count);
  if (result) return result;
  memcpy(&metered, **providers, sizeof metered);
  AbiFunctions *ours = &metered.provider.functions;
  real = *ours;
  ours->context_create = context_create;
  ours->graph_create = graph_create;
  ours->graph_add_node = graph_add_node;
  ours->graph_finalize = graph_finalize;
  ours->context_get_binary = context_get_binary;
  ours->context_create_from_binary = context_create_from_binary;
  ours->graph_retrieve = graph_retrieve;
  ours->graph_execute = graph_execute;
  *providers = &only;
  *count = 1;
  return 0;
}
