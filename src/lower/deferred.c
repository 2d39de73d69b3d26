#include "lower/deferred.h"

#include "base/half.h"
#include "host/host.h"
#include "ir/rewrite.h"
#include "npu/misses.h"

bool is_worth_deferring(const QnnTensor *tensor) {
  enum { FEWEST_ELEMENTS = 1 << 16 };
  return tensor->shape.count > 1 && ints_product(tensor->shape) >= FEWEST_ELEMENTS;
}

static bool is_deferred(const QnnTensor *tensor) {
  return tensor->role == QNN_STATIC && !tensor->data && tensor->source;
}

static void add_ints(Hasher *hasher, Ints ints) {
  hasher_add_int(hasher, ints.count);
  FOR_EACH (number, ints) hasher_add_int(hasher, number);
}

static void add_datum(Hasher *hasher, const Datum *datum) {
  switch (datum->kind) {
    case IS_INT: hasher_add_int(hasher, datum->integer); break;
    case IS_INTS: add_ints(hasher, datum->ints); break;
    case IS_FLOAT: hasher_add(hasher, &datum->real, sizeof datum->real); break;
    case IS_STRING: hasher_add(hasher, datum->string.chars, datum->string.length + 1); break;
    case IS_TENSOR: hasher_add(hasher, datum->tensor.blob->data, type_bytes(datum->tensor.type)); break;
    case IS_DICT:
      FOR_EACH (entry, datum->dict) {
        hasher_add_string(hasher, entry.name);
        add_datum(hasher, &entry.datum);
      }
      break;
  }
}

/* With their types, but not their source lines, so that an edit elsewhere in a file costs no compile. */
static void add_values(Hasher *hasher, Values values) {
  hasher_add_int(hasher, values.count);
  FOR_EACH (value, values) {
    add_ints(hasher, INTS(value->id, dtype_of(value)));
    add_ints(hasher, shape_of(value));
  }
}

static void add_region(Hasher *hasher, const Region *region) {
  add_values(hasher, region->params);
  FOR_EACH (node, region->nodes) {
    add_ints(hasher, INTS(node->op, node->attrs.count, node->regions.count));
    add_values(hasher, node->operands);
    add_values(hasher, node->results);
    FOR_EACH (attr, node->attrs) {
      hasher_add_int(hasher, attr.key);
      add_datum(hasher, &attr.datum);
    }
    FOR_EACH (inner, node->regions) add_region(hasher, inner);
  }
  add_values(hasher, region->results);
}

Digest deferred_weights_digest(Arena *scratch, const QnnGraph *graph) {
  Hasher hasher = {0};
  Values sources = {0};
  FOR_EACH (tensor, graph->tensors) {
    if (is_deferred(&tensor)) PUSH(scratch, sources, tensor.source);
  }
  if (sources.count) add_region(&hasher, region_of_constants(scratch, sources));
  return hasher_digest(&hasher);
}

static Status compute(Arena *weights, QnnTensor *tensor, bool *fits) {
  const Value *source = tensor->source;
  Blob *halves = blob_in_arena(weights, qnn_tensor_bytes(tensor));
  Arena *scratch = arena_child(weights);
  Blob *made = NULL;
  TRY(host_evaluate(source, &made));
  const float *floats = elements_as_floats(scratch, source->type, blob_give_to_arena(scratch, made));
  *fits = halves_from_floats_peak(halves->data, floats, (size_t)elements_of(source)) <= NPU_LARGEST;
  tensor->data = halves;
  arena_clear(scratch);
  return OK;
}

Status compute_deferred_weights(Arena *weights, Lowered *lowered) {
  FOR_EACH (node, lowered->graph.nodes) {
    FOR_EACH (input, node.inputs) {
      bool fits = true;
      if (is_deferred(&lowered->graph.tensors.at[input]))
        TRY(compute(weights, &lowered->graph.tensors.at[input], &fits));
      if (!fits) lowered->op_out_of_range = node.origin;
    }
  }
  return OK;
}
