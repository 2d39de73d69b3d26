/* What the libFuzzer targets share. Each NAME_fuzzer.c defines parse(), and has its inputs in corpus/NAME. */
#pragma once

#include <stdint.h>

#include "check.h"

/* May reject the input, but not with STATUS_INTERNAL, which is also how a CHECK fails. */
Status parse(Arena *arena, const uint8_t *bytes, size_t size);

/* Runs parse() in an arena of its own, and aborts on an internal error. */
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

/* The path of a file in memory that holds these bytes, until the next call. */
const char *as_file(Arena *arena, const void *bytes, size_t size);
