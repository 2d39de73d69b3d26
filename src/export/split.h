/* Parts a program into the model, which the ordinary lowering takes, and the side work on its integer inputs: indices,
 * masks and rotary angles, which the host would do. */
#pragma once

#include "export/obstacles.h"
#include "passes/bounds.h"

/* By node id: whether the node is side work. */
const bool *find_side_work(Arena *arena, const Region *region);

/* The range that each parameter is taken to stay in. It is that of the table or cache that the parameter indexes, and
 * always holds the example in `arguments`. Where nothing needs a range, it is the type's. */
Bounds *assume_ranges(Arena *arena, const Region *region, Blob *const *arguments);

typedef struct {
  /* The Location.layer of its nodes is the id of a node of the whole. It has no results if there is no model. */
  const Region *model;
  /* Takes the program's parameters. It gives the model's parameters, then the results that the model does not. */
  const Region *side;
  bool *is_from_model; /* for each result of the program */
} Split;

/* Meaningless if it adds obstacles. */
Split split_program(Arena *arena, const Region *region, Obstacles *obstacles);
