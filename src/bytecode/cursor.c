/* Reads varints, counts and blobs, with their bounds checked. */
#include "bytecode/cursor.h"

#include <limits.h>
#include <string.h>

bool bytes_are(Bytes bytes, const char *text) {
  return bytes.size == strlen(text) && (!bytes.size || memcmp(bytes.at, text, bytes.size) == 0);
}

void keep_first_failure(Status *failure, Status status) {
  if (*failure) {
    status_destroy(status);
  } else {
    *failure = status;
  }
}

void report_damage(Status *failure, const char *what) {
  if (!*failure) *failure = status_error(STATUS_INVALID, "the program's bytecode is damaged: %s", what);
}

Bytes cursor_bytes(Cursor *cursor, uint64_t size) {
  if (size > cursor->rest.size) report_damage(cursor->failure, "it is truncated");
  if (*cursor->failure || !size) return (Bytes){(const uint8_t *)"", 0};
  Bytes bytes = {cursor->rest.at, size};
  cursor->rest = (Bytes){bytes.at + size, cursor->rest.size - size};
  return bytes;
}

uint8_t cursor_byte(Cursor *cursor) {
  return *cursor_bytes(cursor, 1).at;
}

/* The trailing zeros of the first byte count the bytes that follow. The rest is little-endian. */
uint64_t cursor_varint(Cursor *cursor) {
  unsigned first = cursor_byte(cursor);
  if (first & 1U) return first >> 1U;
  unsigned following = 1;
  while (following < 8 && !(first >> following & 1U)) following++;
  Bytes bytes = cursor_bytes(cursor, following);
  uint64_t high = 0;
  for (size_t i = 0; i < bytes.size; i++) high |= (uint64_t)bytes.at[i] << (8 * i);
  return following < 8 ? high << (7 - following) | first >> (following + 1) : high;
}

int64_t cursor_signed_varint(Cursor *cursor) {
  uint64_t zigzag = cursor_varint(cursor);
  return (int64_t)((zigzag >> 1U) ^ -(zigzag & 1U));
}

uint64_t cursor_flagged_varint(Cursor *cursor, bool *flag) {
  uint64_t value = cursor_varint(cursor);
  *flag = value & 1U;
  return value >> 1U;
}

Bytes cursor_blob(Cursor *cursor) {
  return cursor_bytes(cursor, cursor_varint(cursor));
}

int cursor_check_count(Cursor *cursor, uint64_t count) {
  if (count > cursor->rest.size || count > INT_MAX / 2) {
    report_damage(cursor->failure, "it is truncated, or a count is too large");
  }
  return *cursor->failure ? 0 : (int)count;
}

int cursor_count(Cursor *cursor) {
  return cursor_check_count(cursor, cursor_varint(cursor));
}

int cursor_check_index(Cursor *cursor, uint64_t index, int limit) {
  if (index >= (uint64_t)limit) report_damage(cursor->failure, "an index is out of range");
  return *cursor->failure ? 0 : (int)index;
}

int cursor_index(Cursor *cursor, int limit) {
  return cursor_check_index(cursor, cursor_varint(cursor), limit);
}
