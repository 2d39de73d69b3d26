/* What the reader refuses, so that no input exhausts the stack, the memory or the user's patience. Each limit is far
 * above what real programs need. */
#pragma once

enum {
  MAX_NESTING = 256,                /* of regions and calls together, and of types, attributes and cloned constants */
  MAX_LOCATION_DEPTH = 1024,        /* frames beyond it are ignored */
  MAX_SCOPE_LENGTH = 1024,          /* a name scope stops growing there */
  MAX_PATH_LENGTH = 4096,           /* a frame in a longer path is ignored */
  MAX_DICTIONARY_ENTRIES = 1 << 12, /* in one attribute */
  MAX_TUPLE_SIZE = 1 << 14,         /* in members, and in arrays at any depth */
  MAX_CONFIG_SPLAT = 1 << 16,       /* elements of a splat in a custom call's configuration */
};

/* Inlining can make a program exponentially larger, so the importer counts its work, and stops after about five
 * million ops. An operand or a result counts as 1. */
enum { MAX_IMPORT_WORK = 1 << 26, WORK_OF_AN_OP = 8, CHARACTERS_A_UNIT_OF_WORK = 32 };
