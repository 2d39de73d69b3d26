/* Comparing the names of chips as people type them. */
#pragma once

enum { CHIP_KEY_SIZE = 48 };

/* A name in capitals, without separators or leading brands: "Snapdragon 8 Gen 3" gives "8GEN3". */
typedef struct {
  char letters[CHIP_KEY_SIZE];
} ChipKey;

/* NULL gives an empty key. A name that is too long for any chip is cut short. */
ChipKey chip_key(const char *name);

/* The id that a key such as "57" or "SOC57" stands for, or -1. */
int chip_key_id(ChipKey key);

/* How many letters must be added, removed or replaced to turn one into the other. */
int chip_key_distance(ChipKey a, ChipKey b);
