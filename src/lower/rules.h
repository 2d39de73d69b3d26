/* For each op, whether the NPU can take it, and the function that lowers it. lower_refusal() is here too. */
#pragma once

#include "lower/lowering.h"

/* Lowers `node`, which lower_refusal() accepts and legalize() has left. */
void lower_by_rule(Lowering *l, const Node *node);
