#include "pjrt/compile_options.h"

#include "check.h"

/* A flag in field 2, then the overrides qnn_soc = "57", qnn_vtcm_mb = 4 and xla_x = true. */
static const char PROTO[] =
    "\x10\x01"
    "\x3A\x0F\x0A\x07qnn_soc\x12\x04\x0A\x02"
    "57"
    "\x3A\x11\x0A\x0Bqnn_vtcm_mb\x12\x02\x18\x04"
    "\x3A\x0B\x0A\x05xla_x\x12\x02\x10\x01";
enum { PROTO_SIZE = sizeof PROTO - 1 };

static Status only_our_overrides_are_read_as_text(void *arena) {
  Settings settings = {0};
  TRY(compile_options_read(arena, (Chars){PROTO, PROTO_SIZE}, &settings));
  CHECK(settings.count == 2);
  CHECK(strcmp(settings.at[0].name, "soc") == 0 && strcmp(settings.at[0].value, "57") == 0);
  CHECK(strcmp(settings.at[1].name, "vtcm_mb") == 0 && strcmp(settings.at[1].value, "4") == 0);
  return OK;
}

static Status a_cut_inside_a_field_is_an_error(void *arena) {
  Settings settings = {0};
  CHECK_FAILS(compile_options_read(arena, (Chars){PROTO, 1}, &settings), "damaged");
  CHECK_FAILS(compile_options_read(arena, (Chars){PROTO, PROTO_SIZE - 1}, &settings), "damaged");
  return OK;
}

/* The sanitizers watch for reads past the end. */
static Status any_one_damaged_byte_is_survived(void *arena) {
  for (int at = 0; at < PROTO_SIZE; at++) {
    for (int byte = 0; byte < 256; byte++) {
      char damaged[PROTO_SIZE];
      memcpy(damaged, PROTO, PROTO_SIZE);
      damaged[at] = (char)byte;
      Settings settings = {0};
      Status status = compile_options_read(arena, (Chars){damaged, PROTO_SIZE}, &settings);
      CHECK(status ? status_code(status) == STATUS_INVALID : settings.count <= 3);
      status_destroy(status);
    }
  }
  return OK;
}

int main(void) {
  return RUN_TESTS(TEST(only_our_overrides_are_read_as_text), TEST(a_cut_inside_a_field_is_an_error),
                   TEST(any_one_damaged_byte_is_survived));
}
