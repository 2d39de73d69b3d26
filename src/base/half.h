/* Bulk conversion between float32 and IEEE float16, rounding to nearest even. What is too large becomes infinite. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef uint16_t Half;

/* The arrays do not overlap. */
void halves_from_floats(Half *to, const float *from, size_t count);
void floats_from_halves(float *to, const Half *from, size_t count);

/* The largest magnitude: NaN if there is one, and 0 for no elements. */
float floats_peak(const float *values, size_t count);
float halves_peak(const Half *values, size_t count);

/* As floats_peak(), and in the same pass clears the two lowest bits of each value. */
float floats_trim_peak(float *values, size_t count);

/* Convert, and return the largest magnitude in `from`, in one pass over memory. */
float halves_from_floats_peak(Half *to, const float *from, size_t count);
float floats_from_halves_peak(float *to, const Half *from, size_t count);
