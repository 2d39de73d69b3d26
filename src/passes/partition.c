#include "passes/partition.h"

#include <math.h>

#include "passes/encoding.h"

/* Beside its elements, each value that crosses a cut costs two ports. */
enum { ELEMENTS_FOR_A_PORT = 4096 };

/* The nodes of one graph, in order. A cut at position `i` falls before node `i`. */
typedef struct {
  LIST(const Node *) nodes;
  double *bytes_before; /* by position, and one more for the end */
  double *crossing;     /* by position: the elements that a cut there would pass through the host */
} Chain;

/* As Qualcomm's compiler takes them: a byte for a level, even of 4 bits, and two for a float. */
static double bytes_of_weights(const Value *value) {
  return (double)elements_of(value) * (has_encoding(value) ? 1 : 2);
}

/* Weights that several products share count where they are first read. */
static void add_up_weights(Arena *arena, const Region *region, Chain *chain) {
  bool *is_counted = NEW_ARRAY(arena, bool, region->value_count);
  chain->bytes_before = NEW_ARRAY(arena, double, chain->nodes.count + 1);
  FOR_EACH (node, chain->nodes) {
    double bytes = chain->bytes_before[node_index];
    bool reads_weights = node_multiply_adds(node) > 0 || node->op == OP_GATHER;
    FOR_EACH (value, node->operands) {
      if (!reads_weights || !value->is_constant || is_counted[value->id]) continue;
      is_counted[value->id] = true;
      bytes += bytes_of_weights(value);
    }
    chain->bytes_before[node_index + 1] = bytes;
  }
}

static void add_up_crossings(Arena *arena, const Region *region, Chain *chain) {
  int *last_reader = NEW_ARRAY(arena, int, region->value_count);
  FOR_EACH (node, chain->nodes) {
    FOR_EACH (value, node->operands) last_reader[value->id] = node_index;
  }
  double *crossing = chain->crossing = NEW_ARRAY(arena, double, chain->nodes.count + 1);
  FOR_EACH (node, chain->nodes) {
    FOR_EACH (value, node->results) {
      if (last_reader[value->id] <= node_index) continue;
      crossing[node_index + 1] += (double)elements_of(value) + ELEMENTS_FOR_A_PORT;
      crossing[last_reader[value->id] + 1] -= (double)elements_of(value) + ELEMENTS_FOR_A_PORT;
    }
  }
  for (int i = 0; i < chain->nodes.count; i++) crossing[i + 1] += crossing[i];
}

/* Among the cuts that leave from `least` to `most` bytes before them, the narrowest: in a transformer, where only the
 * residual stream is live. Of equals it takes the one nearest to `even`, and then the last, which keeps a bias, an
 * activation and a rounding with their product. */
static int narrowest_cut(const Chain *chain, double least, double most, double even) {
  const double *bytes = chain->bytes_before;
  int best = -1;
  for (int i = 1; i < chain->nodes.count; i++) {
    if (bytes[i] < least || bytes[i] > most || bytes[i] == bytes[chain->nodes.count]) continue;
    bool is_narrower = best < 0 || chain->crossing[i] < chain->crossing[best];
    if (is_narrower ||
        (chain->crossing[i] == chain->crossing[best] && fabs(bytes[i] - even) <= fabs(bytes[best] - even)))
      best = i;
  }
  return best;
}

static int cut_of(Arena *arena, const Region *region, Chain *chain, double most_bytes) {
  add_up_weights(arena, region, chain);
  double total = chain->bytes_before[chain->nodes.count];
  if (total <= most_bytes) return -1;
  add_up_crossings(arena, region, chain);
  const double *first_weights = chain->bytes_before;
  while (*first_weights == 0) first_weights++;
  double parts = ceil(total / most_bytes);
  int cut = narrowest_cut(chain, most_bytes / 2, most_bytes, total / parts);
  int in_fewest_parts = narrowest_cut(chain, total - (parts - 1) * most_bytes, most_bytes, total / parts);
  if (in_fewest_parts >= 0 && (cut < 0 || chain->crossing[in_fewest_parts] <= chain->crossing[cut]))
    cut = in_fewest_parts;
  if (cut < 0) cut = narrowest_cut(chain, *first_weights, MAX(most_bytes, *first_weights), most_bytes);
  return cut < 0 ? -1 : chain->nodes.at[cut]->id;
}

int find_cut(Arena *arena, const Region *region, const Assignment *assignments, double most_bytes) {
  Arena *scratch = arena_child(arena);
  Chain *chains = NEW_ARRAY(scratch, Chain, region->nodes.count); /* by stage */
  double bytes_at_most = 0;
  FOR_EACH (node, region->nodes) {
    if (assignments[node->id].reason) continue;
    PUSH(scratch, chains[assignments[node->id].stage].nodes, node);
    FOR_EACH (value, node->operands) bytes_at_most += value->is_constant ? 2 * (double)elements_of(value) : 0;
  }
  int cut = -1;
  for (int stage = 0; bytes_at_most > most_bytes && cut < 0 && stage < region->nodes.count; stage++) {
    if (chains[stage].nodes.count) cut = cut_of(scratch, region, &chains[stage], most_bytes);
  }
  arena_clear(scratch);
  return cut;
}
