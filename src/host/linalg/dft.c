/* Stockham's self-sorting passes take the lengths with small factors. Bluestein's convolution takes the others. */
#include "host/linalg/dft.h"

#include <math.h>

#include "base/cpu.h"

enum { LARGEST_RADIX = 31 };

struct Dft {
  int64_t length;
  LIST(int) radices;
  Signal roots;             /* exp(-2 pi i k / length) */
  const struct Dft *padded; /* set for Bluestein's method, with the next two */
  Signal chirp;             /* exp(-pi i k^2 / length) */
  Signal filter;            /* the transform of the chirp's conjugate, divided by the padded length */
};

typedef struct {
  double re, im;
} Complex;

ALWAYS_INLINE Complex get(Signal signal, int64_t index) {
  return (Complex){signal.re[index], signal.im[index]};
}

ALWAYS_INLINE void put(Signal signal, int64_t index, Complex value) {
  signal.re[index] = value.re;
  signal.im[index] = value.im;
}

ALWAYS_INLINE Complex plus(Complex a, Complex b) {
  return (Complex){a.re + b.re, a.im + b.im};
}

ALWAYS_INLINE Complex minus(Complex a, Complex b) {
  return (Complex){a.re - b.re, a.im - b.im};
}

ALWAYS_INLINE Complex times(Complex a, Complex b) {
  /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): each radix sets the twiddles that it reads */
  return (Complex){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

ALWAYS_INLINE Complex scaled(Complex a, double factor) {
  return (Complex){a.re * factor, a.im * factor};
}

ALWAYS_INLINE Complex times_i(Complex a) {
  return (Complex){-a.im, a.re};
}

ALWAYS_INLINE Complex conjugate(Complex a) {
  return (Complex){a.re, -a.im};
}

ALWAYS_INLINE Signal advanced(Signal signal, int64_t count) {
  return (Signal){signal.re + count, signal.im + count};
}

/* ---- Stockham */

/* A pass splits `width` interleaved transforms of `radix * count` elements into `radix * width` of `count`. */
typedef struct {
  const Dft *dft;
  int radix;
  int64_t count, width;
  Signal from, to;
} Pass;

/* Where one row of butterflies reads and writes, and the factors of its outputs. */
typedef struct {
  Signal from, to;
  int64_t from_step, to_step;
  const Complex *twiddles, *roots;
} Row;

ALWAYS_INLINE Complex input(Row row, int64_t lane, int j) {
  return get(row.from, lane + j * row.from_step);
}

ALWAYS_INLINE void output(Row row, int64_t lane, int k, Complex value) {
  put(row.to, lane + k * row.to_step, k ? times(value, row.twiddles[k]) : value);
}

ALWAYS_INLINE void butterfly_2(Row row, int64_t lane) {
  Complex a = input(row, lane, 0);
  Complex b = input(row, lane, 1);
  output(row, lane, 0, plus(a, b));
  output(row, lane, 1, minus(a, b));
}

ALWAYS_INLINE void butterfly_4(Row row, int64_t lane) {
  Complex even_sum = plus(input(row, lane, 0), input(row, lane, 2));
  Complex even_difference = minus(input(row, lane, 0), input(row, lane, 2));
  Complex odd_sum = plus(input(row, lane, 1), input(row, lane, 3));
  Complex odd_difference = times_i(minus(input(row, lane, 1), input(row, lane, 3)));
  output(row, lane, 0, plus(even_sum, odd_sum));
  output(row, lane, 1, minus(even_difference, odd_difference));
  output(row, lane, 2, minus(even_sum, odd_sum));
  output(row, lane, 3, plus(even_difference, odd_difference));
}

/* Outputs k and radix - k share their cosine and sine terms. */
ALWAYS_INLINE void butterfly_odd(Row row, int64_t lane, int radix) {
  _Pragma("GCC unroll 3") for (int k = 0; k <= radix / 2; k++) {
    Complex cosines = input(row, lane, 0);
    Complex sines = {0};
    _Pragma("GCC unroll 2") for (int j = 1; j <= radix / 2; j++) {
      Complex root = row.roots[j * k % radix];
      cosines = plus(cosines, scaled(plus(input(row, lane, j), input(row, lane, radix - j)), root.re));
      sines = plus(sines, scaled(minus(input(row, lane, j), input(row, lane, radix - j)), root.im));
    }
    output(row, lane, k, k ? plus(cosines, times_i(sines)) : cosines);
    if (k) output(row, lane, radix - k, minus(cosines, times_i(sines)));
  }
}

ALWAYS_INLINE void run_radix(Pass pass, int radix) {
  const Dft *dft = pass.dft;
  Complex roots[LARGEST_RADIX] = {0};
  Complex twiddles[LARGEST_RADIX];
  for (int k = 0; k < radix; k++) roots[k] = get(dft->roots, dft->length / radix * k);
  int64_t root_step = dft->length / (radix * pass.count);
  for (int64_t i = 0; i < pass.count; i++) {
    for (int k = 1; k < radix; k++) twiddles[k] = get(dft->roots, root_step * i * k);
    Signal from = advanced(pass.from, i * pass.width);
    Row row = {from, advanced(pass.to, i * pass.width * radix), pass.count * pass.width, pass.width, twiddles, roots};
    SIMD for (int64_t lane = 0; lane < pass.width; lane++) {
      if (radix == 2) {
        butterfly_2(row, lane);
      } else if (radix == 4) {
        butterfly_4(row, lane);
      } else {
        butterfly_odd(row, lane, radix);
      }
    }
  }
}

VECTORIZED(run_pass, (Pass pass), (pass)) {
  switch (pass.radix) {
    case 2: run_radix(pass, 2); break;
    case 3: run_radix(pass, 3); break;
    case 4: run_radix(pass, 4); break;
    case 5: run_radix(pass, 5); break;
    default: run_radix(pass, pass.radix); break;
  }
}

/* Leaves the transform in `data`, after exchanging the two as often as it needs. */
static void run_passes(const Dft *dft, int64_t lines, Signal *data, Signal *spare) {
  Pass pass = {dft, .count = dft->length, .width = lines};
  FOR_EACH (radix, dft->radices) {
    pass = (Pass){dft, radix, pass.count / radix, pass.width, *data, *spare};
    run_pass(pass);
    pass.width *= radix;
    *data = pass.to;
    *spare = pass.from;
  }
}

/* ---- Bluestein: jk = (j^2 + k^2 - (k - j)^2) / 2 makes the transform a convolution with a chirp. */

static void multiply_lines(Signal data, Signal factors, int64_t length, int64_t lines) {
  for (int64_t i = 0; i < length; i++) {
    Complex factor = get(factors, i);
    for (int64_t at = i * lines; at < (i + 1) * lines; at++) put(data, at, times(get(data, at), factor));
  }
}

Signal dft_run(const Dft *dft, int64_t lines, Signal data, Signal spare) {
  const Dft *padded = dft->padded;
  if (!padded) {
    run_passes(dft, lines, &data, &spare);
    return data;
  }
  multiply_lines(data, dft->chirp, dft->length, lines);
  for (int64_t at = dft->length * lines; at < padded->length * lines; at++) put(data, at, (Complex){0});
  run_passes(padded, lines, &data, &spare);
  multiply_lines(data, dft->filter, padded->length, lines);
  data = swapped(dft_run(padded, lines, swapped(data), spare));
  multiply_lines(data, dft->chirp, dft->length, lines);
  return data;
}

int64_t dft_room(const Dft *dft) {
  return dft->padded ? dft->padded->length : dft->length;
}

/* ---- Real signals. The sum and the difference of a bin and its mirror's conjugate belong to the even and the odd
 * elements, and the odd ones are one step late. */

VECTORIZED(mix_bins, (Signal from, int64_t at, int64_t mirror, Complex turn, double scale, int64_t lines, Signal to),
           (from, at, mirror, turn, scale, lines, to)) {
  SIMD for (int64_t line = 0; line < lines; line++) {
    Complex bin = get(from, at * lines + line);
    Complex other = conjugate(get(from, mirror * lines + line));
    put(to, line, scaled(plus(plus(bin, other), times(turn, minus(bin, other))), scale));
  }
}

void dft_unfold(Signal roots, int64_t half, int64_t lines, Signal folded, Signal bins) {
  for (int64_t k = 0; k <= half; k++) {
    Complex turn = scaled(times_i(get(roots, k)), -1);
    mix_bins(folded, k < half ? k : 0, k ? half - k : 0, turn, 0.5, lines, advanced(bins, k * lines));
  }
}

void dft_fold(Signal roots, int64_t half, int64_t lines, Signal bins, Signal folded) {
  for (int64_t k = 0; k < half; k++) {
    mix_bins(bins, k, half - k, times_i(conjugate(get(roots, k))), 1, lines, advanced(folded, k * lines));
  }
}

/* ---- Planning */

static Signal new_signal(Arena *arena, int64_t length) {
  return (Signal){NEW_ARRAY(arena, double, length), NEW_ARRAY(arena, double, length)};
}

/* exp(-2 pi i k / n), exact at the quarter turns. */
static Complex root_of_unity(int64_t k, int64_t n) {
  int64_t quarters = 4 * k / n;
  double angle = M_PI_2 * (double)(4 * k - quarters * n) / (double)n;
  Complex root = {cos(angle), -sin(angle)};
  for (int64_t i = 0; i < quarters; i++) root = (Complex){root.im, -root.re};
  return root;
}

Signal dft_roots(Arena *arena, int64_t n, int64_t count) {
  Signal roots = new_signal(arena, count);
  for (int64_t k = 0; k < count; k++) put(roots, k, root_of_unity(k, n));
  return roots;
}

/* The least length from `least` up that is 1, 3 or 5 times a power of two. */
static int64_t quick_length(int64_t least) {
  int64_t best = INT64_MAX;
  for (int64_t odd = 1; odd <= 5; odd += 2) {
    int64_t length = odd;
    while (length < least) length *= 2;
    best = MIN(best, length);
  }
  return best;
}

static void plan_bluestein(Arena *arena, Dft *dft) {
  int64_t length = dft->length;
  dft->chirp = new_signal(arena, length);
  dft->padded = dft_plan(arena, quick_length(2 * length - 1));
  int64_t room = dft_room(dft);
  Signal filter = new_signal(arena, room);
  for (int64_t k = 0, square = 0; k < length; square = (square + 2 * k + 1) % (2 * length), k++) {
    Complex chirp = root_of_unity(square, 2 * length);
    Complex tap = scaled(conjugate(chirp), 1 / (double)room);
    put(dft->chirp, k, chirp);
    put(filter, k, tap);
    put(filter, (room - k) % room, tap);
  }
  dft->filter = dft_run(dft->padded, 1, filter, new_signal(arena, room));
}

const Dft *dft_plan(Arena *arena, int64_t length) {
  Dft *dft = NEW(arena, Dft);
  dft->length = length;
  int64_t rest = length;
  for (; rest % 4 == 0; rest /= 4) PUSH(arena, dft->radices, 4);
  for (int radix = 2; radix <= LARGEST_RADIX; radix++) {
    for (; rest % radix == 0; rest /= radix) PUSH(arena, dft->radices, radix);
  }
  if (rest > 1) {
    plan_bluestein(arena, dft);
  } else {
    dft->roots = dft_roots(arena, length, length);
  }
  return dft;
}
