/* Finds the extreme of each row, and then the first position that holds it. */
#include "host/ops/argmax.h"

#include "base/parallel.h"
#include "host/ops/fold.h"
#include "host/ops/sweep.h"
#include "ir/argmax.h"
#include "ir/build.h"

enum { SHORTEST_ROW = 16 };

static bool counts_along(const Value *value, int64_t axis) {
  const Node *broadcast = made_by(value, OP_BROADCAST);
  if (broadcast) {
    int inner = ints_find(node_ints(broadcast, ATTR_AXES), axis);
    return inner >= 0 && shape_of(operand(broadcast, 0)).at[inner] > 1 && counts_along(operand(broadcast, 0), inner);
  }
  if (made_by(value, OP_IOTA)) return node_int(value->node, ATTR_AXIS) == axis;
  if (!made_by(value, OP_CONSTANT) || dtype_of(value) != DT_I32 || elements_of(value) != shape_of(value).at[axis])
    return false;
  const int32_t *numbers = node_constant(value->node)->data;
  for (int64_t i = 0; i < elements_of(value); i++) {
    if (numbers[i] != i) return false;
  }
  return true;
}

bool is_argmax(const Planner *p, const Node *node, Op *extreme) {
  Ints axes = node_ints(node, ATTR_AXES);
  if (node->results.count != 2 || axes.count != 1 || p->values[result(node, 0)->id].uses > 0) return false;
  const Value *positions = operand(node, 1);
  int64_t length = shape_of(positions).at[axes.at[0]];
  DType dtype = dtype_of(result(node, 1));
  return length >= SHORTEST_ROW && length <= INT32_MAX && (dtype == DT_I32 || dtype == DT_I64) &&
         dtype_of(positions) == dtype && array_is_constant_zero(p, array_of(p, operand(node, 3))) &&
         dtype_kind(dtype_of(result(node, 0))) != KIND_COMPLEX && counts_along(positions, axes.at[0]) &&
         region_is_argmax(node->regions.at[0], extreme);
}

typedef struct {
  const LaneTable *lanes;
  int64_t rows, length, size;
} Search;

typedef struct {
  const Search *search;
  const char *x, *extremes, *initial;
  int32_t *positions;
} SearchRun;

static int32_t first_position(const SearchRun *run, const char *row, const char *extreme) {
  const Search *search = run->search;
  alignas(64) char wanted[BLOCK * sizeof(double)];
  uint8_t matches[BLOCK];
  search->lanes->equal(1, &matches[0], extreme, run->initial, NULL, 0);
  search->lanes->unequal(1, &matches[1], run->initial, run->initial, NULL, 0);
  if (matches[0] || matches[1]) return 0; /* the initial value wins, and its position is 0 */
  bool is_nan = false;
  search->lanes->unequal(1, &is_nan, extreme, extreme, NULL, 0);
  fill_row(wanted, extreme, MIN(search->length, BLOCK), search->size);
  for (int64_t start = 0; start < search->length; start += BLOCK) {
    int64_t n = MIN(search->length - start, BLOCK);
    const char *block = row + start * search->size;
    if (is_nan) {
      search->lanes->unequal(n, matches, block, block, NULL, 0);
    } else {
      search->lanes->equal(n, matches, block, wanted, NULL, 0);
    }
    const uint8_t *found = memchr(matches, 1, (size_t)n);
    if (found) return (int32_t)(start + (found - matches));
  }
  return 0;
}

static Status search_rows(const void *context, int64_t start, int64_t stop) {
  const SearchRun *run = context;
  int64_t size = run->search->size;
  for (int64_t row = start; row < stop; row++) {
    run->positions[row] = first_position(run, run->x + row * run->search->length * size, run->extremes + row * size);
  }
  return OK;
}

static Status run_search(const void *plan, void *const *inputs, void *const *outputs) {
  const Search *search = plan;
  SearchRun run = {search, inputs[0], inputs[1], inputs[2], outputs[0]};
  return parallel_for(search->rows, 30000 + search->length * 100, search_rows, &run);
}

static const Region *extreme_region(Arena *arena, Op extreme, DType dtype) {
  Builder b = build_begin(arena, (Location){0});
  const Value *x = build_param(&b, (Type){dtype});
  const Value *y = build_param(&b, (Type){dtype});
  return build_end(&b, VALUES(build_binary(&b, extreme, x, y)));
}

Status plan_argmax(Planner *p, const Node *node, Op extreme) {
  int64_t axis = node_ints(node, ATTR_AXES).at[0];
  int rank = rank_of(operand(node, 0));
  DType dtype = native_dtype(dtype_of(result(node, 0)));
  Dims order = dims_other_axes(rank, INTS(axis));
  dims_push(&order, axis);
  Array x = array_dense(p, array_convert(p, array_transpose(p, reduction_input(p, node, 0), VIEW(order)), dtype));
  Array initial = array_convert(p, reduction_initial(p, node, 0), dtype);
  Body *body = NEW(p->arena, Body);
  TRY(body_compile(p->arena, extreme_region(p->arena, extreme, dtype), body));
  Array extremes = plan_fold(p, body, stream_of_array(p, x), INTS(rank - 1), initial);

  const Value *out = result(node, 1);
  Search *search = NEW(p->arena, Search);
  *search = (Search){lane_table(dtype), elements_of(out), x.type.shape.at[rank - 1], (int64_t)dtype_size(dtype)};
  Array positions =
      step_compute(p, run_search, search, 3, (Array[]){x, extremes, initial}, (Type){DT_I32, shape_of(out)});
  define(p, out, array_convert(p, positions, dtype_of(out)));
  return OK;
}
