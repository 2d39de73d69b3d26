#include "runtime/shapes.h"

#include <pthread.h>

#include "base/log.h"
#include "base/map.h"

/* A prompt, a decode step and two batch sizes are deliberate. */
enum { MANY_SHAPES = 5, MANY_WEIGHTS = 1 << 24, MOST_FUNCTIONS = 64 };

typedef struct {
  uint64_t key;
  int count;
  int64_t shapes[MANY_SHAPES]; /* a hash of each */
} Function;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static Function functions[MOST_FUNCTIONS]; /* a new one takes the place of any other with its hash */

/* Whether this makes it many. */
static bool add_shape(uint64_t key, int64_t shape) {
  pthread_mutex_lock(&mutex);
  Function *function = &functions[key % MOST_FUNCTIONS];
  if (function->key != key) *function = (Function){key};
  bool is_new = function->count < MANY_SHAPES && !ints_contain((Ints){function->count, function->shapes}, shape);
  if (is_new) function->shapes[function->count++] = shape;
  bool is_many = is_new && function->count == MANY_SHAPES;
  pthread_mutex_unlock(&mutex);
  return is_many;
}

void watch_for_many_shapes(const Module *module, const Plan *plan) {
  const Node *first = NULL;
  int64_t weights = 0;
  FOR_EACH (graph, plan->placed.graphs) {
    FOR_EACH (node, graph->nodes) {
      if (!node_multiply_adds(node) || result(node, 0)->is_constant) continue;
      if (!first) first = node;
      FOR_EACH (value, node->operands) weights += value->is_constant ? elements_of(value) : 0;
    }
  }
  if (!first || weights < MANY_WEIGHTS) return;
  uint64_t shape = 0;
  FOR_EACH (param, module->main->params) shape = hash_ints(shape, shape_of(param));
  uint64_t key = hash_string(hash_string((uint64_t)weights, module->name), location_text(first->location).text);
  if (!add_shape(key, (int64_t)shape)) return;
  log_warn(
      "%s: %s has now been compiled for %d shapes of its arguments, and each takes a compile and its own copy of %.0f "
      "million weights. Pad the input to a few fixed lengths, as in jnp.pad(ids, (0, -len(ids) %% 128)), and pass the "
      "true length as an array.",
      location_text(first->location).text, module->name, MANY_SHAPES, (double)weights / 1e6);
}
