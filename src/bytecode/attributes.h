/* Decodes the builtin and VHLO attributes, locations among them. Each is decoded once, one level at a time. */
#pragma once

#include "bytecode/syntax.h"
#include "bytecode/types.h"

typedef enum {
  SOURCE_OTHER,
  SOURCE_INTEGER, /* a flag or an enumeration too */
  SOURCE_FLOAT,
  SOURCE_STRING,
  SOURCE_TYPE,
  SOURCE_TENSOR,
  SOURCE_ARRAY,
  SOURCE_DICTIONARY,    /* its children are names and values in turn */
  SOURCE_FILE_LOCATION, /* its child is the file, and its integer the line */
  SOURCE_NAME_LOCATION, /* its children are a name and a location */
  SOURCE_LOCATION_LIST, /* a call's callee and caller, or fused locations */
} SourceKind;

typedef struct {
  SourceKind kind;
  int64_t integer;
  double real;
  Bytes bytes; /* of a string, or a tensor's elements */
  const SourceType *type;
  LIST(int) children;
  const void *imported; /* what the module keeps of it, so that all its uses share one copy */
} SourceAttr;

/* Never NULL. `index` may be ABSENT, which gives SOURCE_OTHER, as does any kind that we have no use for. */
SourceAttr *attribute_decode(File *file, int index);

/* These fail on an attribute of another kind, and then give an empty one. */
SourceAttr *attribute_expect(File *file, int index, SourceKind kind);
int64_t attribute_integer(File *file, int index);

/* A string that the module keeps. */
String attribute_string(File *file, int index);

/* The index of the value of `name`, or ABSENT. `dictionary` may be ABSENT. */
int attribute_find(File *file, int dictionary, const char *name);
