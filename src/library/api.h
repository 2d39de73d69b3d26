/* Between the public interface and ours, for the library and for jax-qnn-run. */
#pragma once

#include "bundle/contents.h"
#include "jax_qnn.h"

static inline JaxQnnStatus to_public(Status status) {
  return (JaxQnnStatus)status;
}

static inline Status from_public(JaxQnnStatus status) {
  return (Status)status;
}

/* All that the file says of a port that the library has returned. */
const Port *port_behind(const JaxQnnPort *shown);

/* "float32 [1, 128]", cut to fit. */
typedef struct {
  char text[256];
} TypeText;
TypeText type_text(const char *dtype, Ints shape);
