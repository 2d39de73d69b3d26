#include "target/chip_names.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

enum { MOST_ID_DIGITS = 9 };

static const char *without_prefix(const char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : text;
}

ChipKey chip_key(const char *name) {
  static const char *const BRANDS[] = {"QUALCOMM", "SNAPDRAGON", "DRAGONWING"};
  ChipKey key = {0};
  int length = 0;
  for (; name && *name && length < CHIP_KEY_SIZE - 1; name++) {
    if (!strchr(" \t\n_-", *name)) key.letters[length++] = ascii_upper(*name);
  }
  const char *rest = key.letters;
  for (int i = 0; i < COUNT_OF(BRANDS); i++) rest = without_prefix(rest, BRANDS[i]);
  memmove(key.letters, rest, strlen(rest) + 1);
  return key;
}

int chip_key_id(ChipKey key) {
  const char *digits = without_prefix(key.letters, "SOC");
  size_t count = strspn(digits, "0123456789");
  if (count == 0 || count > MOST_ID_DIGITS || digits[count] != '\0') return -1;
  return (int)strtol(digits, NULL, 10);
}

/* Levenshtein's distance, a row at a time. */
int chip_key_distance(ChipKey a, ChipKey b) {
  int row[CHIP_KEY_SIZE];
  int length = (int)strlen(b.letters);
  for (int j = 0; j < CHIP_KEY_SIZE; j++) row[j] = j;
  for (int i = 0; a.letters[i]; i++) {
    int diagonal = row[0]++;
    for (int j = 1; j <= length; j++) {
      int replaced = a.letters[i] == b.letters[j - 1] ? diagonal : diagonal + 1;
      int added_or_removed = MIN(row[j], row[j - 1]) + 1;
      diagonal = row[j];
      row[j] = MIN(replaced, added_or_removed);
    }
  }
  return row[length];
}
