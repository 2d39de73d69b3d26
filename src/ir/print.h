/* The IR as text, for logs and tests. */
#pragma once

#include "base/text.h"
#include "ir/graph.h"

void print_type(Text *text, Type type); /* float32[128,512] */
void print_region(Text *text, const Region *region);
