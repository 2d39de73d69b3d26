/* Reads JSON into a tree. */
#pragma once

#include "base/arena.h"

typedef enum { JSON_NULL, JSON_BOOL, JSON_NUMBER, JSON_STRING, JSON_ARRAY, JSON_OBJECT } JsonKind;

typedef struct Json {
  JsonKind kind;
  const char *key; /* in an object */
  double number;
  const char *string;
  LIST(const struct Json *) items;
} Json;

/* `text` ends in a zero. */
MUST_USE Status json_read(Arena *arena, const char *text, const Json **json);

/* A null if there is no such member. */
const Json *json_member(const Json *object, const char *key);
