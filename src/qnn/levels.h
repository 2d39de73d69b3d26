/* Converts all the elements of a tensor that has an encoding. */
#pragma once

#include "qnn/graph.h"

/* Floats round to the nearest level, and NaN to the lowest. */
void qnn_levels_from_floats(const QnnTensor *port, void *levels, const float *floats);
void qnn_floats_from_levels(const QnnTensor *port, float *floats, const void *levels);

/* Between `count` int4 levels in a byte each, as QNN takes them, and two in a byte, as a graph holds them. */
void qnn_pack_int4(void *packed, const int8_t *levels, int64_t count);
const void *qnn_unpack_int4(Blob *levels, const void *packed); /* fills `levels`, and returns its data */
