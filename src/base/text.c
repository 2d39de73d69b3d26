/* Growing strings, and letter case in ASCII. */
#include "base/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void text_printf(Text *text, const char *format, ...) {
  va_list args;
  va_start(args, format);
  int measured = vsnprintf(NULL, 0, format, args);
  va_end(args);
  size_t more = (size_t)MAX(measured, 0);
  if (text->length + more >= text->capacity) {
    text->capacity = 2 * (text->length + more + 1);
    text->chars = memcpy(arena_alloc(text->arena, text->capacity, 1), text_string(text), text->length);
  }
  va_start(args, format);
  (void)vsnprintf(text->chars + text->length, more + 1, format, args);
  va_end(args);
  text->length += more;
}

void text_ints(Text *text, Ints ints) {
  text_printf(text, "[");
  for (int i = 0; i < ints.count; i++) text_printf(text, "%s%" PRId64, i ? ", " : "", ints.at[i]);
  text_printf(text, "]");
}

void text_json_string(Text *text, const char *string) {
  if (!string) {
    text_printf(text, "null");
    return;
  }
  text_printf(text, "\"");
  for (const unsigned char *c = (const unsigned char *)string; *c; c++) {
    text_printf(text, *c < ' ' || *c == '"' || *c == '\\' ? "\\u%04x" : "%c", *c);
  }
  text_printf(text, "\"");
}

const char *text_string(const Text *text) {
  return text->chars ? text->chars : "";
}

char ascii_upper(char letter) {
  return (char)(letter >= 'a' && letter <= 'z' ? letter - 'a' + 'A' : letter);
}

bool ascii_equal_in_any_case(const char *a, const char *b) {
  while (*a && ascii_upper(*a) == ascii_upper(*b)) a++, b++;
  return *a == *b;
}
