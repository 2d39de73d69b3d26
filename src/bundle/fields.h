/* The members that a bundle's index and a context binary's manifest have in common, read with their checks. */
#pragma once

#include "base/json_reader.h"
#include "bundle/contents.h"

MUST_USE static inline Status invalid_field(const char *key) {
  return status_error(STATUS_DATA_LOSS, "\"%s\" is missing or not valid", key);
}

/* For a name that a later writer may have: "it has the <kind> <name>, which this library does not know". */
MUST_USE Status unknown_name(const char *kind, const char *name);

/* A double holds every whole number up to this. */
#define LARGEST_WHOLE (INT64_C(1) << 53)

bool is_whole_within(const Json *json, int64_t low, int64_t high, int64_t *number);
double number_or(const Json *json, double otherwise);

MUST_USE Status read_string(const Json *object, const char *key, const char **string);
MUST_USE Status read_position(const Json *object, const char *key, int count, int *position); /* below `count` */
MUST_USE Status read_ints(Arena *arena, const Json *list, const char *key, Ints *ints);       /* one an axis at most */

/* "name", which may become part of a path. */
MUST_USE Status read_name(const Json *object, const char **name);

/* "dtype" and "shape", as in JAX. */
MUST_USE Status read_type(Arena *arena, const Json *object, Type *type);

/* A "tensor": how a graph holds a port. `port->rank` is 0 if its id is null, since QNN dropped it as unused. */
MUST_USE Status read_tensor(Arena *arena, const Json *object, QnnRole role, QnnTensor *tensor, QnnPort *port);

/* A "chip", and the "qairt_version" beside it. */
MUST_USE Status read_chip(const Json *object, const Json *root, StoredChip *chip);

/* "low", "high", "source" and "failure". It goes at the end of `checks`, and its message at that of the graph's. */
MUST_USE Status read_check(Arena *arena, const Json *object, StoredGraph *graph, Checks *checks);

/* A function's "name", "inputs", "outputs" and "state". Adds any state that is new to those of `contents`. */
MUST_USE Status read_interface(Arena *arena, const Json *object, Contents *contents, StoredFunction *function);

/* The member "seen" of an input. Returns false, and vouches for nothing, if there is none. */
bool read_vouched(const Json *input, Vouched *range);
