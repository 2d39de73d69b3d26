/* Copies an array from the caller's memory, however it is laid out there, into a blob. */
#pragma once

#include "base/blob.h"
#include "ir/type.h"

/* Strides are in bytes and may be negative or zero; none means row-major. */
typedef struct {
  Type type;
  const void *data;
  Ints strides;
} HostArray;

/* Whether the array's memory is already laid out as a blob's would be. */
bool host_array_is_dense(HostArray array);

MUST_USE Status host_array_copy(HostArray array, Blob **blob);
