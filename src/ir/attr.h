/* The compile-time parameters of a node. */
#pragma once

#include "base/blob.h"
#include "ir/type.h"

typedef enum { IS_INT, IS_INTS, IS_FLOAT, IS_STRING, IS_TENSOR, IS_DICT } DatumKind;

typedef enum {
#define ATTR(id, ...) ATTR_##id,
#include "ir/attrs.def"
  ATTR_COUNT
} AttrKey;

typedef struct {
  size_t length;
  const char *chars; /* also ends in a zero, but may hold others */
} String;

/* The arena of the region that holds a tensor, or one that outlives it, owns a reference to the blob. */
typedef struct {
  Type type;
  Blob *blob;
} Tensor;

typedef struct {
  int count;
  const struct DictEntry *at;
} Dict;

typedef struct {
  DatumKind kind;
  union {
    int64_t integer;
    Ints ints;
    double real;
    String string;
    Tensor tensor;
    Dict dict;
  };
} Datum;

typedef struct DictEntry {
  const char *name;
  Datum datum;
} DictEntry;

typedef struct {
  AttrKey key;
  Datum datum;
} Attr;

typedef struct {
  int count;
  const Attr *at;
} Attrs;

#define INT_ATTR(key, value) ((Attr){ATTR_##key, {IS_INT, .integer = (value)}})
#define INTS_ATTR(key, value) ((Attr){ATTR_##key, {IS_INTS, .ints = (value)}})
#define FLOAT_ATTR(key, value) ((Attr){ATTR_##key, {IS_FLOAT, .real = (value)}})
#define ATTRS(...) ((Attrs){COUNT_OF(((const Attr[]){__VA_ARGS__})), (const Attr[]){__VA_ARGS__}})
#define NO_ATTRS ((Attrs){0})

const char *attr_name(AttrKey key);
DatumKind attr_kind(AttrKey key);

/* NULL if absent. */
const Datum *attrs_find(Attrs attrs, AttrKey key);
const Datum *dict_find(Dict dict, const char *name);

/* Tensors are equal when they share a blob, or are small and have the same bytes. */
bool attrs_equal(Attrs a, Attrs b);
