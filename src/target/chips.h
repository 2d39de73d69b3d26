/* The Snapdragon chips that we compile for. */
#pragma once

#include <stdbool.h>

#include "base/status.h"

typedef struct {
  const char *name;      /* the part number, such as "SC8380XP" */
  const char *marketing; /* such as "X Elite"; may be NULL */
  int id;                /* QNN's SoC model */
  int arch;              /* 73 for Hexagon v73 */
  int vtcm_mb;           /* 0 if not known; QNN then takes the chip's maximum */
  int hvx_threads;       /* 0 if not known */
  bool has_floats;
  bool has_cost_model;
} Chip;

/* Takes any name or the id, in any letter case. The failure lists the valid ones. */
MUST_USE Status chip_find(const char *name, const Chip **chip);

/* The chip that we run on, once that is known, and otherwise the X Elite. */
const Chip *chip_default(void);

/* Records what QNN says that we run on, which need not be in our table, and returns it. One thread at a time. */
const Chip *chip_note_detected(int id, int arch, int vtcm_mb);

/* The chip whose cost model prices graphs for `chip`: itself, or the costed chip of the nearest architecture. */
const Chip *chip_cost_proxy(const Chip *chip);
