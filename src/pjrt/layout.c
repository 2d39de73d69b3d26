#include "pjrt/layout.h"

#include <stdio.h>
#include <stdlib.h>

#include "pjrt/array.h"
#include "pjrt/executable.h"

/* The last `rank` entries are the axes of a row-major array, from minor to major. */
#define EIGHT_DOWN_TO(n) (n) + 7, (n) + 6, (n) + 5, (n) + 4, (n) + 3, (n) + 2, (n) + 1, (n)
static const int64_t DESCENDING[] = {EIGHT_DOWN_TO(56), EIGHT_DOWN_TO(48), EIGHT_DOWN_TO(40), EIGHT_DOWN_TO(32),
                                     EIGHT_DOWN_TO(24), EIGHT_DOWN_TO(16), EIGHT_DOWN_TO(8),  EIGHT_DOWN_TO(0)};
static_assert(COUNT_OF(DESCENDING) == MAX_RANK, "an entry for each axis");

const void *layout_handle(int rank) {
  return DESCENDING + MAX_RANK - rank;
}

Status check_row_major(const MemoryLayout *layout) {
  if (!layout) return OK;
  bool is_row_major = !layout->is_strided && layout->tile_count == 0;
  for (size_t i = 0; is_row_major && i < layout->rank; i++) {
    is_row_major = layout->minor_to_major[i] == (int64_t)(layout->rank - 1 - i);
  }
  return is_row_major ? OK : status_error(STATUS_UNIMPLEMENTED, "arrays on the qnn device are always row-major");
}

enum { TILED_LAYOUT_BYTES = offsetof(MemoryLayout, is_strided) - offsetof(MemoryLayout, tiled_header) };
typedef QUERY(MemoryLayout layout) GetLayoutArgs;

ENTRY(buffer_get_memory_layout, GetLayoutArgs, 104) {
  int rank = ((const Array *)args->self)->type.shape.count;
  args->layout = (MemoryLayout){{sizeof args->layout}, {TILED_LAYOUT_BYTES}, layout_handle(rank), (size_t)rank};
  return OK;
}

EXTENSION_ENTRY(layout_destroy, Command, 24) {
  return OK;
}

/* Such as "{2,1,0}". */
EXTENSION_ENTRY(layout_serialize, BytesQuery, 56) {
  enum { LONGEST = 3 * MAX_RANK + 3 };
  char *text = malloc(LONGEST);
  if (!text) return status_out_of_memory();
  size_t length = 0;
  text[length++] = '{';
  for (const int64_t *axis = args->self; axis < DESCENDING + MAX_RANK; axis++) {
    length += (size_t)snprintf(text + length, LONGEST - length, *axis ? "%d," : "%d", (int)*axis);
  }
  text[length++] = '}';
  args->answer = (Chars){text, length};
  args->owner = text;
  args->destroy = free;
  return OK;
}

typedef QUERY(int element_type; Span dims; const void *layout) DefaultLayoutArgs;

EXTENSION_ENTRY(default_layout, DefaultLayoutArgs, 56) {
  if (args->dims.count > MAX_RANK) return status_error(STATUS_INVALID, "an array has at most %d axes", MAX_RANK);
  args->layout = layout_handle((int)args->dims.count);
  return OK;
}

EXTENSION_ENTRY(array_layout, ObjectQuery, 32) {
  args->answer = (void *)layout_handle(((const Array *)args->self)->type.shape.count);
  return OK;
}

static Status answer_with_layouts(CountFirstQuery *query, const Signature *signature) {
  query->count = signature->count;
  query->items = signature->layouts;
  return OK;
}

EXTENSION_ENTRY(result_layouts, CountFirstQuery, 40) {
  return answer_with_layouts(args, &((const Executable *)args->self)->results);
}

/* A layout changes no value, so one that a program asks for is only a hint. JAX would fail an assertion on hearing that
 * it was not followed. It accepts an executable that tells no layouts, and takes those of the results from the arrays.
 */
EXTENSION_ENTRY(parameter_layouts, CountFirstQuery, 40) {
  const Executable *executable = args->self;
  if (executable->ignores_layouts)
    return status_error(STATUS_UNIMPLEMENTED, "the qnn device follows no other layout than row-major");
  return answer_with_layouts(args, &executable->parameters);
}

EXTENSION_ENTRY(no_shardings, RaggedQuery, 48) {
  args->count = 0;
  args->items = NULL;
  args->sizes = NULL;
  return OK;
}

static const struct {
  Extension base;
  Entry of_parameters, of_results;
} SHARDINGS_EXTENSION = {{sizeof SHARDINGS_EXTENSION, EXTENSION_SHARDINGS}, pjrt_no_shardings, pjrt_no_shardings};

const LayoutsExtension LAYOUTS_EXTENSION = {
    {sizeof LAYOUTS_EXTENSION, EXTENSION_LAYOUTS, &SHARDINGS_EXTENSION.base},
    {pjrt_layout_destroy, pjrt_layout_serialize, pjrt_default_layout /* of a client */, pjrt_array_layout,
     pjrt_default_layout /* of a topology */, pjrt_result_layouts, pjrt_parameter_layouts},
};
