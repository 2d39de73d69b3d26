/* Reads the sections and tables of an MLIR bytecode file. */
#include "bytecode/file.h"

#include <inttypes.h>
#include <string.h>

enum { BYTECODE_VERSION = 6, SECTION_IS_ALIGNED = 0x80 };

typedef enum {
  SECTION_STRINGS,
  SECTION_DIALECTS,
  SECTION_ENTRIES,
  SECTION_ENTRY_SIZES,
  SECTION_IR,
  SECTION_RESOURCES,
  SECTION_RESOURCE_SIZES,
  SECTION_DIALECT_VERSIONS,
  SECTION_PROPERTIES,
  SECTION_COUNT
} Section;

static const char MAGIC[] = "ML\xEFR";

typedef LIST(OpName) Dialects; /* with no op's name yet */

#define ALLOCATE_TABLE(file, table, size) \
  ((table).count = (size), (table).at = arena_alloc((file)->scratch, (size_t)(table).count + 1, sizeof *(table).at))

Cursor file_cursor(File *file, Bytes bytes) {
  return (Cursor){bytes, &file->failure};
}

Bytes file_string(const File *file, Cursor *cursor) {
  return file->strings.at[cursor_index(cursor, file->strings.count)];
}

char *file_keep_string(const File *file, Bytes string) {
  char *copy = NEW_ARRAY(file->output, char, string.size + 1);
  return string.size ? memcpy(copy, string.at, string.size) : copy;
}

/* An aligned section is padded up to a multiple of its alignment from `start`. */
static Bytes read_section(Cursor *cursor, const uint8_t *start, Section *section) {
  unsigned header = cursor_byte(cursor);
  uint64_t size = cursor_varint(cursor);
  *section = (Section)cursor_check_index(cursor, header & ~(unsigned)SECTION_IS_ALIGNED, SECTION_COUNT);
  if (header & SECTION_IS_ALIGNED) {
    uint64_t alignment = cursor_varint(cursor);
    cursor_bytes(cursor, -(uint64_t)(cursor->rest.at - start) & (alignment - 1));
  }
  return cursor_bytes(cursor, size);
}

Bytes file_nested_section(Cursor *cursor) {
  Section section = SECTION_IR;
  return read_section(cursor, cursor->rest.at, &section);
}

static void read_header(File *file, Cursor *cursor) {
  if (!bytes_are(cursor_bytes(cursor, strlen(MAGIC)), MAGIC)) {
    FAIL(file, STATUS_INVALID, "the program is not MLIR bytecode");
  }
  uint64_t version = cursor_varint(cursor);
  if (version != BYTECODE_VERSION) {
    FAIL(file, STATUS_UNIMPLEMENTED, "the program is MLIR bytecode of version %" PRIu64 ", and only %d is supported",
         version, BYTECODE_VERSION);
  }
  while (cursor_byte(cursor)) { /* the producer's name */
  }
}

/* The sizes come first, from the last string to the first. Each counts a closing zero. */
static void read_strings(File *file, Bytes section) {
  Cursor cursor = file_cursor(file, section);
  ALLOCATE_TABLE(file, file->strings, cursor_count(&cursor));
  for (int i = file->strings.count - 1; i >= 0; i--) file->strings.at[i].size = cursor_varint(&cursor);
  for (int i = 0; i < file->strings.count; i++) {
    Bytes *string = &file->strings.at[i];
    *string = cursor_bytes(&cursor, string->size);
    if (string->size > 0) string->size--;
  }
}

static Dialect dialect_named(Bytes name) {
  if (bytes_are(name, "builtin")) return DIALECT_BUILTIN;
  if (bytes_are(name, "vhlo")) return DIALECT_VHLO;
  return bytes_are(name, "sdy") ? DIALECT_SDY : DIALECT_OTHER;
}

static Bytes read_flagged_string(const File *file, Cursor *cursor, bool *flag) {
  return file->strings.at[cursor_check_index(cursor, cursor_flagged_varint(cursor, flag), file->strings.count)];
}

static Dialects read_dialects(File *file, Cursor *cursor) {
  Dialects dialects;
  ALLOCATE_TABLE(file, dialects, cursor_count(cursor));
  for (int i = 0; i < dialects.count; i++) {
    bool has_version = false;
    Bytes name = read_flagged_string(file, cursor, &has_version);
    dialects.at[i] = (OpName){dialect_named(name), name};
    if (has_version) file_nested_section(cursor);
  }
  return dialects;
}

/* Op names and entries come in groups that share a dialect. */
typedef struct {
  Dialects dialects;
  OpName current;
  int left;
} Groups;

static OpName next_in_group(Groups *groups, Cursor *cursor) {
  while (!groups->left && !*cursor->failure) {
    groups->current = groups->dialects.at[cursor_index(cursor, groups->dialects.count)];
    groups->left = cursor_count(cursor);
  }
  groups->left--;
  return groups->current;
}

static void read_op_names(File *file, Cursor *cursor, Dialects dialects) {
  Groups groups = {dialects};
  ALLOCATE_TABLE(file, file->op_names, cursor_count(cursor));
  for (int i = 0; i < file->op_names.count; i++) {
    bool is_registered = false;
    file->op_names.at[i] = next_in_group(&groups, cursor);
    file->op_names.at[i].name = read_flagged_string(file, cursor, &is_registered);
  }
}

static void locate_entries(Entries entries, Dialects dialects, Cursor *sizes, Cursor *contents) {
  Groups groups = {dialects};
  for (int i = 0; i < entries.count; i++) {
    Dialect dialect = next_in_group(&groups, sizes).dialect;
    bool is_binary = false;
    Bytes bytes = cursor_bytes(contents, cursor_flagged_varint(sizes, &is_binary));
    entries.at[i] = (Entry){is_binary ? dialect : DIALECT_OTHER, bytes};
  }
}

static void read_entries(File *file, const Bytes *sections, Dialects dialects) {
  Cursor sizes = file_cursor(file, sections[SECTION_ENTRY_SIZES]);
  Cursor contents = file_cursor(file, sections[SECTION_ENTRIES]);
  ALLOCATE_TABLE(file, file->attributes, cursor_count(&sizes));
  ALLOCATE_TABLE(file, file->types, cursor_count(&sizes));
  locate_entries(file->attributes, dialects, &sizes, &contents);
  locate_entries(file->types, dialects, &sizes, &contents);
}

static void locate_properties(File *file, Bytes section) {
  Cursor cursor = file_cursor(file, section);
  ALLOCATE_TABLE(file, file->properties, section.size ? cursor_count(&cursor) : 0);
  for (int i = 0; i < file->properties.count; i++) file->properties.at[i] = cursor_blob(&cursor);
}

void file_open(File *file, Bytes bytes) {
  Cursor cursor = file_cursor(file, bytes);
  read_header(file, &cursor);
  Bytes sections[SECTION_COUNT] = {0};
  while (cursor.rest.size && !file->failure) {
    Section section = SECTION_IR;
    Bytes contents = read_section(&cursor, bytes.at, &section);
    sections[section] = contents;
  }
  read_strings(file, sections[SECTION_STRINGS]);
  Cursor names = file_cursor(file, sections[SECTION_DIALECTS]);
  Dialects dialects = read_dialects(file, &names);
  read_op_names(file, &names, dialects);
  read_entries(file, sections, dialects);
  locate_properties(file, sections[SECTION_PROPERTIES]);
  file->ir = sections[SECTION_IR];
}
