/* The Snapdragon chips that we compile for. Every Chip lasts until the process ends, and each function is safe from any
 * thread. */
#pragma once

#include <stdbool.h>

#include "base/status.h"

/* One name of a chip. Several may have the same id, and then they have the same figures. */
typedef struct {
  const char *name;      /* the part number, such as "SC8380XP"; "SoC 89" if none is known */
  const char *marketing; /* such as "X Elite"; may be NULL */
  int id;                /* QNN's SoC model */
  int arch;              /* 73 for Hexagon v73 */
  int vtcm_mb;           /* 0 if not known; QNN then takes the chip's maximum */
  int hvx_threads;       /* 0 if not known */
  bool has_floats;
  bool has_cost_model;
} Chip;

/* The rows of the table; NULL past the last. */
const Chip *chip_at(int index);

/* The first row with that id, or NULL. */
const Chip *chip_with_id(int id);

/* Takes any name or the id. Letter case, separators and brands such as "Snapdragon" do not count. An id that is not in
 * the table goes to the prober. The failure for a name gives the nearest few. */
MUST_USE Status chip_find(const char *name, const Chip **chip);

/* Whether chip_find() would call the prober. */
bool chip_needs_probe(const char *name);

/* The prober fills in the figures of a chip that has only its id and name. */
typedef Status (*ChipProber)(Chip *chip);
void chip_set_prober(ChipProber prober);

/* The chip that we run on, once that is known, and otherwise the X Elite. */
const Chip *chip_default(void);

/* Records the chip that we run on, which need not be in the table, and returns the record. The first call counts. */
const Chip *chip_note_detected(Chip chip);

/* The chip whose cost model prices graphs for `chip`: itself, or a costed chip of a near architecture. */
const Chip *chip_cost_proxy(const Chip *chip);
