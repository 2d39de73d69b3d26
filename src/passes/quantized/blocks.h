/* Arrays that hold one number for each block of a larger one, as the scales of an Encoding do. Each of their sizes
 * divides the larger array's. */
#pragma once

#include "ir/build.h"

/* The same numbers for smaller blocks: repeats each entry until there are `counts`. */
const Value *blocks_refined(Builder *b, const Value *blocks, Ints counts);

/* Applies a binary op to two arrays of blocks, for the blocks that they have in common. */
const Value *blocks_combined(Builder *b, Op op, const Value *x, const Value *y);

/* Whether blocks_moved() takes the node: a reshape, transpose, broadcast, slice, reverse, or pad of zeros. */
bool blocks_can_follow(const Node *move);

/* Given the blocks of the node's first operand, those of its result. Padding gets 0. */
const Value *blocks_moved(Builder *b, const Node *move, const Value *blocks);

/* The same for each operand of a concatenation. */
const Value *blocks_joined(Builder *b, const Node *concatenate, Values blocks);

/* A constant as float32 blocks of itself, as large as the broadcasts that made it show them to be. */
const Value *blocks_of_constant(Builder *b, const Value *constant);
