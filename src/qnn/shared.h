/* A pool of memory that the NPU reads and writes in place.
 *
 * While a loaded graph has an input or output of some size, every new blob of that size comes from the pool. So
 * results, transfers and the host's own results are in the right place from the start, and no caller needs to know.
 * Whenever the pool cannot help, a blob is plain memory, which QNN copies. */
#pragma once

#include "qnn/binary.h"
#include "qnn/library.h"

/* Starts the pool for a library that drives a real NPU, if the machine has the transport. */
void shared_start(const QnnLibrary *library);
bool shared_is_on(void);

/* Whether the tensor is an input or output of a size that the pool serves. A graph that is not told so when it is
 * compiled maps a staging buffer for the tensor, even if every launch passes a handle. */
bool shared_takes_port(const QnnPort *port);

/* The rest is called inside qnn_enter(). */

/* Counts a graph's tensor of `size` bytes in (1) or out (-1). */
void shared_expect(size_t size, int change);

/* If the tensor's data is from the pool, makes the tensor name it by a handle, which it registers with `context` the
 * first time. Returns QNN's failure to map it. */
AbiResult shared_bind(AbiHandle context, AbiTensor *tensor);

/* Withdraws the handles that `context` has, before it is freed. */
void shared_unbind(AbiHandle context);

/* Withdraws every handle, and frees the memory that no blob holds. */
void shared_make_room(void);
