/* Asking QNN about a chip that is not in our table. */
#pragma once

#include "qnn/library.h"

/* Fills in all of `chip` but its id, which says what to ask about, and its names. It compiles a tiny graph for the
 * chip, and reads the binary's metadata. Safe from any thread. */
MUST_USE Status qnn_probe_chip(Chip *chip);

/* Whether the chip of the device that was created last takes floats. Call it inside qnn_enter(). */
bool qnn_validates_floats(const QnnLibrary *library);
