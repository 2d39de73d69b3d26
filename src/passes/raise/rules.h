/* The rules of raise_ops(). Those that raise an op are declared by its row in ir/raised.def. */
#pragma once

#include "passes/raised_info.h"
#include "passes/view.h"

/* These go the other way: they decompose, into ops that the NPU has, what would split a graph. */
Matcher split_complex, decompose_unpooling;

/* Takes a scale or a shift into the norm before it. */
Matcher absorb_into_norm;
