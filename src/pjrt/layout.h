/* Memory layouts and shardings. Every array is row-major and whole, and saying so spares jaxlib from parsing each
 * program again to find out. */
#pragma once

#include "pjrt/abi.h"

typedef struct {
  Header header;
  Header tiled_header;
  const int64_t *minor_to_major;
  size_t rank;
  const void *tile_dims, *tile_ranks;
  size_t tile_count;
  int is_strided;
} MemoryLayout;
static_assert(sizeof(MemoryLayout) == 80 && offsetof(MemoryLayout, is_strided) == 72, "PJRT_Buffer_MemoryLayout");

/* `layout` may be NULL, for the default. */
MUST_USE Status check_row_major(const MemoryLayout *layout);

/* The layouts extension's handle on the row-major layout of a rank. It needs no freeing. */
const void *layout_handle(int rank);

/* The shardings extension follows it. */
typedef struct {
  Extension base;
  Entry entries[7];
} LayoutsExtension;
extern const LayoutsExtension LAYOUTS_EXTENSION;
