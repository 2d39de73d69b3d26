/* Fixed-point tensors as QNN's C interface takes them. */
#pragma once

#include "qnn/abi.h"
#include "qnn/graph.h"

/* Gives `made` the type and the encoding of `tensor`, if that has an encoding. `made` then points into `arena` and into
 * the encoding. */
void qnn_describe_fixed_point(Arena *arena, const QnnTensor *tensor, AbiTensor *made);

/* For an input or output of a graph that has an encoding: these convert all its elements. Floats round to the nearest
 * level, and NaN to the lowest. */
void qnn_levels_from_floats(const QnnTensor *port, void *levels, const float *floats);
void qnn_floats_from_levels(const QnnTensor *port, float *floats, const void *levels);
