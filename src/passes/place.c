/* The second half of placement: builds a graph for each stage, and the host program around them. */
#include "passes/place.h"

#include "base/map.h"
#include "ir/reasons.h"
#include "ir/rewrite.h"
#include "passes/match.h"
#include "passes/place_policy.h"

typedef LIST(const Node *) Nodes;

/* Who needs a node's results. */
typedef struct {
  LIST(int) stages;
  bool by_host, as_output;
} Demand;

/* The host ops that can run after so many launches, and the graph that comes next. */
typedef struct {
  Nodes on_host, on_npu;
} Stage;

typedef struct {
  Arena *arena;
  Placed *placed;
  PlacementRules rules;
  const Region *region;
  const Assignment *assignments;
  Demand *demands;
  int first_op;
} Placer;

static const Region *place_region(Arena *arena, const Region *region, PlacementRules rules, Placed *placed);

static void demand_on_host(Placer *p, Values values) {
  FOR_EACH (value, values) {
    if (value->node) p->demands[value->node->id].by_host = true;
  }
}

static void demand_in_stage(Placer *p, Values values, int stage) {
  FOR_EACH (value, values) {
    if (!value->node) continue;
    Demand *demand = &p->demands[value->node->id];
    const Assignment *assignment = &p->assignments[value->node->id];
    if (assignment->reason ? !assignment->can_be_copied : assignment->stage != stage) {
      demand->by_host = true;
      continue;
    }
    bool is_known = false;
    FOR_EACH (other, demand->stages) is_known |= other == stage;
    if (!is_known) PUSH(p->arena, demand->stages, stage);
  }
}

/* Works back from the results, to find where each node runs: on the host, in graphs, or both. */
static void find_demands(Placer *p) {
  demand_on_host(p, p->region->results);
  for (int i = p->region->nodes.count - 1; i >= 0; i--) {
    const Node *node = p->region->nodes.at[i];
    const Assignment *assignment = &p->assignments[i];
    Demand *demand = &p->demands[i];
    demand->by_host |= node->has_effects;
    if (demand->by_host && !assignment->reason && !assignment->host_repeats_it) {
      demand->by_host = false;
      demand->as_output = true;
      demand_in_stage(p, node->results, assignment->stage);
    }
    if (demand->by_host) demand_on_host(p, node->operands);
    FOR_EACH (stage, demand->stages) demand_in_stage(p, node->operands, stage);
  }
}

static Stage *sort_into_stages(const Placer *p) {
  Stage *stages = NEW_ARRAY(p->arena, Stage, p->region->nodes.count + 1);
  FOR_EACH (node, p->region->nodes) {
    const Assignment *assignment = &p->assignments[node->id];
    /* An NPU op that the host repeats may read the results of its own graph. */
    int host_stage = assignment->reason ? assignment->stage : assignment->stage + 1;
    if (p->demands[node->id].by_host) PUSH(p->arena, stages[host_stage].on_host, node);
    FOR_EACH (stage, p->demands[node->id].stages) PUSH(p->arena, stages[stage].on_npu, node);
  }
  return stages;
}

/* What an earlier graph has rounded is rounded again, which changes no number, so that it enters as levels. */
static const Value *with_its_rounding(const Placer *p, Builder *body, const Value *value, const Value *input) {
  const Node *rounding = made_by(strip_reshapes(value), OP_QUANTIZE);
  if (!rounding || p->assignments[rounding->id].reason) return input;
  Node tagged = *rounding;
  tagged.location.origin = p->first_op + rounding->id;
  body->location = tagged.location;
  const Value *rounded =
      result(build_clone(body, &tagged, VALUES(build_reshape(body, input, shape_of(result(rounding, 0))))), 0);
  return build_reshape(body, rounded, shape_of(value));
}

static void build_launch(Placer *p, Rewriter *host, Nodes nodes) {
  Builder body = build_begin(p->arena, (Location){0});
  Map copies = {0};
  Values inputs = {0};
  Values outputs = {0};
  Values copied_outputs = {0};
  bool reads_state = false;
  FOR_EACH (node, nodes) {
    Values operands = {0};
    FOR_EACH (value, node->operands) {
      const void **copy = map_slot(p->arena, &copies, (uint64_t)value->id);
      if (!*copy) {
        *copy = with_its_rounding(p, &body, value, build_param(&body, value->type));
        PUSH(p->arena, inputs, rewritten(host, value));
        reads_state |= is_state(&p->rules, value);
      }
      PUSH(p->arena, operands, *copy);
    }
    host->builder.location = node->location; /* the launch takes its last node's */
    Node tagged = *node;
    tagged.location.origin = p->first_op + node->id;
    const Node *copy = build_clone(&body, &tagged, operands);
    FOR_EACH (value, node->results) {
      *map_slot(p->arena, &copies, (uint64_t)value->id) = result(copy, value->index);
      if (!p->demands[node->id].as_output) continue;
      PUSH(p->arena, outputs, value);
      PUSH(p->arena, copied_outputs, result(copy, value->index));
    }
    if (p->demands[node->id].by_host) continue;
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): place_region() has made a PlacedOp for each node */
    p->placed->ops.at[tagged.location.origin] = (PlacedOp){node, p->placed->graphs.count};
  }
  const Region *graph = build_end(&body, copied_outputs);

  const Node *launch = build_node(&host->builder, OP_LAUNCH, inputs, ATTRS(INT_ATTR(INDEX, p->placed->graphs.count)),
                                  REGIONS(graph), types_of(p->arena, outputs));
  rewrite_replace_all(host, outputs, launch->results);
  PUSH(p->arena, p->placed->graphs, graph);
  PUSH(p->arena, p->placed->reads_state, reads_state);
}

static void keep_on_host(Placer *p, Rewriter *host, const Node *node) {
  Node changed = *node;
  if (node->op == OP_WHILE || node->op == OP_CASE) {
    changed.regions = NO_REGIONS;
    PlacementRules rules = p->rules;
    rules.arguments = NULL;
    FOR_EACH (inner, node->regions) PUSH(p->arena, changed.regions, place_region(p->arena, inner, rules, p->placed));
  }
  rewrite_keep(host, &changed);
}

static const Region *place_region(Arena *arena, const Region *region, PlacementRules rules, Placed *placed) {
  Placer p = {arena,
              placed,
              rules,
              region,
              decide_places(arena, region, rules),
              NEW_ARRAY(arena, Demand, region->nodes.count),
              placed->ops.count};
  FOR_EACH (node, region->nodes) {
    const char *reason = p.assignments[node->id].reason;
    PUSH(arena, placed->ops, (PlacedOp){node, ON_HOST, reason ? reason : WHY_MOVES_DATA});
  }
  find_demands(&p);
  const Stage *stages = sort_into_stages(&p);
  Rewriter host = rewrite_begin_with_params(arena, region, NULL);
  for (int i = 0; i <= region->nodes.count; i++) {
    FOR_EACH (node, stages[i].on_host) keep_on_host(&p, &host, node);
    if (stages[i].on_npu.count) build_launch(&p, &host, stages[i].on_npu);
  }
  return build_end(&host.builder, rewritten_all(&host, region->results));
}

Placed place(Arena *arena, const Region *region, PlacementRules rules) {
  Placed placed = {0};
  placed.region = place_region(arena, region, rules, &placed);
  return placed;
}
