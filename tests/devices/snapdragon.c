/* Plays a Snapdragon: it stands in for both libQnnHtp.so and libcdsprpc.so, and leaves compiling and computing to the
 * real simulator. docs/devices.md lists what it assumes of a device, and snapdragon.py builds and steers it.
 *
 * STAND_IN_REAL is the folder of the simulator. STAND_IN_CHIP is "id arch vtcm_mb simulated_id". The NPU has
 * STAND_IN_SESSIONS sessions for the processes that name the same file in STAND_IN_LOCKS. STAND_IN_VERSION replaces the
 * build id. With STAND_IN_USER_DRIVER, a missing skel is made up for as on Windows. */
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/macros.h"
#include "qnn/abi_device.h"
#include "qnn/abi_system.h"

enum { MOST = 4096, INVALID_HANDLE = 8001, ALREADY_REGISTERED = 8002, NO_HARDWARE = 14002, REFUSED_VOTE = 13002 };
enum { OFFLINE_HVX_THREADS = 4 };

/* All fields are as snapdragon.py declares them. */
typedef struct {
  int64_t corner, wake_us, scales, governor, polling_us, latency_us;
} Vote;

struct {
  /* What has happened. */
  int64_t launches, copied_bytes, loads, allocations, registrations, votes, votes_beside_launches, misuses;
  int64_t compiles, mapped_compiles;
  /* How things stand. */
  int64_t contexts, blocks, handles, voters, mapped_bytes, last_input, last_output, last_binary;
  int64_t staging_bytes, spill_bytes;
  Vote vote;
  /* What is to go wrong. */
  int64_t restarts, coming_restarts, capacity, fails_allocations, refuses_votes, delay_us, marked_binary,
      marked_delay_us;
} stand_in;

typedef struct {
  AbiHandle context, graph;
  int64_t size, restarts, fingerprint;
  int64_t staging_bytes, spill_bytes; /* that it has allocated */
  AbiHandle spill_lender;
} Context;

typedef struct {
  void *data;
  size_t size;
  int descriptor, handles;
} Block;

typedef struct {
  Context *context;
  Block *block;
  void *view; /* the NPU's own mapping of the descriptor */
} Handle;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for what is called outside the plugin's own lock */
static Context contexts[MOST];
static Block blocks[MOST];
static Handle handles[MOST];
static AbiFunctions real;
static AbiSystemFunctions real_system;
static AbiLogCallback log_callback;
static uint32_t log_level;
static AbiHtpFacts facts;
static uint32_t simulated_soc;
static _Thread_local bool has_launched;

#define FIND(table, condition)                        \
  __extension__({                                     \
    __typeof__(&(table)[0]) it = (table);             \
    while (it < (table) + MOST && !(condition)) it++; \
    it < (table) + MOST ? it : NULL;                  \
  })

static AbiResult misuse(const char *what) {
  dprintf(STDERR_FILENO, "misuse of the device: %s\n", what);
  stand_in.misuses++;
  return INVALID_HANDLE;
}

static bool has_room(int64_t size) {
  return !stand_in.capacity || stand_in.mapped_bytes + size <= stand_in.capacity;
}

/* ---- The log */

static AbiResult log_create(AbiLogCallback callback, uint32_t level, AbiHandle *log) {
  log_callback = callback;
  log_level = level;
  return real.log_create(callback, level, log);
}

static AbiResult log_set_level(AbiHandle log, uint32_t level) {
  log_level = level;
  return real.log_set_level(log, level);
}

static void say(uint32_t level, const char *format, ...) {
  va_list args;
  va_start(args, format);
  if (level <= log_level) log_callback(format, level, 0, args);
  va_end(args);
}

/* ---- The chip */

static AbiResult get_build_id(const char **id) {
  *id = getenv("STAND_IN_VERSION");
  return *id ? 0 : real.backend_get_build_id(id);
}

static AbiResult get_platform(AbiHandle log, const AbiPlatform **platform) {
  (void)log;
  static const AbiHardware HARDWARE = {.version = 1, .core_count = 1, .facts = &facts};
  static const AbiPlatform PLATFORM = {1, 1, &HARDWARE};
  *platform = &PLATFORM;
  return 0;
}

static AbiResult free_platform(AbiHandle log, const AbiPlatform *platform) {
  (void)log, (void)platform;
  return 0;
}

static bool finds_skel(void) {
  const char *folders = getenv(getenv("DSP_LIBRARY_PATH") ? "DSP_LIBRARY_PATH" : "ADSP_LIBRARY_PATH");
  while (folders && *folders) {
    int length = (int)strcspn(folders, ";");
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%.*s/libQnnHtpV%uSkel.so", length, folders, facts.arch);
    if (!access(path, R_OK)) return true;
    folders += length + strspn(folders + length, ";");
  }
  return false;
}

/* A session is a lock on one byte of a file, which the process holds until it ends. */
static bool takes_session(void) {
  const char *path = getenv("STAND_IN_LOCKS");
  const char *sessions = getenv("STAND_IN_SESSIONS");
  static bool has_session;
  if (has_session || !path || !sessions) return has_session;
  int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  for (long i = 0; i < strtol(sessions, NULL, 10) && !has_session; i++) {
    has_session = !fcntl(file, F_SETLK, &(struct flock){.l_type = F_WRLCK, .l_start = i, .l_len = 1});
  }
  if (!has_session) close(file);
  return has_session;
}

static AbiResult device_create(AbiHandle log, const AbiConfig **config, AbiHandle *device) {
  if (!takes_session()) return NO_HARDWARE;
  if (!finds_skel()) {
    say(ABI_LOG_ERROR, "Failed to load skel, error: 1002");
    if (!getenv("STAND_IN_USER_DRIVER")) return NO_HARDWARE;
    say(ABI_LOG_WARNING, "HTP user driver is loaded. Switched to user driver path");
  }
  if (config) say(ABI_LOG_WARNING, "Specified config SOC, ignoring on real target");
  AbiHtpDeviceSetting own = {.soc = simulated_soc, .soc_again = simulated_soc};
  return real.device_create(log, (const AbiConfig *[]){&(AbiConfig){.setting = &own}, NULL}, device);
}

/* ---- Votes */

static AbiResult create_voter(uint32_t device, uint32_t core, uint32_t *voter) {
  if (device || core) return misuse("there is one core");
  *voter = (uint32_t)(MOST + stand_in.restarts);
  stand_in.voters++;
  return 0;
}

static AbiResult destroy_voter(uint32_t voter) {
  (void)voter;
  if (getenv("STAND_IN_TELLS")) dprintf(STDERR_FILENO, "the vote was withdrawn\n");
  stand_in.voters--;
  return 0;
}

static AbiResult vote(uint32_t voter, const AbiVote **votes) {
  if (stand_in.refuses_votes) return REFUSED_VOTE;
  if (voter != MOST + stand_in.restarts) return ABI_ERROR_RESTARTED;
  stand_in.votes_beside_launches += has_launched;
  for (; *votes; votes++) {
    const AbiClocks *clocks = &(*votes)->clocks;
    if ((*votes)->option == ABI_VOTE_LATENCY) {
      stand_in.vote.latency_us = (*votes)->latency_us;
      continue;
    }
    if ((*votes)->option == ABI_VOTE_POLLING) {
      stand_in.vote.polling_us = (*votes)->polling_us;
      stand_in.votes++;
      continue;
    }
    AbiCorners one = {true, clocks->bus.target, clocks->bus.target, clocks->bus.target};
    if ((*votes)->option != ABI_VOTE_CLOCKS || clocks->voter != voter || !clocks->scales.is_set ||
        !clocks->wake_us.is_set || memcmp(&clocks->bus, &one, sizeof one) != 0 ||
        memcmp(&clocks->core, &one, sizeof one) != 0) {
      return misuse("a vote sets bus and core to one corner");
    }
    stand_in.vote = (Vote){one.target, clocks->wake_us.value, clocks->scales.value, clocks->governor};
  }
  return 0;
}

static AbiResult get_infrastructure(const AbiInfrastructure **infrastructure) {
  static const AbiInfrastructure CALLS = {ABI_INFRASTRUCTURE_POWER, create_voter, destroy_voter, vote};
  *infrastructure = &CALLS;
  return 0;
}

/* ---- Shared memory */

void *rpcmem_alloc(int heap, uint32_t flags, int size);
void *rpcmem_alloc(int heap, uint32_t flags, int size) {
  if (heap != 25 || flags != 1) misuse("memory comes from the system's heap, cached");
  if (stand_in.fails_allocations) return NULL;
  int descriptor = memfd_create("stand-in", MFD_CLOEXEC);
  if (descriptor < 0 || ftruncate(descriptor, size)) return NULL;
  void *data = mmap(NULL, (size_t)size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  pthread_mutex_lock(&lock);
  *FIND(blocks, !it->data) = (Block){data, (size_t)size, descriptor};
  stand_in.allocations++;
  stand_in.blocks++;
  pthread_mutex_unlock(&lock);
  return data;
}

int rpcmem_to_fd(void *data);
int rpcmem_to_fd(void *data) {
  const Block *block = FIND(blocks, it->data == data);
  return block ? block->descriptor : -1;
}

void rpcmem_free(void *data);
void rpcmem_free(void *data) {
  pthread_mutex_lock(&lock);
  Block *block = FIND(blocks, it->data == data);
  if (!block || block->handles) {
    misuse("freed memory that is unknown, or still registered");
  } else {
    munmap(data, block->size);
    close(block->descriptor);
    *block = (Block){0};
    stand_in.blocks--;
  }
  pthread_mutex_unlock(&lock);
}

static AbiResult mem_register(AbiHandle owner, const AbiMemory *memory, uint32_t count, AbiHandle *made) {
  Context *context = FIND(contexts, it->context == owner);
  const AbiHtpMemory *place = memory->place;
  Block *block = FIND(blocks, it->data && it->descriptor == place->descriptor);
  if (count != 1 || memory->kind != ABI_MEMORY_OF_BACKEND || place->kind != ABI_HTP_SHARED_BUFFER || !context ||
      !block || place->size != block->size || place->offset) {
    return misuse("registered something other than a whole block with a context");
  }
  if (context->restarts != stand_in.restarts) return ABI_ERROR_RESTARTED;
  if (FIND(handles, it->context == context && it->block == block)) return ALREADY_REGISTERED;
  if (!has_room((int64_t)block->size)) return ABI_ERROR_MAPPING;
  Handle *handle = *made = FIND(handles, !it->block);
  *handle = (Handle){context, block, mmap(NULL, block->size, PROT_READ | PROT_WRITE, MAP_SHARED, place->descriptor, 0)};
  block->handles++;
  stand_in.registrations++;
  stand_in.handles++;
  stand_in.mapped_bytes += (int64_t)block->size;
  return 0;
}

static AbiResult mem_deregister(const AbiHandle *given, uint32_t count) {
  Handle *handle = *given;
  if (count != 1 || !handle->block) return misuse("withdrew a handle twice");
  AbiResult result = handle->context->restarts == stand_in.restarts ? 0 : ABI_ERROR_RESTARTED;
  munmap(handle->view, handle->block->size);
  handle->block->handles--;
  stand_in.handles--;
  stand_in.mapped_bytes -= (int64_t)handle->block->size;
  *handle = (Handle){0};
  return result;
}

/* ---- Graphs */

static const AbiHtpContextSetting *find_setting(const AbiConfig **config, uint32_t option) {
  for (; config && *config; config++) {
    const AbiHtpContextSetting *setting = (*config)->setting;
    if (setting->option == option) return setting;
  }
  return NULL;
}

static AbiResult context_create(AbiHandle backend, AbiHandle device, const AbiConfig **config, AbiHandle *context) {
  const AbiHtpContextSetting *prepares_only = find_setting(config, ABI_HTP_PREPARES_ONLY);
  stand_in.compiles++;
  if (!prepares_only || !prepares_only->is_on) stand_in.mapped_compiles++;
  return real.context_create(backend, device, config, context);
}

static int64_t staging_for(const AbiTensor *ports, uint32_t count) {
  int64_t total = 0;
  for (const AbiTensor *port = ports; port < ports + count; port++) {
    int64_t bytes = (port->type & 0xFFU) == 0x32 ? 4 : 2; /* the last two digits of a type spell its bits */
    if ((port->type & 0xFFU) == 0x08) bytes = 1;
    for (uint32_t i = 0; i < port->rank; i++) bytes *= port->shape[i];
    if (port->memory_kind != ABI_TENSOR_BY_HANDLE) total += bytes;
  }
  return total;
}

/* Notes the buffers that a device allocates for the binary's first graph, beside the binary itself. */
static void allocate_buffers(Context *context, const AbiHtpContextSetting *spill, const void *binary) {
  AbiHandle reader = NULL;
  const AbiBinaryInfo *info = NULL;
  if (real_system.create(&reader) || real_system.describe(reader, binary, (uint64_t)context->size, &info)) abort();
  const AbiGraphInfo *graph = info->graphs;
  int64_t needed = (int64_t)graph->htp->spill_bytes;
  context->staging_bytes =
      staging_for(graph->inputs, graph->input_count) + staging_for(graph->outputs, graph->output_count);
  int threads = graph->htp->hvx_threads ? (int)graph->htp->hvx_threads : OFFLINE_HVX_THREADS;
  if (getenv("STAND_IN_TELLS")) dprintf(STDERR_FILENO, "loaded a graph for %d HVX threads\n", threads);
  real_system.destroy(reader);
  context->spill_lender = spill ? spill->group.first_context : NULL;
  if (!context->spill_lender) context->spill_bytes = spill ? (int64_t)spill->group.spill_bytes : needed;
  const Context *owner = context->spill_lender ? FIND(contexts, it->context == context->spill_lender) : context;
  if (!owner || owner->spill_bytes < needed) misuse("the group's spill buffer is gone, or too small");
  stand_in.staging_bytes += context->staging_bytes;
  stand_in.spill_bytes += context->spill_bytes;
}

static AbiResult load(AbiHandle backend, AbiHandle device, const AbiConfig **config, const void *binary, uint64_t size,
                      AbiHandle *context, AbiHandle profile) {
  if (!has_room((int64_t)size)) return ABI_ERROR_MEMORY;
  AbiResult result = real.context_create_from_binary(backend, device, NULL, binary, size, context, profile);
  if (result) return result;
  uint64_t fingerprint = 0;
  for (uint64_t i = 0; i < size; i++) fingerprint = (fingerprint * 31) + ((const uint8_t *)binary)[i];
  Context *loaded = FIND(contexts, !it->context);
  *loaded = (Context){*context, NULL, (int64_t)size, stand_in.restarts, (int64_t)(fingerprint | 1U)};
  allocate_buffers(loaded, find_setting(config, ABI_HTP_SPILL_GROUP), binary);
  if (!stand_in.marked_binary) stand_in.marked_binary = loaded->fingerprint;
  stand_in.loads++;
  stand_in.contexts++;
  stand_in.mapped_bytes += (int64_t)size;
  return 0;
}

static AbiResult retrieve(AbiHandle context, const char *name, AbiHandle *graph) {
  AbiResult result = real.graph_retrieve(context, name, graph);
  FIND(contexts, it->context == context)->graph = *graph;
  return result;
}

static AbiResult context_free(AbiHandle freed, AbiHandle profile) {
  Context *context = FIND(contexts, it->context == freed);
  if (context) {
    if (FIND(handles, it->context == context)) misuse("freed a context that has handles");
    if (FIND(contexts, it->spill_lender == freed)) misuse("freed a context whose spill buffer others use");
    stand_in.staging_bytes -= context->staging_bytes;
    stand_in.spill_bytes -= context->spill_bytes;
    stand_in.contexts--;
    stand_in.mapped_bytes -= context->size;
    *context = (Context){0};
  }
  return real.context_free(freed, profile);
}

/* Gives the simulator plain tensors. `largest` gets the client's address of the largest, or 0 if that was copied. */
static AbiResult resolve(const Context *context, const AbiTensor *from, uint32_t count, AbiTensor *to,
                         int64_t *largest) {
  uint32_t most = 0;
  for (uint32_t i = 0; i < count; i++) {
    to[i] = from[i];
    const Handle *handle = from[i].memory_kind == ABI_TENSOR_BY_HANDLE ? from[i].data : NULL;
    if (handle && handle->context != context) return misuse("launched with another context's handle");
    if (handle) {
      to[i].memory_kind = 0;
      to[i].data = handle->view;
      to[i].size = (uint32_t)handle->block->size;
    } else {
      stand_in.copied_bytes += from[i].size;
    }
    if (to[i].size > most) *largest = handle ? (int64_t)handle->block->data : 0;
    most = MAX(most, to[i].size);
  }
  return 0;
}

static AbiResult execute(AbiHandle graph, const AbiTensor *inputs, uint32_t input_count, AbiTensor *outputs,
                         uint32_t output_count, AbiHandle profile, AbiHandle signal) {
  static AbiTensor plain[MOST];
  has_launched = true;
  const Context *context = FIND(contexts, it->graph == graph);
  if (!context) return misuse("launched a graph that is not loaded");
  if (stand_in.coming_restarts > 0) {
    stand_in.coming_restarts--;
    stand_in.restarts++;
    stand_in.vote = (Vote){0};
  }
  if (context->restarts != stand_in.restarts) return ABI_ERROR_RESTARTED;
  AbiResult result = resolve(context, inputs, input_count, plain, &stand_in.last_input);
  if (!result) result = resolve(context, outputs, output_count, plain + input_count, &stand_in.last_output);
  if (!result)
    result = real.graph_execute(graph, plain, input_count, plain + input_count, output_count, profile, signal);
  usleep((useconds_t)(context->fingerprint == stand_in.marked_binary ? stand_in.marked_delay_us : stand_in.delay_us));
  stand_in.launches += !result;
  stand_in.last_binary = context->fingerprint;
  return result;
}

static void *real_entry_point(const char *file, const char *name) {
  char path[PATH_MAX];
  (void)snprintf(path, sizeof path, "%s/%s", getenv("STAND_IN_REAL"), file);
  void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
  return library ? dlsym(library, name) : NULL;
}

AbiResult QnnInterface_getProviders(const AbiProvider ***providers, uint32_t *count);
AbiResult QnnInterface_getProviders(const AbiProvider ***providers, uint32_t *count) {
  static AbiProvider provider;
  static const AbiProvider *only = &provider;
  char *chip = getenv("STAND_IN_CHIP");
  AbiGetProviders get_htp = (AbiGetProviders)real_entry_point("libQnnHtp.so", ABI_ENTRY_POINT);
  AbiGetSystemProviders get_system = (AbiGetSystemProviders)real_entry_point("libQnnSystem.so", ABI_SYSTEM_ENTRY_POINT);
  const AbiSystemProvider **systems = NULL;
  if (!chip || !get_htp || !get_system || get_system(&systems, count) || get_htp(providers, count)) return NO_HARDWARE;
  real_system = systems[0]->functions;
  facts.soc = (uint32_t)strtoul(chip, &chip, 10);
  facts.arch = (uint32_t)strtoul(chip, &chip, 10);
  facts.vtcm_mb = strtoul(chip, &chip, 10);
  simulated_soc = (uint32_t)strtoul(chip, &chip, 10);
  provider = ***providers;
  AbiFunctions *ours = &provider.functions;
  real = *ours;
  ours->backend_get_build_id = get_build_id;
  ours->log_create = log_create;
  ours->log_set_level = log_set_level;
  ours->context_create = context_create;
  ours->device_get_platform = get_platform;
  ours->device_free_platform = free_platform;
  ours->device_get_infrastructure = get_infrastructure;
  ours->device_create = device_create;
  ours->mem_register = mem_register;
  ours->mem_deregister = mem_deregister;
  ours->context_create_from_binary = load;
  ours->graph_retrieve = retrieve;
  ours->context_free = context_free;
  ours->graph_execute = execute;
  *providers = &only;
  *count = 1;
  return 0;
}
