#include "pjrt/client.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/os.h"
#include "qnn/session.h"
#include "runtime/queue.h"

/* What a client runs on. */
typedef struct {
  Options options;
  QnnLibraryInfo library; /* without a version when placement=host needs none */
} Platform;

static Status find_platform(bool is_host_only, Platform *platform) {
  *platform = (Platform){0};
  TRY(options_read(NULL, 0, &platform->options));
  if (is_host_only) return OK;
  Options options = platform->options;
  /* Even if the NPU is not the default, a function may ask for it, and must then be compiled for this very chip. */
  bool is_default = options.backend == BACKEND_HTP && options.placement != PLACEMENT_HOST;
  if (!is_default && os_is_on_arm()) status_destroy(qnn_library_probe(BACKEND_HTP, &(QnnLibraryInfo){0}));
  if (options.placement == PLACEMENT_HOST) return OK;
  return qnn_library_probe(options.backend, &platform->library);
}

bool client_would_have_hardware(void) {
  Platform platform;
  Status status = find_platform(/*is_host_only=*/false, &platform);
  bool has_hardware =
      !status && platform.library.version && (platform.library.chip || platform.options.backend == BACKEND_GPU);
  status_destroy(status);
  return has_hardware;
}

static void describe_device(const Platform *platform, char *kind, size_t size) {
  const Chip *chip = platform->library.chip ? platform->library.chip : platform->options.chip;
  if (!platform->library.version) {
    (void)snprintf(kind, size, "Host executor (no NPU)");
  } else if (platform->options.backend != BACKEND_HTP) {
    (void)snprintf(kind, size, "QNN %s backend", platform->options.backend == BACKEND_GPU ? "GPU" : "CPU");
  } else {
    (void)snprintf(kind, size, "Snapdragon %s%s%s, Hexagon v%d%s", chip->marketing ? chip->marketing : "",
                   chip->marketing ? " " : "", chip->name, chip->arch,
                   platform->library.is_simulator ? " (simulated)" : "");
  }
}

typedef struct {
  Header header;
  const NamedValue *options;
  size_t option_count;
  void *key_value_store[4];
  Client *client;
} CreateArgs;

/* JAX gives every plugin the same options, so those that are not ours are no error. */
static bool asks_for_host_only(const CreateArgs *args) {
  for (size_t i = 0; i < args->option_count; i++) {
    if (chars_equal(args->options[i].name, "qnn_host_only")) return true;
  }
  return false;
}

ENTRY(client_create, CreateArgs, 72) {
  Platform platform;
  TRY(find_platform(asks_for_host_only(args), &platform));
  TRY(queue_start());
  Client *client = calloc(1, sizeof *client);
  if (!client) return status_out_of_memory();
  char kind[sizeof client->device.kind];
  describe_device(&platform, kind, sizeof kind);
  device_init(&client->device, kind);
  (void)snprintf(client->version, sizeof client->version, "QAIRT %s",
                 platform.library.version ? platform.library.version : "not loaded");
  args->client = client;
  return OK;
}

/* Queued runs know nothing of the client, so they may outlive it. */
ENTRY(client_destroy, Command, 24) {
  Client *client = args->self;
  if (client) device_clear(&client->device);
  free(client);
  return OK;
}

GETTER(client_platform_name, TextQuery, Client, chars_of("qnn"));
GETTER(client_platform_version, TextQuery, Client, chars_of(self->version));
GETTER(client_process_index, IntQuery, Client, 0);
GETTER(client_devices, ListQuery, Client, device_list(&self->device));
GETTER(client_addressable_devices, ListQuery, Client, device_list(&self->device));
GETTER(client_addressable_memories, ListQuery, Client, device_memory_list(&self->device));

typedef QUERY(int id; Device * device) LookupArgs;

static Status look_up_device(LookupArgs *args) {
  if (args->id != 0) return status_error(STATUS_INVALID, "there is no qnn device %d, only device 0", args->id);
  args->device = &((Client *)args->self)->device;
  return OK;
}

ENTRY(client_lookup_device, LookupArgs, 40) {
  return look_up_device(args);
}

ENTRY(client_lookup_addressable_device, LookupArgs, 40) {
  return look_up_device(args);
}

typedef QUERY(int replicas, partitions; size_t count; int *ids) AssignmentArgs;

ENTRY(client_default_device_assignment, AssignmentArgs, 48) {
  if (args->replicas != 1 || args->partitions != 1 || args->count < 1) {
    return status_error(STATUS_INVALID, "there is one qnn device, too few for %d replicas of %d partitions",
                        args->replicas, args->partitions);
  }
  args->ids[0] = 0;
  return OK;
}
