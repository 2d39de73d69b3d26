#include "target/chips.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

enum { X_ELITE = 60, FIRST_ARCH_WITH_FLOATS = 69, LONGEST_ENTRY = 48 };

/* A part sold under two numbers has two rows. */
static const Chip CHIPS[] = {
    {"SM8350", "888", 30, 68, 4},
    {"QCM6490", NULL, 93, 68, 2},
    {"SA8295", NULL, 39, 68, 8},
    {"SM8450", "8 Gen 1", 36, 69, 8, .has_floats = true},
    {"SM8475", "8+ Gen 1", 42, 69, 8, .has_floats = true},
    {"SM8550", "8 Gen 2", 43, 73, 8, .has_floats = true},
    {"SC8380XP", "X Elite", X_ELITE, 73, 0, .has_floats = true},
    {"QCS8550", NULL, 66, 73, 0, .has_floats = true},
    {"SA8255", NULL, 52, 73, 8, .has_floats = true, .has_cost_model = true},
    {"QCS9100", NULL, 77, 73, 8, .has_floats = true, .has_cost_model = true},
    {"QCS9075", NULL, 77, 73, 8, .has_floats = true, .has_cost_model = true},
    {"SM8650", "8 Gen 3", 57, 75, 8, .has_floats = true},
    {"QCS8300", NULL, 82, 75, 0, .has_floats = true},
    {"QCS8275", NULL, 82, 75, 0, .has_floats = true},
    {"SM8750", "8 Elite", 69, 79, 8, .has_floats = true},
    {"SM8850", "8 Elite Gen 5", 87, 81, 8, .has_floats = true},
    {"SC8480XP", "X2 Elite", 88, 81, 0, .has_floats = true},
    {"SA8797", NULL, 72, 81, 16, .has_floats = true, .has_cost_model = true},
};

static _Atomic(const Chip *) detected;

static const char *skip_separators(const char *text) {
  return text + strspn(text, " \t\n_-");
}

/* Returns what follows `prefix` in `text`, or NULL. Letter case and separators do not count. */
static const char *after(const char *text, const char *prefix) {
  for (text = skip_separators(text), prefix = skip_separators(prefix); *prefix; prefix = skip_separators(prefix + 1)) {
    if (ascii_upper(*text) != ascii_upper(*prefix)) return NULL;
    text = skip_separators(text + 1);
  }
  return text;
}

static bool is_spelling_of(const char *text, const char *name) {
  const char *rest = name ? after(text, name) : NULL;
  return rest && !*rest;
}

static bool is_called(const Chip *chip, const char *name) {
  char id[LONGEST_ENTRY];
  (void)snprintf(id, sizeof id, "%d", chip->id);
  const char *unbranded = after(name, "Snapdragon");
  return is_spelling_of(name, chip->name) || is_spelling_of(name, id) ||
         is_spelling_of(unbranded ? unbranded : name, chip->marketing);
}

Status chip_find(const char *name, const Chip **chip) {
  *chip = detected;
  if (*chip && is_called(*chip, name)) return OK;
  char valid[COUNT_OF(CHIPS) * LONGEST_ENTRY];
  size_t length = 0;
  for (const Chip *each = CHIPS; each < CHIPS + COUNT_OF(CHIPS); each++) {
    if (is_called(each, name)) {
      *chip = each;
      return OK;
    }
    length +=
        (size_t)snprintf(valid + length, sizeof valid - length, "%s%s (%s%sid %d)", length ? ", " : "", each->name,
                         each->marketing ? each->marketing : "", each->marketing ? ", " : "", each->id);
  }
  return status_error(STATUS_INVALID, "unknown soc \"%s\"; the valid ones are %s", name, valid);
}

static const Chip *chip_with_id(int id) {
  for (const Chip *each = CHIPS; each < CHIPS + COUNT_OF(CHIPS); each++) {
    if (each->id == id) return each;
  }
  return NULL;
}

const Chip *chip_default(void) {
  const Chip *present = detected;
  return present ? present : chip_with_id(X_ELITE);
}

const Chip *chip_note_detected(int id, int arch, int vtcm_mb) {
  static Chip chip;
  static char name[LONGEST_ENTRY];
  if (detected) return detected;
  (void)snprintf(name, sizeof name, "SoC %d", id);
  const Chip *known = chip_with_id(id);
  chip = known ? *known : (Chip){name, NULL, id, arch, .has_floats = arch >= FIRST_ARCH_WITH_FLOATS};
  if (vtcm_mb > 0) chip.vtcm_mb = vtcm_mb;
  detected = &chip;
  return &chip;
}

const Chip *chip_cost_proxy(const Chip *chip) {
  if (chip->has_cost_model) return chip;
  const Chip *nearest = NULL;
  for (const Chip *each = CHIPS; each < CHIPS + COUNT_OF(CHIPS); each++) {
    if (!each->has_cost_model) continue;
    if (!nearest || abs(each->arch - chip->arch) < abs(nearest->arch - chip->arch)) nearest = each;
  }
  return nearest;
}
