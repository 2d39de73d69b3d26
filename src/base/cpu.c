/* The floating-point control register and the spin hint of each processor, and the count of processors. */
#include "base/cpu.h"

#include "base/macros.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <sched.h>
#include <unistd.h>
#endif

#if defined(__x86_64__)
#include <xmmintrin.h>

static const FloatMode FLUSH_BITS = 0x8040; /* FTZ and DAZ */

FloatMode float_mode(void) {
  return _mm_getcsr();
}

void float_mode_set(FloatMode mode) {
  _mm_setcsr((unsigned)mode);
}

void cpu_relax(void) {
  _mm_pause();
}
#elif defined(__aarch64__)
static const FloatMode FLUSH_BITS = 1U << 24U; /* FZ */

FloatMode float_mode(void) {
  FloatMode mode = 0;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}

void float_mode_set(FloatMode mode) {
  __asm__ volatile("msr fpcr, %0" : : "r"(mode));
}

void cpu_relax(void) {
  __asm__ volatile("yield");
}
#else
#error "QNN runs on x86-64 and aarch64 only"
#endif

FloatMode float_mode_flush_denormals(bool flush) {
  FloatMode before = float_mode();
  float_mode_set(flush ? before | FLUSH_BITS : before & ~FLUSH_BITS);
  return before;
}

int cpu_count(void) {
#if defined(_WIN32)
  return MAX((int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS), 1);
#else
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  long online = sysconf(_SC_NPROCESSORS_ONLN);
  return (int)MAX(online, 1);
#endif
}
