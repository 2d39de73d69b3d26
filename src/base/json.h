/* Writes JSON into a Text, with the commas in place. `key` is NULL in an array and for the outermost value. */
#pragma once

#include "base/text.h"

void json_open(Text *json, const char *key, char bracket);
void json_close(Text *json, char bracket);

void json_string(Text *json, const char *key, const char *string); /* NULL gives null */
void json_int(Text *json, const char *key, int64_t number);
void json_real(Text *json, const char *key, double number);  /* null unless it is finite */
void json_exact(Text *json, const char *key, double number); /* the same, with all the digits of a double */
void json_bool(Text *json, const char *key, bool flag);
void json_ints(Text *json, const char *key, Ints ints);
