/* The parts of the PJRT C ABI, version 0.115, that we use, for 64-bit targets.
 *
 * Every function takes one struct of arguments and results. Most have one of the few shapes below; the others are
 * declared beside their function. ENTRY checks the size of each against the ABI's. */
#pragma once

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "base/status.h"

enum { PJRT_MAJOR_VERSION = 0, PJRT_MINOR_VERSION = 115 };

typedef enum {
  EXTENSION_PROFILER = 1,
  EXTENSION_LAYOUTS = 4,
  EXTENSION_UNKNOWN = 11,
  EXTENSION_SHARDINGS = 19
} ExtensionType;

typedef struct Extension {
  size_t struct_size;
  ExtensionType type;
  const struct Extension *next;
} Extension;
static_assert(sizeof(Extension) == 24 && offsetof(Extension, next) == 16, "PJRT_Extension_Base");

/* Starts every struct. An older caller's struct may end before ours does. */
typedef struct {
  size_t struct_size;
  const Extension *extensions;
} Header;

#define HAS_FIELD(args, field) \
  ((args)->header.struct_size >= offsetof(__typeof__(*(args)), field) + sizeof((args)->field))

/* Text or bytes, with no zero at the end. */
typedef struct {
  const char *at;
  size_t count;
} Chars;

static inline Chars chars_of(const char *string) {
  return (Chars){string, strlen(string)};
}

static inline bool chars_equal(Chars chars, const char *string) {
  return chars.count == strlen(string) && memcmp(chars.at, string, chars.count) == 0;
}

typedef struct {
  const void *at;
  size_t count;
} Span;

typedef enum { VALUE_STRING, VALUE_INT, VALUE_INTS, VALUE_FLOAT, VALUE_BOOL } NamedValueType;

typedef struct {
  Header header;
  Chars name;
  NamedValueType type;
  union {
    const char *string;
    int64_t integer;
    const int64_t *ints;
    float real;
    bool flag;
  };
  size_t count; /* of characters or integers; otherwise 1 */
} NamedValue;
static_assert(sizeof(NamedValue) == 56 && offsetof(NamedValue, integer) == 40, "PJRT_NamedValue");

#define NAMED_VALUE(literal, ...) \
  { {sizeof(NamedValue)}, {literal, sizeof(literal) - 1}, __VA_ARGS__ }

/* A call on one object that has no result, or one answer. */
typedef struct {
  Header header;
  void *self;
} Command;

#define QUERY(...) \
  struct {         \
    Header header; \
    void *self;    \
    __VA_ARGS__;   \
  }
typedef QUERY(bool answer) FlagQuery;
typedef QUERY(int answer) IntQuery;
typedef QUERY(size_t answer) SizeQuery;
typedef QUERY(void *answer) ObjectQuery;
typedef QUERY(Chars answer) TextQuery;
typedef QUERY(Span answer) ListQuery;
typedef QUERY(size_t count; const void *items) CountFirstQuery;
typedef QUERY(size_t count; const void *items; const size_t *sizes) RaggedQuery;

/* The answer is bytes that the caller frees with `destroy(owner)`. */
typedef QUERY(Chars answer; void *owner; void (*destroy)(void *owner)) BytesQuery;

/* Answers with bytes that outlive the call's object, or that the caller copies at once. */
void answer_with_lasting_bytes(BytesQuery *query, Chars bytes);

typedef struct PjrtError PjrtError;
typedef PjrtError *(*Entry)(void *args);

/* Consumes `status`. OK gives NULL. */
PjrtError *error_from_status(Status status);

/* Defines the function pjrt_NAME of the API. The body that follows sees `args`, and returns a Status. */
#define ENTRY(name, Args, abi_size)                 \
  static_assert(sizeof(Args) == (abi_size), #name); \
  static Status name##_body(Args *args);            \
  PjrtError *pjrt_##name(void *args) {              \
    return error_from_status(name##_body(args));    \
  }                                                 \
  static Status name##_body(__attribute__((unused)) Args *args)

/* The same for a function that only an extension's table names. */
#define EXTENSION_ENTRY(name, Args, abi_size) \
  static PjrtError *pjrt_##name(void *args);  \
  ENTRY(name, Args, abi_size)

/* Defines a query whose answer is an expression of `self`. */
#define GETTER(name, Query, Self, ...)               \
  ENTRY(name, Query, sizeof(Query)) {                \
    __attribute__((unused)) Self *self = args->self; \
    args->answer = __VA_ARGS__;                      \
    return OK;                                       \
  }                                                  \
  static_assert(offsetof(Query, answer) == 24, #name)

#define PROVIDED(name) PjrtError *pjrt_##name(void *args);
#define MISSING(name)
#include "pjrt/entries.def"
