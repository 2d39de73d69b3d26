#include "base/json_reader.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEEPEST = 32 };

typedef struct {
  Arena *arena;
  const char *at;
} Reader;

static bool take(Reader *r, const char *word) {
  r->at += strspn(r->at, " \t\r\n");
  if (strncmp(r->at, word, strlen(word)) != 0) return false;
  r->at += strlen(word);
  return true;
}

/* What matters in a manifest is ASCII, and the rest is only shown, so an escape beyond that becomes "?". */
static bool read_escape(Reader *r, char *made) {
  static const char NAMES[] = "\"\\/bfnrt";
  const char *name = *r->at ? strchr(NAMES, *r->at) : NULL;
  if (name) {
    *made = "\"\\/\b\f\n\r\t"[name - NAMES];
    r->at++;
    return true;
  }
  if (*r->at != 'u' || strspn(r->at + 1, "0123456789abcdefABCDEF") < 4) return false;
  long code = strtol(arena_printf(r->arena, "%.4s", r->at + 1), NULL, 16);
  *made = (char)(code > 0 && code < 0x80 ? code : '?');
  r->at += 5;
  return true;
}

static bool read_string(Reader *r, const char **string) {
  if (!take(r, "\"")) return false;
  LIST(char) chars = {0};
  while (*r->at != '"') {
    char c = *r->at;
    if (!c) return false;
    r->at++;
    if (c == '\\' && !read_escape(r, &c)) return false;
    PUSH(r->arena, chars, c);
  }
  r->at++;
  PUSH(r->arena, chars, '\0');
  *string = chars.at;
  return true;
}

/* strtod() wants the decimal point of the app's locale, so it gets 1.25e3 as 125e1. */
static bool read_number(Reader *r, double *number) {
  static const char DIGITS[] = "0123456789";
  enum { MOST_DIGITS = 400, LARGEST_EXPONENT = 9999 };
  const char *start = r->at;
  size_t sign = *start == '-';
  size_t whole = sign + strspn(start + sign, DIGITS);
  const char *fraction = start + whole + (start[whole] == '.');
  size_t places = strspn(fraction, DIGITS);
  if (whole == sign || whole + places > MOST_DIGITS) return false;
  char *end = (char *)fraction + places;
  long exponent = *end == 'e' || *end == 'E' ? strtol(end + 1, &end, 10) : 0;
  exponent = MAX(MIN(exponent, LARGEST_EXPONENT), -LARGEST_EXPONENT) - (long)places;
  char plain[MOST_DIGITS + 16];
  (void)snprintf(plain, sizeof plain, "%.*s%.*se%ld", (int)whole, start, (int)places, fraction, exponent);
  *number = strtod(plain, NULL);
  r->at = end;
  return true;
}

static bool read_value(Reader *r, Json *json, int depth);

static bool read_items(Reader *r, Json *json, JsonKind kind, const char *closer, int depth) {
  json->kind = kind;
  if (take(r, closer)) return true;
  do {
    Json *item = NEW(r->arena, Json);
    if (kind == JSON_OBJECT && !(read_string(r, &item->key) && take(r, ":"))) return false;
    if (depth == DEEPEST || !read_value(r, item, depth + 1)) return false;
    PUSH(r->arena, json->items, item);
  } while (take(r, ","));
  return take(r, closer);
}

static bool read_value(Reader *r, Json *json, int depth) {
  if (take(r, "{")) return read_items(r, json, JSON_OBJECT, "}", depth);
  if (take(r, "[")) return read_items(r, json, JSON_ARRAY, "]", depth);
  if (take(r, "null")) return true;
  json->kind = JSON_BOOL;
  json->number = take(r, "true");
  if (json->number != 0 || take(r, "false")) return true;
  json->kind = *r->at == '"' ? JSON_STRING : JSON_NUMBER;
  if (json->kind == JSON_STRING) return read_string(r, &json->string);
  return read_number(r, &json->number);
}

Status json_read(Arena *arena, const char *text, const Json **json) {
  static const char UTF8_MARK[] = "\xEF\xBB\xBF"; /* which editors on Windows put first */
  static const char UTF16_MARK[] = "\xFF\xFE";
  if (!strncmp(text, UTF16_MARK, strlen(UTF16_MARK))) return status_error(STATUS_DATA_LOSS, "it is UTF-16, not UTF-8");
  Reader reader = {arena, text};
  if (!strncmp(text, UTF8_MARK, strlen(UTF8_MARK))) reader.at += strlen(UTF8_MARK);
  Json *root = NEW(arena, Json);
  *json = root;
  if (read_value(&reader, root, 0) && take(&reader, "") && !*reader.at) return OK;
  return status_error(STATUS_DATA_LOSS, "it is not JSON, from byte %lld on", (long long)(reader.at - text));
}

const Json *json_member(const Json *object, const char *key) {
  static const Json ABSENT = {JSON_NULL};
  FOR_EACH (item, object->items) {
    if (item->key && !strcmp(item->key, key)) return item;
  }
  return &ABSENT;
}
