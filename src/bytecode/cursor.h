/* Reads the primitive encodings of MLIR bytecode from a range of bytes.
 *
 * Failure is sticky: the first one is kept in a Status that all cursors of a file share, and a read that fails gives
 * zero or nothing. Callers check only before they index by what they read, and loops end once anything has failed. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

typedef struct {
  const uint8_t *at;
  size_t size;
} Bytes;

#define BYTES_FORMAT(bytes) (int)MIN((bytes).size, 200), (const char *)(bytes).at /* for "%.*s" */

bool bytes_are(Bytes bytes, const char *text);

typedef struct {
  Bytes rest;
  Status *failure;
} Cursor;

/* Keeps `status` in `failure` unless that holds one already. */
void keep_first_failure(Status *failure, Status status);

/* Fails with "the program's bytecode is damaged: <what>". */
void report_damage(Status *failure, const char *what);

Bytes cursor_bytes(Cursor *cursor, uint64_t size);
uint8_t cursor_byte(Cursor *cursor);
uint64_t cursor_varint(Cursor *cursor);
int64_t cursor_signed_varint(Cursor *cursor);

/* A varint whose lowest bit is a flag. */
uint64_t cursor_flagged_varint(Cursor *cursor, bool *flag);

/* A size, then that many bytes. */
Bytes cursor_blob(Cursor *cursor);

/* Checks a count of items that take at least a byte each, which bounds what is allocated for them. */
int cursor_check_count(Cursor *cursor, uint64_t count);
int cursor_count(Cursor *cursor);

/* An index below `limit`. After a failure it is 0, so every table has room for one entry more than its count. */
int cursor_check_index(Cursor *cursor, uint64_t index, int limit);
int cursor_index(Cursor *cursor, int limit);
