/* Writes JSON. */
#include "base/json.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

static void begin_value(Text *json, const char *key) {
  if (json->length && !strchr("{[", json->chars[json->length - 1])) text_printf(json, ", ");
  if (key) text_printf(json, "\"%s\": ", key);
}

void json_open(Text *json, const char *key, char bracket) {
  begin_value(json, key);
  text_printf(json, "%c", bracket);
}

void json_close(Text *json, char bracket) {
  text_printf(json, "%c", bracket);
}

void json_string(Text *json, const char *key, const char *string) {
  begin_value(json, key);
  text_json_string(json, string);
}

void json_int(Text *json, const char *key, int64_t number) {
  begin_value(json, key);
  text_printf(json, "%" PRId64, number);
}

static void write_real(Text *json, const char *key, int digits, double number) {
  begin_value(json, key);
  size_t start = json->length;
  text_printf(json, isfinite(number) ? "%.*g" : "null", digits, number);
  char *comma = strchr(json->chars + start, ','); /* the user's locale may have a decimal comma */
  if (comma) *comma = '.';
}

void json_real(Text *json, const char *key, double number) {
  write_real(json, key, FLT_DECIMAL_DIG, number);
}

void json_exact(Text *json, const char *key, double number) {
  write_real(json, key, DBL_DECIMAL_DIG, number);
}

void json_bool(Text *json, const char *key, bool flag) {
  begin_value(json, key);
  text_printf(json, flag ? "true" : "false");
}

void json_ints(Text *json, const char *key, Ints ints) {
  begin_value(json, key);
  text_ints(json, ints);
}
