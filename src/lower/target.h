/* What a graph is lowered for. Unlike a schedule, none of it is the tuner's to choose. */
#pragma once

#include "passes/bounds.h"
#include "target/faults.h"
#include "target/options.h"

/* What the ports of a file must be. Zero-initialised, each has the form that is quickest. */
typedef struct {
  bool are_exact; /* each has JAX's type and shape */
  /* For each result: the parameter that it is the next value of, or has new rows for; else -1. The two ports get one
   * type, so that a client can feed the one into the other. */
  Ints updated_params;
  Ints state_params; /* those that were declared as state, and so may have a port of any order */
} PortRules;

typedef struct {
  Backend backend;
  int release; /* of QAIRT: 51 for 2.51 */
  bool has_floats;
  bool has_16_bit_weights; /* from Hexagon v73 on, the second operand of a fixed-point product may have 16 bits */
  FaultSet skipped_workarounds;
  /* Set for a graph that will run with no host beside it: the range of each parameter. Its prelude is then lowered too.
   */
  const Bounds *input_ranges;
  PortRules ports; /* of such a graph */
} Target;

/* The other backends have no fixed-point kernels, and fewer ops. */
static inline bool is_for_htp(const Target *target) {
  return target->backend == BACKEND_HTP;
}

/* Whether to work around `fault` in an op that computes with such `numbers`. */
static inline bool must_avoid(const Target *target, Fault fault, Numbers numbers) {
  const FaultInfo *info = fault_info(fault);
  return (info->numbers & numbers) && target->release <= info->last_release &&
         !(target->skipped_workarounds & fault_bit(fault));
}
