#include "ir/reasons.h"

#include <stdbool.h>
#include <string.h>

#define REASON(id, sentence) const char WHY_##id[] = sentence;
#define CLAUSE REASON
#include "ir/reasons.def"

/* A function's history keeps copies of its reasons, so their addresses do not tell. */
const char *reason_id(const char *reason) {
  static const struct {
    const char *id, *text;
    bool is_clause;
  } ROWS[] = {
#define REASON(id, sentence) {#id, WHY_##id, false},
#define CLAUSE(id, words) {#id, WHY_##id, true},
#include "ir/reasons.def"
  };
  for (size_t i = 0; reason && i < sizeof ROWS / sizeof *ROWS; i++) {
    if (ROWS[i].is_clause ? strstr(reason, ROWS[i].text) != NULL : strcmp(reason, ROWS[i].text) == 0) return ROWS[i].id;
  }
  return NULL;
}
