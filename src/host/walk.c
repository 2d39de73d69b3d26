/* Strided reads and copies. */
#include "host/walk.h"

#include <stdalign.h>

#include "base/cpu.h"
#include "base/parallel.h"

enum { TILE = 16, SHORTEST_MEMCPY = 32, COPY_NS_PER_KILOBYTE = 60 };

/* Calls `function(..., size)` with the element size as a constant, so that it compiles to plain loads and stores. */
#define WITH_CONSTANT_SIZE(size, function, ...)  \
  do {                                           \
    switch (size) {                              \
      case 1: function(__VA_ARGS__, 1); break;   \
      case 2: function(__VA_ARGS__, 2); break;   \
      case 4: function(__VA_ARGS__, 4); break;   \
      case 8: function(__VA_ARGS__, 8); break;   \
      default: function(__VA_ARGS__, 16); break; \
    }                                            \
  } while (0)

Walk walk_plan(Arena *arena, Ints shape, Ints from_strides, Ints to_strides, size_t element_size) {
  int64_t size = (int64_t)element_size;
  int64_t count = ints_product(shape);
  WalkAxis *end = NEW_ARRAY(arena, WalkAxis, shape.count + 1) + shape.count + 1;
  WalkAxis *first = end;
  int64_t dense = 1;
  for (int i = shape.count - 1; i >= 0 && count > 1; dense *= shape.at[i--]) {
    if (shape.at[i] == 1) continue;
    WalkAxis axis = {shape.at[i], size * (from_strides.count ? from_strides.at[i] : dense),
                     size * (to_strides.count ? to_strides.at[i] : dense)};
    if (first != end && axis.from == first->from * first->size && axis.to == first->to * first->size) {
      first->size *= axis.size;
    } else {
      *--first = axis;
    }
  }
  if (first == end) *--first = (WalkAxis){count, size, size};
  return (Walk){(int)(end - first), first, count, size};
}

/* A transpose is copied in tiles of the last two axes, so the axis that is adjacent in the source goes there. */
Walk walk_plan_copy(Arena *arena, Ints shape, Ints from_strides, Ints to_strides, size_t element_size) {
  Walk walk = walk_plan(arena, shape, from_strides, to_strides, element_size);
  WalkAxis *axes = (WalkAxis *)walk.axes;
  if (axes[walk.rank - 1].from == walk.element_size || axes[walk.rank - 1].from == 0) return walk;
  for (int i = 0; i < walk.rank - 2; i++) {
    if (axes[i].from != walk.element_size) continue;
    WalkAxis adjacent = axes[i];
    axes[i] = axes[i + 1];
    axes[i + 1] = adjacent;
  }
  return walk;
}

ALWAYS_INLINE void fill_sized(char *to, const void *element, int64_t count, size_t size) {
  uint64_t words[2] = {0};
  memcpy(words, element, size);
  for (int64_t i = 0; i < count; i++) memcpy(to + i * (int64_t)size, words, size);
}

VECTORIZED(fill_any, (void *to, const void *element, int64_t count, int64_t size), (to, element, count, size)) {
  WITH_CONSTANT_SIZE(size, fill_sized, to, element, count);
}

void fill_row(void *to, const void *element, int64_t count, int64_t element_size) {
  fill_any(to, element, count, element_size);
}

ALWAYS_INLINE void copy_sized(char *to, const char *from, WalkAxis rows, WalkAxis row, size_t size) {
  for (int64_t r = 0; r < rows.size; r++) {
    for (int64_t i = 0; i < row.size; i++) {
      memcpy(to + r * rows.to + i * row.to, from + r * rows.from + i * row.from, size);
    }
  }
}

static void copy_elements(char *to, const char *from, WalkAxis rows, WalkAxis row, int64_t size) {
  WITH_CONSTANT_SIZE(size, copy_sized, to, from, rows, row);
}

/* Goes through a buffer, so that each cache line is touched once. Rows a power of two apart would evict each other. */
ALWAYS_INLINE void transpose_sized(char *to, const char *from, int64_t to_pitch, int64_t from_pitch, size_t size) {
  alignas(64) char tile[TILE * TILE * 16];
  alignas(64) char turned[TILE * TILE * 16];
  for (int i = 0; i < TILE; i++) memcpy(tile + i * size * TILE, from + i * from_pitch, TILE * size);
  for (size_t i = 0; i < TILE; i++) {
    UNROLLED for (size_t r = 0; r < TILE; r++)
        memcpy(turned + (r * TILE + i) * size, tile + (i * TILE + r) * size, size);
  }
  for (int r = 0; r < TILE; r++) memcpy(to + r * to_pitch, turned + r * size * TILE, TILE * size);
}

VECTORIZED(transpose_tile, (char *to, const char *from, int64_t to_pitch, int64_t from_pitch, int64_t size),
           (to, from, to_pitch, from_pitch, size)) {
  WITH_CONSTANT_SIZE(size, transpose_sized, to, from, to_pitch, from_pitch);
}

static void copy_tiles(char *to, const char *from, WalkAxis rows, WalkAxis row, int64_t size) {
  for (int64_t r = 0; r < rows.size; r += TILE) {
    for (int64_t i = 0; i < row.size; i += TILE) {
      char *tile_to = to + r * rows.to + i * row.to;
      const char *tile_from = from + r * rows.from + i * row.from;
      WalkAxis tile_rows = {MIN(rows.size - r, TILE), rows.from, rows.to};
      WalkAxis tile_row = {MIN(row.size - i, TILE), row.from, row.to};
      if (tile_rows.size == TILE && tile_row.size == TILE && row.to == size) {
        transpose_tile(tile_to, tile_from, rows.to, row.from, size);
      } else {
        copy_elements(tile_to, tile_from, tile_rows, tile_row, size);
      }
    }
  }
}

static void copy_plane(char *to, const char *from, WalkAxis rows, WalkAxis row, int64_t size) {
  bool is_long = row.to == size && row.size * size >= SHORTEST_MEMCPY;
  if (is_long && row.from == size) {
    for (int64_t r = 0; r < rows.size; r++) memcpy(to + r * rows.to, from + r * rows.from, (size_t)(row.size * size));
  } else if (is_long && row.from == 0) {
    for (int64_t r = 0; r < rows.size; r++) fill_any(to + r * rows.to, from + r * rows.from, row.size, size);
  } else if (rows.from == size && rows.size > 1) {
    copy_tiles(to, from, rows, row, size);
  } else {
    copy_elements(to, from, rows, row, size);
  }
}

/* Copies `outer`, and within it the `inner_count` axes at `inner`. */
static void copy_axes(char *to, const char *from, WalkAxis outer, const WalkAxis *inner, int inner_count,
                      int64_t size) {
  if (inner_count == 0) {
    copy_plane(to, from, (WalkAxis){.size = 1}, outer, size);
  } else if (inner_count == 1) {
    copy_plane(to, from, outer, *inner, size);
  } else {
    for (int64_t i = 0; i < outer.size; i++) {
      copy_axes(to + i * outer.to, from + i * outer.from, *inner, inner + 1, inner_count - 1, size);
    }
  }
}

typedef struct {
  const Walk *walk;
  char *to;
  const char *from;
} Copy;

static Status copy_share(const void *context, int64_t start, int64_t stop) {
  const Copy *copy = context;
  WalkAxis outer = copy->walk->axes[0];
  outer.size = stop - start;
  copy_axes(copy->to + start * outer.to, copy->from + start * outer.from, outer, copy->walk->axes + 1,
            copy->walk->rank - 1, copy->walk->element_size);
  return OK;
}

void walk_copy(const Walk *walk, void *to, const void *from) {
  enum { SMALL_COPY = 1 << 14 };
  if (walk->count < SMALL_COPY) {
    copy_axes(to, from, walk->axes[0], walk->axes + 1, walk->rank - 1, walk->element_size);
    return;
  }
  int64_t outer = walk->axes[0].size;
  int64_t cost = walk->count / outer * walk->element_size * COPY_NS_PER_KILOBYTE;
  status_destroy(parallel_for(outer, cost, copy_share, &(Copy){walk, to, from}));
}

const void *walk_read(const Walk *walk, const void *from, int64_t start, int64_t count, void *room) {
  int64_t size = walk->element_size;
  WalkAxis row = walk->axes[walk->rank - 1];
  WalkAxis rows = walk->rank > 1 ? walk->axes[walk->rank - 2] : (WalkAxis){.size = 1};
  for (int64_t done = 0; done < count;) {
    int64_t index = start + done;
    int64_t column = walk->rank > 1 ? index % row.size : index;
    int64_t length = MIN(row.size - column, count - done);
    const char *source = (const char *)from + walk_offsets(walk, index).from;
    if (length == count && row.from == size) return source;
    int64_t row_count = 1;
    if (length == row.size) row_count = MIN((count - done) / row.size, rows.size - index / row.size % rows.size);
    copy_plane((char *)room + done * size, source, (WalkAxis){row_count, rows.from, length * size},
               (WalkAxis){length, row.from, size}, size);
    done += row_count * length;
  }
  return room;
}
