/* Converts all the elements of a graph's input or output that has an encoding. */
#pragma once

#include "qnn/graph.h"

/* Floats round to the nearest level, and NaN to the lowest. */
void qnn_levels_from_floats(const QnnTensor *port, void *levels, const float *floats);
void qnn_floats_from_levels(const QnnTensor *port, float *floats, const void *levels);
