#include "qnn/shared.h"

#include <limits.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/log.h"
#include "qnn/abi_device.h"
#include "qnn/transport.h"

enum {
  SMALLEST_BLOCK = 4096, /* a page; anything smaller is copied sooner than it is mapped */
  MOST_BLOCKS = 512,     /* each holds a descriptor, and a process often may have only 1,024 */
  MOST_SIZES = 1024,
  MOST_IDLE_BLOCKS = 128,
  MOST_IDLE_BYTES = 1 << 28,
};

typedef struct Registration {
  struct Registration *next;
  AbiHandle context, handle;
} Registration;

typedef struct {
  void *data; /* NULL in a free slot */
  size_t size;
  int descriptor;
  uint64_t idle_since;    /* 0 while a blob holds it */
  Registration *bindings; /* changed only inside qnn_enter() */
} SharedBlock;

typedef struct {
  size_t size;
  int tensors;
} SizeDemand;

/* The lock is taken inside qnn_enter() and outside it, so its holder may only try to enter. */
static struct {
  pthread_mutex_t lock;
  const AbiFunctions *api;
  Transport transport;
  atomic_bool is_on;
  SharedBlock blocks[MOST_BLOCKS];
  int slots_used;
  SizeDemand demands[MOST_SIZES];
  int demand_count;
  int idle_blocks;
  size_t idle_bytes;
  uint64_t ticks;
} pool = {PTHREAD_MUTEX_INITIALIZER};

#define FOR_EACH_BLOCK(block) for (SharedBlock *block = pool.blocks; block < pool.blocks + pool.slots_used; block++)

static SizeDemand *demand_for(size_t size) {
  for (SizeDemand *demand = pool.demands; demand < pool.demands + pool.demand_count; demand++) {
    if (demand->size == size) return demand;
  }
  return NULL;
}

/* NULL stands for every context. After a restart QNN fails to withdraw a handle, which is gone all the same. */
static void unbind(SharedBlock *block, AbiHandle context) {
  for (Registration **link = &block->bindings, *binding = NULL; (binding = *link);) {
    if (context && binding->context != context) {
      link = &binding->next;
      continue;
    }
    pool.api->mem_deregister(&binding->handle, 1);
    *link = binding->next;
    free(binding);
  }
}

static void end_idleness(SharedBlock *block) {
  block->idle_since = 0;
  pool.idle_blocks--;
  pool.idle_bytes -= block->size;
}

static void free_idle(SharedBlock *block) {
  unbind(block, NULL);
  end_idleness(block);
  pool.transport.release(block->data);
  *block = (SharedBlock){0};
}

static SharedBlock *longest_idle(bool may_be_bound) {
  SharedBlock *found = NULL;
  FOR_EACH_BLOCK(block) {
    bool is_eligible = block->idle_since && (may_be_bound || !block->bindings);
    if (is_eligible && (!found || block->idle_since < found->idle_since)) found = block;
  }
  return found;
}

/* The newest stays whatever its size, since the next call of the same function will want it. */
static bool has_too_much_idle(void) {
  return pool.idle_blocks > MOST_IDLE_BLOCKS || (pool.idle_blocks > 1 && pool.idle_bytes > MOST_IDLE_BYTES);
}

static void trim(bool has_entered) {
  for (SharedBlock *block = NULL; has_too_much_idle() && (block = longest_idle(has_entered));) free_idle(block);
}

/* Prefers one that has handles, and then the most recently used. */
static SharedBlock *reuse(size_t size) {
  SharedBlock *best = NULL;
  FOR_EACH_BLOCK(block) {
    if (!block->idle_since || block->size != size) continue;
    int gain = best ? (block->bindings != NULL) - (best->bindings != NULL) : 1;
    if (gain > 0 || (gain == 0 && block->idle_since > best->idle_since)) best = block;
  }
  if (best) end_idleness(best);
  return best;
}

static SharedBlock *allocate(size_t size) {
  SharedBlock *block = pool.blocks;
  while (block < pool.blocks + MOST_BLOCKS && block->data) block++;
  if (block == pool.blocks + MOST_BLOCKS) return NULL;
  void *data = pool.transport.allocate(TRANSPORT_SYSTEM_HEAP, TRANSPORT_CACHED, (int)size);
  if (!data) return NULL;
  int descriptor = pool.transport.descriptor_of(data);
  if (descriptor < 0 || (uintptr_t)data % BLOB_ALIGNMENT) {
    pool.transport.release(data);
    return NULL;
  }
  *block = (SharedBlock){data, size, descriptor};
  pool.slots_used = MAX(pool.slots_used, (int)(block - pool.blocks) + 1);
  return block;
}

static bool wants(size_t size) {
  if (size < SMALLEST_BLOCK) return false;
  pthread_mutex_lock(&pool.lock);
  bool is_wanted = pool.is_on && demand_for(size);
  pthread_mutex_unlock(&pool.lock);
  return is_wanted;
}

static void *take(size_t size, void **owner) {
  pthread_mutex_lock(&pool.lock);
  SharedBlock *block = reuse(size);
  if (!block) block = allocate(size);
  pthread_mutex_unlock(&pool.lock);
  *owner = block;
  return block ? block->data : NULL;
}

static void give(void *owner) {
  SharedBlock *block = owner;
  pthread_mutex_lock(&pool.lock);
  block->idle_since = ++pool.ticks;
  pool.idle_blocks++;
  pool.idle_bytes += block->size;
  if (!block->bindings && !demand_for(block->size)) free_idle(block);
  if (has_too_much_idle()) {
    bool has_entered = qnn_try_enter();
    trim(has_entered);
    if (has_entered) qnn_leave();
  }
  pthread_mutex_unlock(&pool.lock);
}

void shared_start(const QnnLibrary *library) {
  static const BlobPool BLOB_POOL = {wants, take, give};
  Status status = transport_open(library->folder, &pool.transport);
  if (status) {
    log_printf(LOG_INFO, "no shared memory, so QNN copies inputs and outputs: %s", status_message(status));
    status_destroy(status);
    return;
  }
  pool.api = library->api;
  pool.is_on = true;
  blob_set_pool(&BLOB_POOL);
}

bool shared_is_on(void) {
  return pool.is_on;
}

static bool is_served(size_t size) {
  return size >= SMALLEST_BLOCK && size <= INT_MAX;
}

bool shared_takes_port(const QnnPort *port) {
  return (port->role == ABI_TENSOR_INPUT || port->role == ABI_TENSOR_OUTPUT) && is_served(port->size);
}

void shared_expect(size_t size, int change) {
  if (!is_served(size)) return;
  pthread_mutex_lock(&pool.lock);
  SizeDemand *demand = demand_for(size);
  if (!demand && change > 0 && pool.demand_count < MOST_SIZES) {
    demand = &pool.demands[pool.demand_count++];
    *demand = (SizeDemand){size};
  }
  if (demand && (demand->tensors += change) == 0) {
    *demand = pool.demands[--pool.demand_count];
    FOR_EACH_BLOCK(block) {
      if (block->idle_since && block->size == size) free_idle(block);
    }
  }
  pthread_mutex_unlock(&pool.lock);
}

/* One handle serves every tensor of the context that fits in the block, whatever its shape. */
static AbiResult add_binding(SharedBlock *block, AbiHandle context, const AbiTensor *tensor, AbiHandle *handle) {
  AbiHtpMemory place = {ABI_HTP_SHARED_BUFFER, block->size, block->descriptor};
  AbiMemory memory = {tensor->rank, tensor->shape, NULL, tensor->type, ABI_MEMORY_OF_BACKEND, &place};
  Registration *binding = malloc(sizeof *binding);
  AbiResult result = binding ? pool.api->mem_register(context, &memory, 1, handle) : ABI_ERROR_MEMORY;
  if (result) {
    free(binding);
    return result;
  }
  pthread_mutex_lock(&pool.lock);
  *binding = (Registration){block->bindings, context, *handle};
  block->bindings = binding;
  pthread_mutex_unlock(&pool.lock);
  return 0;
}

AbiResult shared_bind(AbiHandle context, AbiTensor *tensor) {
  if (!pool.is_on || tensor->size < SMALLEST_BLOCK) return 0;
  SharedBlock *found = NULL;
  pthread_mutex_lock(&pool.lock);
  trim(/*has_entered=*/true);
  FOR_EACH_BLOCK(block) {
    if (block->data == tensor->data && block->size == tensor->size) found = block;
  }
  pthread_mutex_unlock(&pool.lock);
  if (!found) return 0;
  const Registration *binding = found->bindings;
  while (binding && binding->context != context) binding = binding->next;
  AbiHandle handle = binding ? binding->handle : NULL;
  AbiResult result = binding ? 0 : add_binding(found, context, tensor, &handle);
  if (qnn_is_restart(result) || qnn_is_out_of_memory(result)) return result;
  if (result) {
    log_warn("QNN does not take shared memory (error %d), so it copies inputs and outputs",
             (int)(result & ABI_CODE_MASK));
    pool.is_on = false;
    return 0;
  }
  tensor->memory_kind = ABI_TENSOR_BY_HANDLE;
  tensor->data = handle;
  tensor->size = 0;
  return 0;
}

void shared_unbind(AbiHandle context) {
  pthread_mutex_lock(&pool.lock);
  FOR_EACH_BLOCK(block) unbind(block, context);
  pthread_mutex_unlock(&pool.lock);
}

void shared_make_room(void) {
  pthread_mutex_lock(&pool.lock);
  FOR_EACH_BLOCK(block) block->idle_since ? free_idle(block) : unbind(block, NULL);
  pthread_mutex_unlock(&pool.lock);
}
