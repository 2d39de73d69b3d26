/* What the files of this folder share: the tensors that stand for a prelude's values. */
#pragma once

#include "lower/prelude/integers.h"

/* Integers and masks are exact without a table, so they get one only up to this many entries. */
static const double MOST_OPTIONAL_ENTRIES = 1 << 21;

/* From this size on, the shape and the type of a mask decide its cost. */
enum { LONG_MASK = 2048 };

/* A static tensor for set_entry() to fill. */
QnnTensorId new_static(Emitter *e, QnnType type, Ints shape);

void set_entry(Emitter *e, QnnTensorId id, int64_t index, double number);

QnnTensorId static_scalar(Emitter *e, QnnType type, int rank, double number);

QnnType tensor_type_of(const Value *value);

/* The NPU does little with booleans, and moves float16 several times faster than int32. */
QnnType number_type_of(const Prelude *p, const Value *value);

/* The shape for an elementwise op. Comparing 4,096 integers costs five times as much in a line as in an image. */
Dims elementwise_shape(Ints shape);

QnnTensorId give_up(Prelude *p, const Value *value, const char *reason);

QnnTensorId constant_as(Prelude *p, const Value *value, QnnType type, Ints shape);

QnnTensorId value_as(Prelude *p, const Value *value, QnnType type, Ints shape);

/* lookups.c: `value` as a row of a table, which has one for each number that `key` can be. */
QnnTensorId look_up(Prelude *p, const Value *value, const Value *key);
