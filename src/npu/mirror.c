#include "npu/mirror.h"

#include <stdlib.h>
#include <string.h>

#include "base/half.h"
#include "host/walk.h"
#include "npu/check.h"
#include "qnn/levels.h"

enum { LONGEST_RUN = 256 };

/* ---- Matching */

static bool step_into_slice(const Node *slice, ArrayPart *part) {
  Dims strides = dims_strides(shape_of(operand(slice, 0)));
  Access box;
  if (part->offset || !ints_all_are(node_ints(slice, ATTR_STRIDES), 1) ||
      !access_strided(shape_of(result(slice, 0)), VIEW(strides), &box))
    return false;
  FOR_EACH (start, node_ints(slice, ATTR_STARTS)) part->offset += start * strides.at[start_index];
  return access_compose(&part->access, &box, &part->access);
}

/* Makes `part`, which reads the node's result, read its operand. */
static bool step_into(const Node *node, ArrayPart *part) {
  Access move;
  switch (node->op) {
    case OP_RESHAPE: return true;
    case OP_CONVERT: return dtype_of(result(node, 0)) == DT_F32;
    case OP_SLICE: return step_into_slice(node, part);
    case OP_TRANSPOSE:
      return !part->offset && access_of_move(node, &move) && access_compose(&part->access, &move, &part->access);
    default: return false;
  }
}

bool match_array_part(const Value *value, ArrayPart *part) {
  *part = (ArrayPart){.access = access_in_order(elements_of(value))};
  for (; value->node; value = operand(value->node, 0)) {
    if (!step_into(value->node, part)) return false;
  }
  part->param = value->index;
  part->dtype = dtype_of(value);
  return part->access.count && (part->dtype == DT_F32 || part->dtype == DT_F16 || part->dtype == DT_BF16);
}

/* ---- Following the array */

/* One dimension of a part, with its stride in the array and in the mirror. */
typedef struct {
  int64_t size, from, to;
} MirroredDim;

typedef struct {
  BlobFollower follower;
  ArrayPart part;
  MirroredDim dims[MAX_ACCESS_DIMS]; /* the outermost in the array first */
  QnnType type;
  float scale; /* of levels, and otherwise 0 */
  int level_offset;
  Blob *blob; /* NULL if the array is in the port's form as it is */
  float peak;
} Mirror;

/* Elements that follow each other in the array. */
typedef struct {
  int64_t count;
  int64_t position, stride; /* in the mirror. The position is -1 if they are not in the part */
} Stretch;

/* The stretch that begins `distance` elements after the part's first. It ends where a row of the part begins or ends.
 */
static Stretch stretch_at(const Mirror *m, int64_t distance) {
  Stretch found = {0};
  int64_t until_next_row = INT64_MAX;
  int64_t left_in_row = 0;
  for (int i = 0; i < m->part.access.count; i++) {
    MirroredDim dim = m->dims[i];
    int64_t index = distance / dim.from;
    if (index >= dim.size) return (Stretch){until_next_row, -1};
    distance -= index * dim.from;
    until_next_row = MIN(until_next_row, dim.from - distance);
    found.position += index * dim.to;
    found.stride = dim.to;
    left_in_row = dim.from == 1 ? dim.size - index : 1;
  }
  found.count = MIN(left_in_row, LONGEST_RUN);
  return distance ? (Stretch){until_next_row, -1} : found;
}

static void read_floats(float *floats, const Blob *array, DType dtype, int64_t first, size_t count) {
  const char *from = (const char *)array->data + ((size_t)first * dtype_size(dtype));
  if (dtype == DT_F32) memcpy(floats, from, count * sizeof(float));
  if (dtype == DT_F16) floats_from_halves(floats, (const Half *)from, count);
  for (size_t i = 0; dtype == DT_BF16 && i < count; i++) {
    uint32_t bits = (uint32_t)((const uint16_t *)from)[i] << 16U;
    memcpy(&floats[i], &bits, sizeof bits);
  }
}

static void write_floats(const Mirror *m, Stretch stretch, const float *floats) {
  float converted[LONGEST_RUN];
  if (m->scale) {
    QnnTensor port = {QNN_INPUT, m->type, INTS(stretch.count), .encoding = {1, &m->scale, m->level_offset, -1}};
    qnn_levels_from_floats(&port, converted, floats);
  } else if (m->type == QNN_FLOAT16) {
    halves_from_floats((Half *)converted, floats, (size_t)stretch.count);
  } else {
    memcpy(converted, floats, (size_t)stretch.count * sizeof(float));
  }
  int64_t size = (int64_t)qnn_type_size(m->type);
  char *to = (char *)m->blob->data + (stretch.position * size);
  for (int64_t i = 0; i < stretch.count; i++)
    copy_element(to + (i * stretch.stride * size), (const char *)converted + (i * size), size);
}

/* A mirror ends at a value that the NPU cannot hold, or else its peak would outlast that value. */
static bool follow(BlobFollower *follower, const Blob *array, size_t offset, size_t size) {
  Mirror *m = (Mirror *)follower;
  size_t element = dtype_size(m->part.dtype);
  int64_t end = (int64_t)((offset + size) / element);
  for (int64_t next = MAX((int64_t)(offset / element), m->part.offset); next < end;) {
    Stretch stretch = stretch_at(m, next - m->part.offset);
    stretch.count = MIN(stretch.count, end - next);
    if (stretch.position >= 0) {
      float floats[LONGEST_RUN];
      read_floats(floats, array, m->part.dtype, next, (size_t)stretch.count);
      float peak = floats_peak(floats, (size_t)stretch.count);
      if (!(peak <= NPU_LARGEST)) return false;
      m->peak = MAX(m->peak, peak);
      if (m->blob) write_floats(m, stretch, floats);
    }
    next += stretch.count;
  }
  return true;
}

static void destroy_mirror(BlobFollower *follower) {
  blob_release(((Mirror *)follower)->blob);
  free(follower);
}

/* ---- Finding and keeping */

static float scale_of(const QnnTensor *port) {
  return port->encoding.count ? port->encoding.scales[0] : 0;
}

bool mirror_find(Blob *array, const ArrayPart *part, const QnnTensor *port, Converted *found) {
  for (const BlobFollower *each = array->followers; each; each = each->next) {
    const Mirror *m = (const Mirror *)each;
    if (m->part.offset != part->offset || m->part.dtype != part->dtype || !access_equal(&m->part.access, &part->access))
      continue;
    if (m->type != port->type || m->scale != scale_of(port) || m->level_offset != port->encoding.offset) continue;
    *found = (Converted){m->blob ? m->blob : array, m->peak};
    return true;
  }
  return false;
}

static int outermost_first(const void *a, const void *b) {
  return ((const MirroredDim *)a)->from > ((const MirroredDim *)b)->from ? -1 : 1;
}

void mirror_keep(Blob *array, const ArrayPart *part, const QnnTensor *port, Converted converted) {
  Mirror *m = array->is_state && converted.peak <= NPU_LARGEST ? malloc(sizeof *m) : NULL;
  if (!m) return;
  *m = (Mirror){{follow, destroy_mirror},
                *part,
                .type = port->type,
                .scale = scale_of(port),
                .level_offset = port->encoding.offset,
                .blob = converted.blob == array ? NULL : blob_retain(converted.blob),
                .peak = converted.peak};
  int64_t stride = access_points(&part->access);
  FOR_EACH (dim, part->access) {
    stride /= dim.size;
    m->dims[dim_index] = (MirroredDim){dim.size, dim.stride, stride};
  }
  qsort(m->dims, (size_t)part->access.count, sizeof *m->dims, outermost_first);
  blob_add_follower(array, &m->follower);
}
