/* Moving arrays in, out, and between memories. */
#pragma once

#include <stdbool.h>

/* jaxlib offers numpy's memory for keeps, though the user may change it, so arrays are copied on the way in. While this
 * is set, those that this thread brings in are known never to change, and large ones are borrowed instead. Each
 * call with true is undone by one with false, so they nest. */
void transfer_set_sources_immutable(bool are_immutable);
