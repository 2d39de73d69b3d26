/* Fixed-point tensors as QNN's C interface takes them. */
#pragma once

#include "qnn/abi.h"
#include "qnn/graph.h"

/* Gives `made` the type and the encoding of `tensor`, if that has an encoding. `made` then points into `arena` and into
 * the encoding. */
void qnn_describe_fixed_point(Arena *arena, const QnnTensor *tensor, AbiTensor *made);
