/* The container of an MLIR bytecode file: its sections, and the tables that its ops refer to by index. */
#pragma once

#include "base/arena.h"
#include "bytecode/cursor.h"

typedef enum { DIALECT_OTHER, DIALECT_BUILTIN, DIALECT_VHLO, DIALECT_SDY } Dialect;

typedef struct {
  Dialect dialect;
  Bytes dialect_name, name;
} OpName;

/* An attribute or a type. It is decoded at its first use, so one that nothing needs may be of any kind. */
typedef struct {
  Dialect dialect; /* DIALECT_OTHER too when it is stored as text */
  Bytes bytes;
  void *decoded;
} Entry;

typedef LIST(Entry) Entries;

typedef struct {
  Arena *scratch; /* for what the reader alone needs */
  Arena *output;  /* for what the module keeps */
  Status failure;
  LIST(Bytes) strings, properties;
  LIST(OpName) op_names;
  Entries attributes, types;
  Bytes ir;
} File;

/* Fills in the tables, which point into `bytes`. */
void file_open(File *file, Bytes bytes);

Cursor file_cursor(File *file, Bytes bytes);

/* Reads an index into the table of strings. */
Bytes file_string(const File *file, Cursor *cursor);

/* A copy that the module keeps, with a zero after it. */
char *file_keep_string(const File *file, Bytes string);

/* Reads a section that lies inside another, and returns its contents. */
Bytes file_nested_section(Cursor *cursor);

#define FAIL(file, code, ...) keep_first_failure(&(file)->failure, status_error(code, __VA_ARGS__))
