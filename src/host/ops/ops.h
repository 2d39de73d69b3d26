/* The planner of each op that is not elementwise. Each adds steps, and defines the node's results, of which at least
 * one is not empty unless the op is opaque. A failure carries the node's source line. */
#pragma once

#include "host/planner.h"

/* movement.c */
Status plan_constant(Planner *p, const Node *node);
Status plan_iota(Planner *p, const Node *node);
Status plan_bitcast(Planner *p, const Node *node);
Status plan_broadcast(Planner *p, const Node *node);
Status plan_concatenate(Planner *p, const Node *node);
Status plan_pad(Planner *p, const Node *node);
Status plan_reshape(Planner *p, const Node *node);
Status plan_reverse(Planner *p, const Node *node);
Status plan_slice(Planner *p, const Node *node);
Status plan_transpose(Planner *p, const Node *node);

/* dynamic_slices.c, gather_scatter.c */
Status plan_dynamic_slice(Planner *p, const Node *node);
Status plan_dynamic_update_slice(Planner *p, const Node *node);
Status plan_gather(Planner *p, const Node *node);
Status plan_scatter(Planner *p, const Node *node);

/* dot.c, convolution.c */
Status plan_dot(Planner *p, const Node *node);
Status plan_convolution(Planner *p, const Node *node);

/* reduce.c, window.c */
Status plan_reduce(Planner *p, const Node *node);
bool reduce_streams_operand(const Node *node);
Status plan_reduce_window(Planner *p, const Node *node);
Status plan_select_and_scatter(Planner *p, const Node *node);

/* sort.c */
Status plan_sort(Planner *p, const Node *node);
Status plan_top_k(Planner *p, const Node *node);
Status plan_approx_top_k(Planner *p, const Node *node);

/* random.c */
Status plan_rng_bit_generator(Planner *p, const Node *node);
Status plan_rng(Planner *p, const Node *node);

/* control.c */
Status plan_case(Planner *p, const Node *node);
Status plan_while(Planner *p, const Node *node);

/* calls.c */
Status plan_launch(Planner *p, const Node *node);
Status plan_custom_call(Planner *p, const Node *node);
Status plan_library_call(Planner *p, const Node *node);
