/* A count of rows such as 197, for 14 x 14 patches and a class token, makes no image, and a dense layer on
 * one long line takes up to three times as long. So a few rows are repeated until they fill 8 lines. The ops that
 * follow keep that image as long as they treat each row by itself, and the others get the true rows cut out of it. */
#pragma once

#include "lower/lowering.h"

typedef struct {
  const Lowering *l;
  Emitter *e;
  Map images; /* from the true rows that were cut out of an image to that image */
} Padding;

/* How many rows the image of so many has, if they are to get one; otherwise `rows`. */
int64_t padded_count(const Padding *p, int64_t rows);

/* The rows of `x`, and then its first few again, as [1, 8, columns, width]. */
QnnTensorId padded_image(Padding *p, QnnTensorId x);

/* The first `count` rows of `image`, as a matrix. The others must be as padded_image() has them. */
QnnTensorId true_rows(Padding *p, QnnTensorId image, int64_t count);

/* A GraphRule, apart from `p`. */
bool pad_node(Padding *p, GraphRewriter *r, const QnnNode *node);
