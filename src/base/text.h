/* Strings: a growing one in an arena, and letter case. */
#pragma once

#include "base/arena.h"
#include "base/ints.h"

/* Make one with `{arena}`. */
typedef struct {
  Arena *arena;
  char *chars;
  size_t length, capacity;
} Text;

void text_printf(Text *text, const char *format, ...) PRINTF_LIKE(2);
void text_ints(Text *text, Ints ints);                 /* [1, 2, 3] */
void text_json_string(Text *text, const char *string); /* quoted and escaped; NULL gives null */
const char *text_string(const Text *text);

/* By the rules of ASCII. The C library follows the user's locale, and in Turkish the capital of i is not I. */
char ascii_upper(char letter);
bool ascii_equal_in_any_case(const char *a, const char *b);
