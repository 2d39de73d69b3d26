/* Placement where there is no host: the whole program becomes one graph.
 *
 * What a call would leave on the host in front of the graph, such as indices, masks and rotary angles, goes into
 * OP_PRELUDE nodes, which the lowering turns into tables and integer ops. */
#pragma once

#include "passes/place.h"

/* A gather, or a dynamic slice or update. */
bool op_looks_up(Op op);

/* By node id: whether the node is such work. */
const bool *find_prelude_work(Arena *arena, const Region *region);

/* Why an op is known not to work on the NPU, beyond what lower_refusal() says; or NULL. */
typedef const char *(*BanReason)(void *context, const Node *node);

/* The one graph has the program's parameters and results. Fails with a list of the ops that the NPU cannot run. */
MUST_USE Status place_standalone(Arena *arena, const Region *region, BanReason ban_reason, void *context,
                                 Placed *placed);

/* The graph without the results that come straight from its prelude, as a call would have it. */
const Region *without_prelude_results(Arena *arena, const Region *graph);
