#include "pjrt/compile_options.h"

#include <inttypes.h>

static const char OUR_PREFIX[] = "qnn_";

/* Field numbers. The overrides are a map, whose entries protobuf writes as messages of a key and a value. */
enum { OPTIONS_OVERRIDES = 7 };
enum { ENTRY_KEY = 1, ENTRY_VALUE = 2 };
enum { OVERRIDE_STRING = 1, OVERRIDE_BOOL = 2, OVERRIDE_INT = 3, OVERRIDE_DOUBLE = 4 };

enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 };

typedef struct {
  uint64_t number;
  uint64_t integer; /* of a varint */
  Chars bytes;      /* of any other */
} Field;

static Status damaged(void) {
  return status_error(STATUS_INVALID, "the compile options are damaged");
}

static Status take_bytes(Chars *rest, uint64_t count, Chars *taken) {
  if (count > rest->count) return damaged();
  *taken = (Chars){rest->at, count};
  *rest = (Chars){rest->at + count, rest->count - count};
  return OK;
}

static Status take_varint(Chars *rest, uint64_t *value) {
  *value = 0;
  for (unsigned shift = 0; shift < 64; shift += 7) {
    Chars byte;
    TRY(take_bytes(rest, 1, &byte));
    uint64_t bits = (unsigned char)byte.at[0];
    *value |= (bits & 0x7FU) << shift;
    if (bits < 0x80U) return OK;
  }
  return damaged();
}

static Status take_field(Chars *rest, Field *field) {
  uint64_t tag = 0, length = 0;
  TRY(take_varint(rest, &tag));
  *field = (Field){.number = tag >> 3U, .bytes = chars_of("")};
  switch (tag & 7U) {
    case WIRE_VARINT: return take_varint(rest, &field->integer);
    case WIRE_FIXED64: return take_bytes(rest, 8, &field->bytes);
    case WIRE_FIXED32: return take_bytes(rest, 4, &field->bytes);
    case WIRE_BYTES: TRY(take_varint(rest, &length)); return take_bytes(rest, length, &field->bytes);
    default: return damaged();
  }
}

static const char *string_of(Arena *arena, Chars chars) {
  char *string = NEW_ARRAY(arena, char, chars.count + 1);
  memcpy(string, chars.at, chars.count);
  return string;
}

/* Every kind of value becomes text, as the environment would give it. */
static Status read_override(Arena *arena, Chars message, const char **value) {
  while (message.count) {
    Field field;
    TRY(take_field(&message, &field));
    if (field.number == OVERRIDE_STRING) *value = string_of(arena, field.bytes);
    if (field.number == OVERRIDE_BOOL) *value = field.integer ? "true" : "false";
    if (field.number == OVERRIDE_INT) *value = arena_printf(arena, "%" PRId64, (int64_t)field.integer);
    if (field.number == OVERRIDE_DOUBLE && field.bytes.count == sizeof(double)) {
      double real = 0;
      memcpy(&real, field.bytes.at, sizeof real);
      *value = arena_printf(arena, "%g", real);
    }
  }
  return OK;
}

static Status read_entry(Arena *arena, Chars message, Setting *setting) {
  *setting = (Setting){"", ""};
  while (message.count) {
    Field field;
    TRY(take_field(&message, &field));
    if (field.number == ENTRY_KEY) setting->name = string_of(arena, field.bytes);
    if (field.number == ENTRY_VALUE) TRY(read_override(arena, field.bytes, &setting->value));
  }
  return OK;
}

/* A program may carry XLA's options for its other backends. They mean nothing here, and their values are not read. */
static bool is_option_of_xla(const char *name) {
  static const char *const UNPREFIXED[] = {"exec_time_optimization_effort", "legacy_command_buffer_custom_call_targets",
                                           "memory_fitting_effort", "memory_fitting_level", "optimization_level"};
  for (size_t i = 0; i < COUNT_OF(UNPREFIXED); i++) {
    if (strcmp(name, UNPREFIXED[i]) == 0) return true;
  }
  return strncmp(name, "xla_", strlen("xla_")) == 0;
}

Status compile_options_read(Arena *arena, Chars proto, Settings *settings) {
  while (proto.count) {
    Field field;
    TRY(take_field(&proto, &field));
    if (field.number != OPTIONS_OVERRIDES) continue;
    Setting setting;
    TRY(read_entry(arena, field.bytes, &setting));
    if (is_option_of_xla(setting.name)) continue;
    if (strncmp(setting.name, OUR_PREFIX, strlen(OUR_PREFIX)) != 0) {
      return status_error(STATUS_INVALID, "No such compile option: '%s'. Those of this device begin with %s",
                          setting.name, OUR_PREFIX);
    }
    setting.name += strlen(OUR_PREFIX);
    PUSH(arena, *settings, setting);
  }
  return OK;
}
