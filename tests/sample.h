/* Small files that are stored beside a test. */
#pragma once

#include "check.h"

enum { MOST_SAMPLE_BYTES = 1 << 16 };

typedef struct {
  size_t size;
  unsigned char bytes[MOST_SAMPLE_BYTES];
} Sample;

#define LOAD_SAMPLE(arena, name, sample) load_sample_beside(arena, __FILE__, name, sample)

static inline Status load_sample_beside(Arena *arena, const char *source, const char *name, Sample **sample) {
  int folder_length = (int)(strrchr(source, '/') - source);
  FILE *file = fopen(arena_printf(arena, "%.*s/%s", folder_length, source, name), "rb");
  CHECK(file);
  *sample = NEW(arena, Sample);
  (*sample)->size = fread((*sample)->bytes, 1, MOST_SAMPLE_BYTES, file);
  CHECK(fclose(file) == 0 && (*sample)->size < MOST_SAMPLE_BYTES);
  return OK;
}
