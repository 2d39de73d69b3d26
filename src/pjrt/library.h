/* The functions of include/jax_qnn.h, for jax_qnn.load. Python calls this copy of them and not libjaxqnn, since a
 * process must have one lock, one device and one list of contexts for Qualcomm's library. */
#pragma once

#include "base/dynamic.h"

/* Takes the name without "jax_qnn_". NULL if Python has no use for it. */
DynamicFunction library_function(const char *name);
