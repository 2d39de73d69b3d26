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

/* An even number of reals, read as half as many complex numbers, needs a transform of only that length. These convert
 * between that transform and the `half + 1` bins of the reals' own, using `roots` from dft_roots(2 * half, half + 1).
 * dft_fold() doubles the values. */
void dft_unfold(Signal roots, int64_t half, int64_t lines, Signal folded, Signal bins);
void dft_fold(Signal roots, int64_t half, int64_t lines, Signal bins, Signal folded);

/* exp(-2 pi i k / n), for each k below `count`. */
Signal dft_roots(Arena *arena, int64_t n, int64_t count);
