/* The rules of raise_ops(). Those that raise an op are declared by its row in ir/raised.def. */
#pragma once

#include "passes/raised_info.h"
#include "passes/view.h"

/* These go the other way: they decompose, into ops that the NPU has, what would split a graph. */
Matcher split_complex, decompose_unpooling;

/* The first step of raise_ops(), which finds the resamples that are written as gathers. */
const Region *raise_blends(Arena *arena, const Region *region);

/* A huge fill, as in where(mask, x, -1e9), does not fit the NPU. This moves it to where a softmax takes it as a mask,
 * or makes it a smaller one that has the same effect. It comes before the other rules. */
Matcher tame_fill;

/* Takes a scale or a shift into the norm before it. */
Matcher absorb_into_norm;
