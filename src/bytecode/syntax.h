/* The tree of ops in a file, as it is written. Types, attributes and locations are still indices. */
#pragma once

#include "bytecode/file.h"

enum { ABSENT = -1 };

typedef struct SourceValue {
  int type;
  int location; /* of a parameter; may be ABSENT */
  bool is_defined;
  struct Binding *binding; /* the importer's */
} SourceValue;

typedef LIST(SourceValue) Definitions;
typedef LIST(SourceValue *) Uses;

/* Every region of StableHLO is one block. */
typedef struct {
  Definitions params;
  LIST(struct SourceOp) ops;
} SourceRegion;

typedef struct SourceOp {
  int name, location;
  int dictionary; /* of its discardable attributes, or ABSENT */
  Bytes properties;
  Uses operands;
  Definitions results;
  LIST(SourceRegion) regions;
} SourceOp;

/* The file's one outermost op, or NULL after a failure. Each operand in it is defined before its use, in its own region
 * or one around it. */
const SourceOp *syntax_parse(File *file);
