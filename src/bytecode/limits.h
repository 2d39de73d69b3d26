/* What the reader refuses, so that no input exhausts the stack, the memory or the user's patience. Each limit is far
 * above what real programs need. */
#pragma once

enum {
  MAX_NESTING = 256,          /* of regions and calls together, and of types, attributes and cloned constants */
  MAX_LOCATION_DEPTH = 1024,  /* frames beyond it are ignored */
  MAX_SCOPE_LENGTH = 1024,    /* a name scope stops growing there */
  MAX_PATH_LENGTH = 4096,     /* a frame in a longer path is ignored */
  MAX_TUPLE_LEAVES = 1 << 16, /* arrays in one tuple type */
  MAX_CONFIG_SPLAT = 1 << 16, /* elements of a splat in a custom call's configuration */
  MAX_IMPORT_WORK = 1 << 26,  /* counted again at each inlining: an operand or a result is 1, */
  WORK_OF_AN_OP = 8,          /* so this allows about five million ops */
};
