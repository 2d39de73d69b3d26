#include "ir/op.h"

enum { ANY = ANY_OPERAND_COUNT };

static const struct {
  const char *name;
  int operand_count;
  unsigned traits;
} OPS[OP_COUNT] = {
#define OP(id, name, operand_count, traits) {name, operand_count, traits},
#include "ir/ops.def"
};

const char *op_name(Op op) {
  return OPS[op].name;
}

int op_operand_count(Op op) {
  return OPS[op].operand_count;
}

bool op_is(Op op, unsigned traits) {
  return OPS[op].traits & traits;
}

bool op_is_view(Op op) {
  return op == OP_RESHAPE || op == OP_TRANSPOSE || op == OP_BROADCAST;
}
