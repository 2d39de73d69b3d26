/* The ops that stand in the way of an export, gathered so that one error names them all. */
#pragma once

#include "ir/graph.h"

typedef struct {
  Arena *arena;
  LIST(const char *) lines;
} Obstacles;

/* Ops of one kind from one line count once. */
void obstacles_add(Obstacles *obstacles, const Node *node, const char *reason);

/* OK if there are none. */
MUST_USE Status obstacles_status(const Obstacles *obstacles);
