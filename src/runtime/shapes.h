/* JAX compiles a function anew for each shape of its arguments, and each of those holds its own copy of the weights on
 * the NPU. For a language model that is seconds and gigabytes for each length of prompt. */
#pragma once

#include "compiler/plan.h"

/* Notes a new plan, and warns once if a function with large weights has had several shapes. Safe from any thread. */
void watch_for_many_shapes(const Module *module, const Plan *plan);
