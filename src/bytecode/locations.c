/* Decodes an MLIR location into a source line and a name scope. */
#include "bytecode/locations.h"

#include <limits.h>
#include <string.h>

#include "bytecode/limits.h"

/* Whether `path` holds `folders`, with either kind of slash. */
static bool is_inside(const char *path, const char *folders) {
  for (; *path; path++) {
    size_t i = 0;
    while (folders[i] && (path[i] == folders[i] || (folders[i] == '/' && path[i] == '\\'))) i++;
    if (!folders[i]) return true;
  }
  return false;
}

static FrameRank rank_of_file(const char *path) {
  if (is_inside(path, "/jax/_src/") || is_inside(path, "/jax_qnn/_")) return FRAME_NONE;
  return is_inside(path, "-packages/") ? FRAME_OF_LIBRARY : FRAME_OF_USER;
}

static Origin decode_at_depth(File *file, int index, int depth);

static Origin decode_frame(File *file, const SourceAttr *attr) {
  String path = attribute_string(file, attr->children.at[0]);
  FrameRank rank = path.length <= MAX_PATH_LENGTH ? rank_of_file(path.chars) : FRAME_NONE;
  return rank ? (Origin){{path.chars, (int)((uint64_t)attr->integer & INT_MAX)}, rank} : (Origin){0};
}

/* JAX writes "add:"("jit(f)/add"(frames)), or leaves out the first name. Each frame has a name too, its function's. */
static Origin decode_named(File *file, const SourceAttr *attr, int depth) {
  String name = attribute_string(file, attr->children.at[0]);
  Origin origin = decode_at_depth(file, attr->children.at[1], depth + 1);
  if (!name.length || name.chars[name.length - 1] == ':') return origin;
  origin.location.scope = name.chars;
  if (origin.rank && attribute_decode(file, attr->children.at[1])->kind == SOURCE_FILE_LOCATION)
    origin.location.function = name.chars;
  return origin;
}

static Origin decode_list(File *file, const SourceAttr *attr, int depth) {
  Origin best = {0};
  FOR_EACH (child, attr->children) {
    Origin origin = decode_at_depth(file, child, depth + 1);
    if (child_index == 0 || origin.rank > best.rank) best = origin;
    if (best.rank == FRAME_OF_USER) break;
  }
  return best;
}

static Origin decode_at_depth(File *file, int index, int depth) {
  SourceAttr *attr = attribute_decode(file, index);
  if (attr->kind < SOURCE_FILE_LOCATION || depth > MAX_LOCATION_DEPTH) return (Origin){0};
  if (attr->imported) return *(const Origin *)attr->imported;
  Origin *origin = NEW(file->scratch, Origin);
  attr->imported = origin; /* already, so that a location that contains itself ends */
  if (attr->kind == SOURCE_FILE_LOCATION) *origin = decode_frame(file, attr);
  if (attr->kind == SOURCE_NAME_LOCATION) *origin = decode_named(file, attr, depth);
  if (attr->kind == SOURCE_LOCATION_LIST) *origin = decode_list(file, attr, depth);
  return *origin;
}

Origin origin_decode(File *file, int index) {
  return decode_at_depth(file, index, 0);
}

static const char *join_scopes(Arena *arena, const char *outer, const char *inner) {
  if (!outer || !inner) return outer ? outer : inner;
  size_t outer_length = strnlen(outer, MAX_SCOPE_LENGTH);
  size_t inner_length = strnlen(inner, MAX_SCOPE_LENGTH);
  if (strncmp(outer, inner, outer_length) == 0) return inner; /* a decomposition repeats its composite's scope */
  if (outer_length + inner_length >= MAX_SCOPE_LENGTH) return outer;
  char *joined = NEW_ARRAY(arena, char, outer_length + inner_length + 2);
  memcpy(joined, outer, outer_length);
  joined[outer_length] = '/';
  memcpy(joined + outer_length + 1, inner, inner_length);
  return joined;
}

Origin origin_inlined(File *file, Origin op, Origin call) {
  Origin origin = op.rank >= call.rank ? op : call;
  origin.location.scope = join_scopes(file->output, call.location.scope, op.location.scope);
  return origin;
}
