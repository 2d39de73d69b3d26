#include "compiler/input_ranges.h"

#include <math.h>
#include <string.h>

#include "compiler/ports.h"
#include "compiler/standalone.h"
#include "lower/prelude/integers.h"
#include "npu/check.h"

/* The last row of a table for an input whose range nothing tells, such as a position that only rotates. */
static const double DEFAULT_LAST_POSITION = 4095;

/* How a value is used. */
typedef struct {
  double last; /* the last that fits what it indexes; infinite if it indexes nothing */
  bool needs_table;
  bool becomes_float; /* so float16 must hold it */
  bool moves_index;
  bool counts_index; /* its running sum moves an index, as where a mask gives positions */
} Use;

static void limit(Use *uses, const Value *index, double last) {
  if (last > 0) uses[index->id].last = MIN(uses[index->id].last, last);
}

static void limit_indices(Use *uses, const Node *node) {
  Ints shape = shape_of(operand(node, 0));
  if (node->op == OP_GATHER) {
    Ints map = node_ints(node, ATTR_INDEX_MAP);
    if (map.count != 1) return;
    limit(uses, operand(node, 1), (double)(shape.at[map.at[0]] - node_ints(node, ATTR_SLICE_SIZES).at[map.at[0]]));
    return;
  }
  bool updates = node->op == OP_DYNAMIC_UPDATE_SLICE;
  int first_start = updates ? 2 : 1;
  Ints window = shape_of(updates ? operand(node, 1) : result(node, 0));
  FOR_EACH (size, shape) limit(uses, operand(node, first_start + size_index), (double)(size - window.at[size_index]));
}

/* index + offset must fit too. */
static void pass_limit_back(Arena *arena, Use *uses, const Node *node) {
  double last = uses[result(node, 0)->id].last;
  if (isinf(last)) return;
  if (op_is_view(node->op) || node->op == OP_CONVERT || node->op == OP_SLICE) limit(uses, operand(node, 0), last);
  for (int index = 0; index < 2; index++) {
    if (node->op == OP_SELECT) limit(uses, operand(node, 1 + index), last);
    if (node->op == OP_ADD && operand(node, index)->is_constant) {
      limit(uses, operand(node, 1 - index), last - bounds_of_constant(arena, operand(node, index)).high);
    }
  }
}

static void pass_counting_back(Use *uses, const Node *node) {
  Use made = uses[result(node, 0)->id];
  bool moves_index = made.moves_index || !isinf(made.last);
  FOR_EACH (value, node->operands) uses[value->id].moves_index |= moves_index;
  if (node->op == OP_REDUCE_WINDOW) uses[operand(node, 0)->id].counts_index |= moves_index;
  if (op_is_view(node->op) || node->op == OP_CONVERT) uses[operand(node, 0)->id].counts_index |= made.counts_index;
}

static Bounds range_for(const Value *param, Use use, const Blob *example) {
  Bounds most = bounds_of_type(dtype_of(param));
  if (!dtype_is_integer(dtype_of(param))) return most;
  Bounds seen = bounds_of_array(param->type, example);
  bool is_mask = seen.low >= 0 && seen.high == 1 && elements_of(param) > 2;
  if (isinf(use.last) && use.needs_table && dtype_bits(dtype_of(param)) > 16)
    use.last = is_mask ? 1 : DEFAULT_LAST_POSITION;
  if (isinf(use.last) && use.counts_index && is_mask) use.last = 1;
  Bounds range = {true, INT32_MIN, INT32_MAX};
  if (use.becomes_float && dtype_bits(dtype_of(param)) > 16) range = (Bounds){true, -NPU_LARGEST, NPU_LARGEST};
  if (!isinf(use.last))
    range = (Bounds){true, seen.low < 0 ? MIN(seen.low, -use.last - 1) : 0, MAX(use.last, seen.high)};
  return (Bounds){true, MAX(range.low, most.low), MIN(range.high, most.high)};
}

static Bounds *assume_ranges(Arena *arena, const Region *region, Blob *const *arguments) {
  const bool *is_prelude = find_prelude_work(arena, region);
  Use *uses = NEW_ARRAY(arena, Use, region->value_count);
  for (int i = 0; i < region->value_count; i++) uses[i].last = INFINITY;
  for (int i = region->nodes.count - 1; i >= 0; i--) {
    const Node *node = region->nodes.at[i];
    if (!node->results.count || result(node, 0)->is_constant) continue;
    if (op_looks_up(node->op)) limit_indices(uses, node);
    pass_limit_back(arena, uses, node);
    pass_counting_back(uses, node);
    bool needs_table = is_prelude[i] && (uses[result(node, 0)->id].needs_table || !prelude_has_kernel(node));
    FOR_EACH (value, node->operands) uses[value->id].needs_table |= needs_table;
    const Value *made = result(node, 0);
    if (node->op == OP_CONVERT || op_is_view(node->op) || node->op == OP_SLICE)
      uses[operand(node, 0)->id].becomes_float |= dtype_is_float(dtype_of(made)) || uses[made->id].becomes_float;
  }
  Bounds *ranges = NEW_ARRAY(arena, Bounds, region->params.count);
  FOR_EACH (param, region->params) ranges[param->index] = range_for(param, uses[param->id], arguments[param->index]);
  return ranges;
}

Status check_ranges_are_used(GivenRanges ranges) {
  FOR_EACH (range, ranges) {
    if (!range.is_used)
      return status_error(STATUS_INVALID, "ranges names \"%s\", which is no integer input", range.input);
  }
  return OK;
}

const Bounds *choose_ranges(Arena *arena, const Region *region, const Standalone *graph, Blob *const *arguments,
                            GivenRanges given) {
  Bounds *ranges = assume_ranges(arena, region, arguments);
  FOR_EACH (param, region->params) {
    const char *name = graph->param_names[param->index];
    if (!dtype_is_integer(dtype_of(param))) continue;
    FOR_EACH (range, given) {
      bool is_named = !strcmp(range.input, name) || !strcmp(range.input, port_name(arena, name)) ||
                      !strcmp(range.input, graph->input_names[param->index]);
      if (!is_named) continue;
      ranges[param->index] = (Bounds){true, (double)range.low, (double)range.high};
      given.at[range_index].is_used = true;
    }
  }
  return ranges;
}
