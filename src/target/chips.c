#include "target/chips.h"

#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "target/chip_names.h"

enum { SA8255 = 52, X_ELITE = 60, SA8797 = 72 };
enum { INTEGERS_ONLY = 0, FLOATS = 1, COST_MODEL = 2 };
enum { SUGGESTIONS = 3, LONGEST_SUGGESTION = 64 };

static const struct {
  int id, arch, vtcm_mb, hvx_threads;
  unsigned traits;
} MODELS[] = {
#define MODEL(...) {__VA_ARGS__},
#define PART(...)
#include "target/chips.def"
#undef MODEL
#undef PART
};

/* Each gets its model's figures at the first use. */
static Chip table[] = {
#define MODEL(...)
#define PART(id, name, marketing) {name, marketing, id},
#include "target/chips.def"
#undef MODEL
#undef PART
};

/* A chip that was detected or probed, with room for a name of the form "SoC 111". */
typedef struct Learned {
  struct Learned *next;
  Chip chip;
  char name[CHIP_KEY_SIZE];
} Learned;

static _Atomic(const Chip *) detected;
static _Atomic(Learned *) probed;
static _Atomic(ChipProber) prober_in_use;

static void fill_in_table(void) {
  for (Chip *chip = table; chip < table + COUNT_OF(table); chip++) {
    for (int i = 0; i < COUNT_OF(MODELS); i++) {
      if (MODELS[i].id != chip->id) continue;
      chip->arch = MODELS[i].arch;
      chip->vtcm_mb = MODELS[i].vtcm_mb;
      chip->hvx_threads = MODELS[i].hvx_threads;
      chip->has_floats = (MODELS[i].traits & FLOATS) != 0;
      chip->has_cost_model = (MODELS[i].traits & COST_MODEL) != 0;
    }
  }
}

const Chip *chip_at(int index) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, fill_in_table);
  return index >= 0 && index < COUNT_OF(table) ? &table[index] : NULL;
}

const Chip *chip_with_id(int id) {
  for (int i = 0; i < COUNT_OF(table); i++) {
    if (chip_at(i)->id == id) return chip_at(i);
  }
  return NULL;
}

/* 0 if the key is one of the chip's names. */
static int distance_to(const Chip *chip, ChipKey key) {
  int to_part = chip_key_distance(key, chip_key(chip->name));
  int to_marketing = chip->marketing ? chip_key_distance(key, chip_key(chip->marketing)) : INT_MAX;
  return MIN(to_part, to_marketing);
}

static bool is_called(const Chip *chip, ChipKey key) {
  return chip_key_id(key) == chip->id || distance_to(chip, key) == 0;
}

static const Chip *known_chip(ChipKey key) {
  const Chip *present = detected;
  if (present && is_called(present, key)) return present;
  for (int i = 0; i < COUNT_OF(table); i++) {
    if (is_called(chip_at(i), key)) return chip_at(i);
  }
  for (const Learned *each = probed; each; each = each->next) {
    if (is_called(&each->chip, key)) return &each->chip;
  }
  return NULL;
}

/* The nearest row whose id is not among the first `count` of `taken`. */
static const Chip *nearest_other(ChipKey key, const Chip *const *taken, int count) {
  const Chip *nearest = NULL;
  for (int i = 0; i < COUNT_OF(table); i++) {
    const Chip *chip = chip_at(i);
    bool is_taken = false;
    for (int j = 0; j < count; j++) is_taken = is_taken || taken[j]->id == chip->id;
    if (!is_taken && (!nearest || distance_to(chip, key) < distance_to(nearest, key))) nearest = chip;
  }
  return nearest;
}

static Status unknown_name(const char *name) {
  const Chip *nearest[SUGGESTIONS];
  char texts[SUGGESTIONS][LONGEST_SUGGESTION];
  for (int i = 0; i < SUGGESTIONS; i++) {
    const Chip *chip = nearest[i] = nearest_other(chip_key(name), nearest, i);
    if (chip->marketing) {
      (void)snprintf(texts[i], sizeof texts[i], "%s (%s, id %d)", chip->name, chip->marketing, chip->id);
    } else {
      (void)snprintf(texts[i], sizeof texts[i], "%s (id %d)", chip->name, chip->id);
    }
  }
  return status_error(STATUS_INVALID,
                      "unknown soc \"%s\"; the nearest are %s, %s and %s. `jax-qnn chips` lists them all", name,
                      texts[0], texts[1], texts[2]);
}

static void name_by_id(Learned *learned) {
  (void)snprintf(learned->name, sizeof learned->name, "SoC %d", learned->chip.id);
  learned->chip.name = learned->name;
}

static Status probe(int id, const Chip **chip) {
  Learned *learned = calloc(1, sizeof *learned);
  if (!learned) return status_out_of_memory();
  learned->chip.id = id;
  name_by_id(learned);
  Status status = prober_in_use(&learned->chip);
  if (status) {
    free(learned);
    return status;
  }
  learned->next = probed;
  while (!atomic_compare_exchange_weak(&probed, &learned->next, learned)) {
  }
  *chip = &learned->chip;
  return OK;
}

bool chip_needs_probe(const char *name) {
  ChipKey key = chip_key(name);
  return prober_in_use && chip_key_id(key) >= 0 && !known_chip(key);
}

Status chip_find(const char *name, const Chip **chip) {
  *chip = known_chip(chip_key(name));
  if (*chip) return OK;
  if (!chip_needs_probe(name)) return unknown_name(name);
  Status failure = probe(chip_key_id(chip_key(name)), chip);
  if (!failure) return OK;
  Status unknown = unknown_name(name);
  Status status = status_error(STATUS_INVALID, "%s. Asking QNN for a chip with that id failed too: %s",
                               status_message(unknown), status_message(failure));
  status_destroy(unknown);
  status_destroy(failure);
  return status;
}

void chip_set_prober(ChipProber prober) {
  prober_in_use = prober;
}

const Chip *chip_default(void) {
  const Chip *present = detected;
  return present ? present : chip_with_id(X_ELITE);
}

const Chip *chip_note_detected(Chip chip) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static Learned record;
  pthread_mutex_lock(&lock);
  if (!detected) {
    record.chip = chip;
    if (!chip.name) name_by_id(&record);
    detected = &record.chip;
  }
  pthread_mutex_unlock(&lock);
  return detected;
}

/* Of the costed chips, these two take every graph: they have floats, 16-bit weights and at least 8 MB of VTCM. */
const Chip *chip_cost_proxy(const Chip *chip) {
  if (chip->has_cost_model) return chip;
  const Chip *older = chip_with_id(SA8255);
  const Chip *newer = chip_with_id(SA8797);
  return abs(chip->arch - newer->arch) < abs(chip->arch - older->arch) ? newer : older;
}
