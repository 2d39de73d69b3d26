/* Decodes VHLO types. */
#pragma once

#include "bytecode/file.h"
#include "ir/build.h"

typedef enum {
  FORM_UNSUPPORTED,
  FORM_ELEMENT,
  FORM_ARRAY, /* a token too */
  FORM_TUPLE,
} TypeForm;

typedef struct SourceType {
  TypeForm form;
  const char *description; /* of an unsupported one */
  Type type;               /* of an element or an array */
  Types leaves;            /* the arrays in an array or a tuple, in order */
  LIST(const struct SourceType *) members;
} SourceType;

/* Never NULL. A type that we lack is no failure until it is used. The shape of an array has passed type_verify(). */
const SourceType *type_decode(File *file, int index);

/* The leaves of the type of a value. Fails unless it is an array or a tuple. */
Types type_leaves(File *file, int index);
