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
  bool has_floats;
  bool has_cost_model;
} Chip;

/* Takes any name or the id, in any letter case. The failure lists the valid ones. */
MUST_USE Status chip_find(const char *name, const Chip **chip);
const Chip *chip_default(void);

/* The chip whose cost model prices graphs for `chip`: itself, or the costed chip of the nearest architecture. */
const Chip *chip_cost_proxy(const Chip *chip);
