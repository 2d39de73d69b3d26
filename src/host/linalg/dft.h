/* The discrete Fourier transform of any length, in O(n log n) and in double precision, on several lines at once. */
#pragma once

#include <stdint.h>

#include "base/arena.h"

/* Complex numbers with their parts apart, which vectorizes. Element i of line l is at i * lines + l. */
typedef struct {
  double *re, *im;
} Signal;

static inline Signal swapped(Signal signal) {
  return (Signal){signal.im, signal.re};
}

typedef struct Dft Dft;

/* `length` is positive. */
const Dft *dft_plan(Arena *arena, int64_t length);

/* How many elements a line needs room for, in `data` and in `spare`. */
int64_t dft_room(const Dft *dft);

/* Returns the forward transform of `data`, which is in one of the two. Both are overwritten. Swapping the parts before
 * and after gives the inverse transform, times the length. */
Signal dft_run(const Dft *dft, int64_t lines, Signal data, Signal spare);
