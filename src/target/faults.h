/* The table of the HTP's faults, which is in faults.def. */
#pragma once

#include <stdint.h>

#include "base/status.h"

typedef enum {
#define FAULT(suffix, ...) FAULT_##suffix,
#include "target/faults.def"
  FAULT_COUNT
} Fault;

/* The numbers that an op computes with. IN_ANY also stands for numbers that are not chosen yet. */
typedef enum {
  IN_FLOATS = 1,
  IN_FIXED_POINT = 2,
  IN_ANY = 3,
  /* For a fault that was seen only in floats, in an op that may end up in them though its operands are fixed-point. */
  IN_FLOATS_AT_LEAST = IN_ANY,
} Numbers;

enum { NOT_FIXED = INT32_MAX };

typedef struct {
  const char *id;
  Numbers numbers;
  int last_release;
  const char *symptom, *workaround;
} FaultInfo;

const FaultInfo *fault_info(Fault fault);

/* A bit for each Fault. */
typedef uint64_t FaultSet;

static inline FaultSet fault_bit(Fault fault) {
  return (FaultSet)1 << (unsigned)fault;
}

/* Reads ids that commas or spaces separate. The failure names the one that is unknown. */
MUST_USE Status faults_parse(const char *ids, FaultSet *faults);
