#include "qnn/op.h"

static const struct {
  const char *name;
  unsigned traits;
  IntegerKernel integer_kernel;
} OPS[QOP_COUNT] = {
    {"NoOp"},
#define QNN_OP(id, name, traits, integer_kernel) {name, traits, integer_kernel},
#include "qnn/ops.def"
};

const char *qnn_op_name(QnnOp op) {
  return OPS[op].name;
}

bool qnn_op_is(QnnOp op, unsigned traits) {
  return OPS[op].traits & traits;
}

IntegerKernel qnn_op_integer_kernel(QnnOp op) {
  return OPS[op].integer_kernel;
}
