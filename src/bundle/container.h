/* The outer layer of a bundle: a header, sections of bytes, and an index in JSON. docs/bundle.md has the format. */
#pragma once

#include <stdio.h>

#include "base/blob.h"
#include "base/digest.h"
#include "base/json_reader.h"
#include "base/map.h"
#include "base/text.h"

enum { BUNDLE_VERSION = 1 };

/* Little-endian, as every machine that we run on is. In any later version, the first two members stay. */
typedef struct {
  char magic[8];
  uint64_t version;
  uint64_t file_size;
  uint64_t index_offset; /* the index runs to the end of the file */
  Digest index_digest;
  Digest header_digest; /* of the members above */
} BundleHeader;
_Static_assert(sizeof(BundleHeader) == 64, "the header is part of the format");

/* Whether the bytes start as a bundle does, however few they are. */
bool is_bundle(const Blob *file);

typedef struct {
  const Json *index;
  LIST(Blob *) sections; /* views of the file */
} Container;

/* The container lives in `arena`, and `file` must outlive it. Each failure completes "the file ...". */
MUST_USE Status container_read(Arena *arena, const Blob *file, bool checks_digests, Container *container);

typedef struct {
  Arena *arena;
  FILE *stream;
  uint64_t size;
  int section_count;
  Text sections; /* their entries in the index */
  Map by_digest;
} ContainerWriter;

/* The writer closes the file when `arena` is cleared, if container_finish() has not. */
MUST_USE Status container_begin(Arena *arena, const char *path, ContainerWriter **writer);

/* Returns the section's number. Equal bytes are stored once. A failure to write shows at the end. */
int container_add(ContainerWriter *writer, const void *bytes, size_t size);

/* `index` is an object that is still open. This adds "sections", and closes both it and the file. */
MUST_USE Status container_finish(ContainerWriter *writer, Text *index);
