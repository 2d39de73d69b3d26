#include "compiler/tuner.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>

#include "base/log.h"
#include "base/map.h"
#include "compiler/cached_graph.h"
#include "compiler/cut.h"
#include "compiler/measure.h"
#include "passes/match.h"
#include "passes/place.h"
#include "passes/quantized.h"

/* Work is counted in rough seconds of Qualcomm's compiler on one core. */
static const double QUICK_BUDGET = 6;
static const double FULL_BUDGET = 300;

/* The cost model counts some kernels as free. The search never adds any, and pays this much to be rid of one. */
static const double CYCLES_PER_UNCOSTED_KERNEL = 2000;

static const double LEAST_GAIN_IN_A_LAYER = 0.015;

enum { BATCH = 4, MOST_PASSES = 3, FEWEST_CANDIDATES = 6 };

/* Qualcomm's compiler slows down sharply on larger graphs, so the search never grows one past this. */
enum { MOST_NODES = 2000 };

/* The NPU reads about 15 weights, or does 1,800 multiply-adds, in a cycle. */
enum { USES_OF_A_WEIGHT_WHEN_READING_DOMINATES = 16 };

typedef struct {
  Arena *arena;
  Toolchain toolchain;
  const Region *region;
  bool is_quick;
  double budget, work_per_candidate;
  Schedule best;
  Questions questions; /* those that the best schedule meets */
  double score;
  int64_t uncosted_kernels;
  int most_nodes; /* of a candidate */
  Shortlist shortlist;
  const Question *only; /* in a window, the one question to settle */
  bool is_one_layer;    /* of many. Its ports are not the graph's, and its price is only a guide to theirs */
} Search;

static double estimate_work(const Region *region) {
  double work = 0.03;
  FOR_EACH (node, region->nodes) {
    if (result(node, 0)->is_constant || op_is_view(node->op)) continue;
    work += 0.005 + 1e-7 * (double)elements_of(result(node, 0));
    FOR_EACH (value, node->operands) work += node_multiply_adds(node) > 0 ? 4e-8 * (double)elements_of(value) : 0;
  }
  return work;
}

static uint64_t signature(const Node *node) {
  uint64_t hash = node->op;
  FOR_EACH (value, node->operands) hash = hash_ints(hash, shape_of(value));
  return hash;
}

/* A norm before the product belongs to it. Qualcomm's compiler would lay out a product of a port in another way. */
static int start_of_layer(const Node *product) {
  const Node *before = strip_moves(operand(product, 0))->node;
  return before && (before->op == OP_LAYER_NORM || before->op == OP_RMS_NORM) ? before->id : product->id;
}

/* If most of the region is one layer repeated, returns one repeat: decisions go by shape, so they hold for them all. */
static const Region *repeated_layer(Arena *arena, const Region *region) {
  enum { LONGEST_LAYER = 64 };
  LIST(const Node *) products = {0};
  LIST(uint64_t) signatures = {0};
  FOR_EACH (node, region->nodes) {
    if (result(node, 0)->is_constant || node_multiply_adds(node) == 0) continue;
    PUSH(arena, products, node);
    PUSH(arena, signatures, signature(node));
  }
  for (int period = 1; period <= LONGEST_LAYER; period++) {
    for (int i = period, run = 0; i < products.count; i++) {
      run = signatures.at[i] == signatures.at[i - period] ? run + 1 : 0;
      if (run < period || 4 * (run + period) < 3 * products.count) continue;
      int first = i + 1 - run - period;
      return region_cut(arena, region, start_of_layer(products.at[first]), start_of_layer(products.at[first + period]));
    }
  }
  return region;
}

static double score_of(const Candidate *candidate) {
  if (candidate->refusal) return INFINITY;
  return (double)candidate->cost.cycles + CYCLES_PER_UNCOSTED_KERNEL * (double)candidate->cost.uncosted_kernels;
}

static bool is_better(const Search *s, const Candidate *candidate) {
  if (isinf(s->score)) return !s->questions.count || !candidate->refusal;
  /* Each Quantize is such a kernel, so a choice between integers and floats could not be made without adding some. */
  bool hides_work = candidate->cost.uncosted_kernels > s->uncosted_kernels && !has_quantized_activations(s->region);
  double to_beat = s->is_one_layer ? (1 - LEAST_GAIN_IN_A_LAYER) * s->score : s->score;
  return score_of(candidate) < to_beat && !hides_work && candidate->lowered.graph.nodes.count <= s->most_nodes;
}

static void adopt(Search *s, const Candidate *candidate) {
  s->best = candidate->schedule;
  s->score = score_of(candidate);
  s->uncosted_kernels = candidate->cost.uncosted_kernels;
  s->most_nodes = MAX(s->most_nodes, candidate->lowered.graph.nodes.count);
  s->questions = (Questions){0};
  FOR_EACH (asked, candidate->lowered.questions) PUSH(s->arena, s->questions, asked);
}

static Status try_schedules(Search *s, Candidate *candidates, int count) {
  Arena *scratch = arena_child(s->arena);
  TRY(candidates_rate(scratch, s->toolchain, candidates, count));
  for (int i = 0; i < count; i++) {
    log_printf(LOG_DEBUG, "priced %s: %" PRId64 " cycles, %" PRId64 " uncosted kernels",
               answers_text(scratch, candidates[i].lowered.questions), candidates[i].cost.cycles,
               candidates[i].cost.uncosted_kernels);
    shortlist_offer(&s->shortlist, candidates[i].schedule, score_of(&candidates[i]));
    if (is_better(s, &candidates[i])) adopt(s, &candidates[i]);
  }
  s->budget -= count * s->work_per_candidate;
  arena_clear(scratch);
  return OK;
}

/* Tries the other answers to one question, as far as `allowance` goes. */
static Status vary(Search *s, Question asked, double allowance) {
  Schedule base = s->best;
  int end = s->is_quick ? asked.quick_count : asked.answer_count;
  int affordable = (int)MAX(allowance / s->work_per_candidate, 1);
  Candidate batch[BATCH];
  int count = 0;
  for (int answer = 0; answer < end && affordable > 0; answer++) {
    if (answer == asked.answer) continue;
    batch[count++] = (Candidate){s->region, schedule_with(s->arena, base, (Decision){asked.id, answer})};
    affordable--;
    if (count < BATCH) continue;
    TRY(try_schedules(s, batch, count));
    count = 0;
  }
  return count ? try_schedules(s, batch, count) : OK;
}

static bool is_to_be_searched(const Search *s, const Question *question) {
  return s->only ? question->id == s->only->id : !(s->is_one_layer && question->is_local);
}

static int place_in_search(const Question *question) {
  return question->is_late ? INT_MAX : question->quick_count;
}

/* One question at a time, those with the fewest answers first, so that the others get what is left of the budget. */
static Status descend(Search *s) {
  Map settled = {0};
  while (s->budget >= s->work_per_candidate) {
    const Question *next = NULL;
    int open = 0;
    for (const Question *asked = s->questions.at; asked && asked < s->questions.at + s->questions.count; asked++) {
      if (map_get(&settled, asked->id) || !is_to_be_searched(s, asked)) continue;
      if (!next || place_in_search(asked) < place_in_search(next)) next = asked;
      open++;
    }
    if (!next) break;
    *map_slot(s->arena, &settled, next->id) = next;
    TRY(vary(s, *next, s->budget / open));
  }
  return OK;
}

/* As in a decode step. The layers of such a graph hide behind the reading of the next one's weights, whatever their
 * schedule, which the price of one layer does not show. */
static bool is_bound_by_its_weights(const Region *region) {
  double weights = 0;
  FOR_EACH (node, region->nodes) {
    if (result(node, 0)->is_constant || !node_multiply_adds(node)) continue;
    FOR_EACH (value, node->operands) weights += value->is_constant ? (double)elements_of(value) : 0;
  }
  return region_multiply_adds(region, 1) < weights * USES_OF_A_WEIGHT_WHEN_READING_DOMINATES;
}

/* What an operand is within its region. A parameter's position would tell one model from another. */
static uint64_t hash_operand(uint64_t hash, const Value *value) {
  return hash_mix(hash_mix(hash, value->node ? (uint64_t)value->node->id + 1 : 0), dtype_of(value));
}

/* Costs depend on a region's structure, not on the numbers in its weights. */
static Status key_of(const Search *s, Digest *key) {
  Hasher hasher = {0};
  TRY(hash_qnn_target(&hasher, s->toolchain.target));
  hasher_add_int(&hasher, can_measure(s->toolchain.target));
  hasher_add_int(&hasher, (int64_t)s->toolchain.skipped_workarounds);
  hasher_add_int(&hasher, s->best.has_public_ports);
  hasher_add_int(&hasher, s->best.reads_state);
  hasher_add_int(&hasher, s->only ? (int64_t)s->only->id : 0);
  hasher_add_string(&hasher, s->is_quick ? "quick search" : "full search");
  FOR_EACH (node, s->region->nodes) {
    uint64_t hash = signature(node);
    FOR_EACH (value, node->operands) hash = hash_operand(hash, value);
    FOR_EACH (attr, node->attrs) {
      if (attr.datum.kind == IS_INTS) hash = hash_ints(hash, attr.datum.ints);
      if (attr.datum.kind == IS_INT) hash = hash_mix(hash, (uint64_t)attr.datum.integer);
    }
    hasher_add_int(&hasher, (int64_t)hash_ints(hash, shape_of(result(node, 0))));
  }
  FOR_EACH (value, s->region->results) hasher_add_int(&hasher, (int64_t)hash_operand(0, value));
  *key = hasher_digest(&hasher);
  return OK;
}

/* Leaves in `s->best` the decisions that `search` makes, or made before on a region of the same structure. */
static Status recall_or(Status (*search)(Search *), Search *s) {
  Digest key;
  TRY(key_of(s, &key));
  Blob *stored = cache_get(cache_of_process(), key);
  if (stored) {
    s->best.count = (int)(stored->size / sizeof(Decision));
    s->best.at = blob_give_to_arena(s->arena, stored)->data;
    return OK;
  }
  TRY(search(s));
  size_t size = (size_t)s->best.count * sizeof(Decision);
  cache_put(cache_of_process(), key, size ? (const void *)s->best.at : "", size);
  return OK;
}

static Status search_region(Search *s) {
  s->work_per_candidate = estimate_work(s->region);
  if (s->budget < 2 * s->work_per_candidate) return OK;
  TRY(try_schedules(s, &(Candidate){s->region, s->best}, 1));
  for (int pass = 0; pass < (s->only ? 1 : MOST_PASSES); pass++) {
    double before = s->score;
    TRY(descend(s));
    if (s->score == before) break;
  }
  return confirm_by_clock(s->arena, s->toolchain, s->region, &s->shortlist, &s->best);
}

/* ---- A graph that is too large to price again and again has each question priced on the few layers around it */

/* From the product before the op of `origin` to the one after it, with what follows that. */
static const Region *window_around(Arena *arena, const Region *region, int origin) {
  int start = 0;
  int products_after = -1;
  FOR_EACH (node, region->nodes) {
    bool is_product = !result(node, 0)->is_constant && node_multiply_adds(node) > 0;
    if (products_after < 0 && node->location.origin == origin) {
      products_after = 0;
    } else if (is_product && products_after < 0) {
      start = node->id;
    } else if (is_product && ++products_after == 2) {
      return region_cut(arena, region, start, node->id);
    }
  }
  return region_cut(arena, region, start, region->nodes.count);
}

static bool was_asked(Questions questions, uint64_t id) {
  FOR_EACH (asked, questions) {
    if (asked.id == id) return true;
  }
  return false;
}

/* Settles the local questions of `whole` that the search has not met. Windows of the same structure share their answer
 * through the cache, also between models. */
static Status search_windows(Search *s, const Region *whole, double budget) {
  Arena *scratch = arena_child(s->arena);
  Candidate all = {whole, s->best};
  TRY(candidate_ask(scratch, s->toolchain, &all));
  int unsettled = 0;
  FOR_EACH (question, all.lowered.questions) {
    if (was_asked(s->questions, question.id) && is_to_be_searched(s, &question)) continue;
    const Region *region = question.is_local ? window_around(scratch, whole, question.origin) : NULL;
    double work = region && region->results.count ? question.answer_count * estimate_work(region) : INFINITY;
    if (work > budget) {
      unsettled++;
      continue;
    }
    budget -= work;
    Search window = {scratch,
                     s->toolchain,
                     region,
                     s->is_quick,
                     .budget = 2 * work,
                     .score = INFINITY,
                     .most_nodes = MOST_NODES,
                     .only = &question};
    TRY(recall_or(search_region, &window));
    FOR_EACH (decision, window.best) s->best = schedule_with(s->arena, s->best, decision);
  }
  if (unsettled)
    log_printf(LOG_INFO, "the tuner's budget leaves %d questions of this graph to their guesses", unsettled);
  arena_clear(scratch);
  return OK;
}

static Status search(Search *s) {
  const Region *whole = s->region;
  double work = estimate_work(whole);
  double window_budget = s->budget / 2;
  if (work > s->budget / 16) s->region = repeated_layer(s->arena, whole);
  bool is_whole_affordable = s->region == whole && work <= s->budget / FEWEST_CANDIDATES;
  if (!is_whole_affordable && is_bound_by_its_weights(whole)) {
    log_printf(LOG_INFO, "the graph is not tuned: reading its weights bounds it, whatever its schedule");
    return OK;
  }
  s->is_one_layer = s->region != whole;
  s->best.has_public_ports &= !s->is_one_layer;
  s->most_nodes = (int)((int64_t)MOST_NODES * s->region->nodes.count / whole->nodes.count);
  if (is_whole_affordable || s->is_one_layer) TRY(search_region(s));
  return is_whole_affordable ? OK : search_windows(s, whole, window_budget);
}

Status tune(Arena *arena, Toolchain toolchain, Tune effort, int graph_count, const Region *region, Schedule *best) {
  bool is_quick = effort == TUNE_QUICK;
  if (effort == TUNE_OFF || toolchain.target.backend != BACKEND_HTP) return OK;
  if (is_quick && region_multiply_adds(region, 1) < LAUNCH_MULTIPLY_ADDS) return OK;
  Search s = {
      arena,         toolchain,        region, is_quick, (is_quick ? QUICK_BUDGET : FULL_BUDGET) / sqrt(graph_count),
      .best = *best, .score = INFINITY};
  TRY(recall_or(search, &s));
  best->count = s.best.count;
  best->at = s.best.at;
  return OK;
}
