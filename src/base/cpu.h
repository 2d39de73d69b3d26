/* What differs between processors: vector instructions, and the treatment of denormal numbers. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* Before a loop: its iterations are independent, so it may be vectorized. */
#define SIMD _Pragma("omp simd")

/* Before a short loop with a fixed count. */
#define UNROLLED _Pragma("GCC unroll 20")

#ifdef __x86_64__
#define CPU_MAY_HAVE_AVX2 1
#define TARGET_AVX2 __attribute__((target("avx2,fma,f16c,popcnt")))

/* Every processor with both has F16C and POPCNT too. */
static inline bool cpu_has_avx2(void) {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

/* Heads the definition of `static void name parameters`, which is compiled for the baseline and for AVX2, and picks
 * between them when called. `arguments` repeats the parameters' names. */
#define VECTORIZED(name, parameters, arguments)                         \
  ALWAYS_INLINE void name##_body parameters;                            \
  TARGET_AVX2 static void name##_avx2 parameters {                      \
    name##_body arguments;                                              \
  }                                                                     \
  __attribute__((noinline)) static void name##_baseline parameters {    \
    name##_body arguments;                                              \
  }                                                                     \
  static void name parameters {                                         \
    cpu_has_avx2() ? name##_avx2 arguments : name##_baseline arguments; \
  }                                                                     \
  ALWAYS_INLINE void name##_body parameters
#else
#define CPU_MAY_HAVE_AVX2 0
#define VECTORIZED(name, parameters, arguments) static void name parameters
#endif

/* This thread's floating-point control register. */
typedef uint64_t FloatMode;
FloatMode float_mode(void);
void float_mode_set(FloatMode mode);

/* Makes this thread read and write denormal numbers as zero, or not. Returns the mode to restore. */
FloatMode float_mode_flush_denormals(bool flush);

/* Tells the processor that this thread is spinning. */
void cpu_relax(void);

/* How many processors this process may use; at least 1. */
int cpu_count(void);

#define DEFINE_BIT_CAST(name, To, From) \
  ALWAYS_INLINE To name(From from) {    \
    To to;                              \
    memcpy(&to, &from, sizeof to);      \
    return to;                          \
  }
DEFINE_BIT_CAST(float_bits, uint32_t, float)
DEFINE_BIT_CAST(float_from_bits, float, uint32_t)
DEFINE_BIT_CAST(double_bits, uint64_t, double)
DEFINE_BIT_CAST(double_from_bits, double, uint64_t)

static inline float float_from_bfloat16(uint16_t bits) {
  return float_from_bits((uint32_t)bits << 16U);
}
