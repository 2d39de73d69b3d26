#include "pjrt/workload.h"

#include "host/host.h"

static double bytes_of(Values values) {
  double bytes = 0;
  FOR_EACH (value, values) bytes += (double)type_bytes(value->type);
  return bytes;
}

static double flops_of(const Node *node) {
  if (node->results.count == 0 || node->operands.count == 0) return 0;
  double elements = (double)elements_of(result(node, 0));
  switch (node->op) {
    case OP_DOT: {
      Dims contracted = dims_pick(shape_of(operand(node, 0)), node_ints(node, ATTR_LHS_CONTRACTING));
      return 2 * elements * (double)ints_product(VIEW(contracted));
    }
    case OP_CONVOLUTION: {
      int64_t features = shape_of(result(node, 0)).at[node_ints(node, ATTR_OUTPUT_LAYOUT).at[1]];
      return 2 * elements * (double)elements_of(operand(node, 1)) / (double)MAX(features, 1);
    }
    case OP_REDUCE_WINDOW: return elements * (double)ints_product(node_ints(node, ATTR_WINDOW));
    case OP_REDUCE: return (double)elements_of(operand(node, 0));
    default: return op_is(node->op, OP_ELEMENTWISE) ? elements : 0;
  }
}

static void add_region(Workload *workload, const Region *region) {
  FOR_EACH (node, region->nodes) {
    workload->flops += flops_of(node);
    workload->bytes_accessed += bytes_of(node->operands) + bytes_of(node->results);
    workload->has_loops |= node->op == OP_WHILE;
    if (node->op == OP_REDUCE || node->op == OP_REDUCE_WINDOW) continue; /* their bodies are counted above */
    FOR_EACH (inner, node->regions) add_region(workload, inner);
  }
}

Workload workload_of(const Region *region) {
  Workload workload = {.has_callbacks = region_has_callbacks(region)};
  add_region(&workload, region);
  return workload;
}
