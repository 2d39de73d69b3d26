/* SHA-256, as FIPS 180-4 defines it. */
#pragma once

#include <stddef.h>

typedef struct {
  char hex[65];
} Sha256;

Sha256 sha256_of(const void *data, size_t size);
