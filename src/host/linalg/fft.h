/* The FFT op: one-dimensional transforms along each of the last axes in turn. */
#pragma once

#include "host/linalg/linalg.h"

void fft_plan(Arena *arena, const Node *node, Kernel *kernel, const void **plan);
