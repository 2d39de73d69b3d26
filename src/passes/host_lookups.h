/* Lets the host hold an embedding table as it is stored, in levels or in 16 bits. A lookup in a table that is
 * dequantized or converted becomes a lookup in the stored one, and only the rows that it takes are converted. */
#pragma once

#include "ir/graph.h"

const Region *look_up_before_converting(Arena *arena, const Region *region);
