/* Compiles elementwise ops into a formula's instructions. */
#include "host/elementwise/formula.h"

#include <stdlib.h>

#include "base/workspace.h"

const LaneTable *lane_table(DType dtype) {
  if (dtype_kind(dtype) == KIND_COMPLEX) return complex_lanes(dtype);
  return dtype_is_float(dtype) ? real_lanes(dtype) : integer_lanes(dtype);
}

LaneKernel lane_kernel(Op op, DType dtype) {
  if (dtype == DT_TOKEN || native_dtype(dtype) != dtype) return NULL;
  LaneKernel superseded = superseded_lanes(op, dtype);
  return superseded ? superseded : lane_table(dtype)->ops[op];
}

static DType dtype_in(const Formula *f, int reg) {
  return f->registers.at[reg].dtype;
}

static int new_register(Formula *f, DType dtype) {
  PUSH(f->arena, f->registers, (Register){dtype, -1, -1});
  return f->registers.count - 1;
}

int formula_input(Formula *f, DType dtype) {
  int reg = new_register(f, dtype);
  f->registers.at[reg].is_pinned = true;
  PUSH(f->arena, f->inputs, reg);
  return reg;
}

static int emit(Formula *f, Instruction instruction, DType dtype) {
  instruction.out = new_register(f, dtype);
  f->registers.at[instruction.out].written_at = f->code.count;
  for (int i = 0; i < COUNT_OF(instruction.in); i++) f->registers.at[instruction.in[i]].last_read_at = f->code.count;
  PUSH(f->arena, f->code, instruction);
  return instruction.out;
}

static int unary(Formula *f, LaneKernel kernel, int x, DType dtype, int64_t detail) {
  return emit(f, (Instruction){kernel, .in = {x, x, x}, detail}, dtype);
}

static int binary(Formula *f, LaneKernel kernel, int x, int y, DType dtype) {
  return emit(f, (Instruction){kernel, .in = {x, y, x}}, dtype);
}

static int reinterpret(Formula *f, int x, DType dtype) {
  return unary(f, copy_lanes(dtype_size(dtype)), x, dtype, 0);
}

static int widen(Formula *f, int x) {
  DType dtype = dtype_in(f, x);
  return native_dtype(dtype) == dtype ? x : unary(f, widen_lanes(dtype), x, native_dtype(dtype), dtype);
}

static int narrow(Formula *f, int x, DType dtype) {
  return native_dtype(dtype) == dtype ? x : unary(f, narrow_lanes(dtype), x, dtype, dtype);
}

/* ---- Conversion */

static int convert_if_needed(Formula *f, int x, DType dtype) {
  return dtype_in(f, x) == dtype ? x : formula_convert(f, x, dtype);
}

static int convert_to_complex(Formula *f, int x, DType dtype) {
  DType part = dtype_real_part(dtype);
  int real = convert_if_needed(f, x, part);
  return binary(f, lane_kernel(OP_COMPLEX, part), real, unary(f, lane_kernel(OP_IMAG, part), real, part, 0), dtype);
}

static int convert_from_complex(Formula *f, int x, DType dtype) {
  DType from = dtype_in(f, x);
  if (dtype_kind(dtype) == KIND_COMPLEX) return unary(f, convert_lanes(from, dtype), x, dtype, 0);
  return convert_if_needed(f, unary(f, lane_kernel(OP_REAL, from), x, dtype_real_part(from), 0), dtype);
}

/* Clamps an int8 to the range of an integer type narrower than a byte. */
UNARY(SCALAR, saturate_narrow, int8_t, int8_t,
      dtype_kind((DType)detail) == KIND_SIGNED
          ? MAX(MIN(x, (1 << (dtype_bits((DType)detail) - 1)) - 1), -(1 << (dtype_bits((DType)detail) - 1)))
          : MAX(MIN(x, (1 << dtype_bits((DType)detail)) - 1), 0))

int formula_convert(Formula *f, int x, DType dtype) {
  if (dtype_in(f, x) == dtype) return reinterpret(f, x, dtype);
  if (dtype_kind(dtype_in(f, x)) == KIND_COMPLEX) return convert_from_complex(f, x, dtype);
  if (dtype_kind(dtype) == KIND_COMPLEX) return convert_to_complex(f, x, dtype);
  x = widen(f, x);
  DType from = dtype_in(f, x);
  DType native = native_dtype(dtype);
  if (native != dtype && dtype_is_float(from) && dtype_is_integer(dtype)) {
    /* NOLINTNEXTLINE(readability-suspicious-call-argument): the narrow type is the detail */
    x = unary(f, saturate_narrow, formula_convert(f, x, DT_I8), native, dtype);
  } else if (native != dtype && from == DT_F64) {
    x = unary(f, odd_rounding_lanes(), x, native, 0);
  } else if (from != native) {
    x = unary(f, convert_lanes(from, native), x, native, 0);
  }
  return narrow(f, x, dtype);
}

/* ---- Other ops */

static int order_key(Formula *f, int x) {
  DType dtype = dtype_in(f, x);
  if (!dtype_is_float(dtype)) return x;
  return unary(f, lane_table(dtype)->order_key, x, dtype == DT_F32 ? DT_I32 : DT_I64, 0);
}

static int compare(Formula *f, const Node *node, int x, int y) {
  if (node_int(node, ATTR_TOTAL_ORDER)) {
    x = order_key(f, x);
    y = order_key(f, y);
  }
  const LaneTable *table = lane_table(dtype_in(f, x));
  switch (node_int(node, ATTR_DIRECTION)) {
    case COMPARE_EQ: return binary(f, table->equal, x, y, DT_BOOL);
    case COMPARE_NE: return binary(f, table->unequal, x, y, DT_BOOL);
    case COMPARE_LT: return binary(f, table->less, x, y, DT_BOOL);
    case COMPARE_LE: return binary(f, table->less_or_equal, x, y, DT_BOOL);
    case COMPARE_GT: return binary(f, table->less, y, x, DT_BOOL);
    default: return binary(f, table->less_or_equal, y, x, DT_BOOL);
  }
}

UNARY(SCALAR, subtract_detail, uint8_t, uint8_t, x - detail)

/* The ops that see how wide a narrow integer is, and so must not have its sign extended in the usual way. Returns -1
 * for others. */
static int apply_to_narrow_bits(Formula *f, Op op, const int *operands, DType dtype) {
  int x = operands[0];
  int bits = dtype_bits(dtype);
  switch (op) {
    case OP_POPCNT: return unary(f, lane_kernel(op, DT_U8), x, dtype, 0);
    case OP_CLZ: return unary(f, subtract_detail, unary(f, lane_kernel(op, DT_U8), x, DT_U8, 0), dtype, 8 - bits);
    case OP_SHIFT_RIGHT_LOGICAL: return binary(f, lane_kernel(op, DT_U8), x, operands[1], dtype);
    case OP_SHIFT_RIGHT_ARITHMETIC:
      x = unary(f, widen_lanes(DT_I4), x, DT_I8, bits == 2 ? DT_I2 : DT_I4);
      return narrow(f, binary(f, lane_kernel(op, DT_I8), x, operands[1], DT_I8), dtype);
    default: return -1;
  }
}

static int apply_native(Formula *f, const Node *node, const int *in, DType dtype) {
  DType from = dtype_in(f, in[0]);
  if (node->op == OP_COMPARE) return compare(f, node, in[0], in[1]);
  if (node->op == OP_CLAMP) {
    int raised = binary(f, lane_kernel(OP_MAX, from), in[1], in[0], from);
    return binary(f, lane_kernel(OP_MIN, from), raised, in[2], from);
  }
  int64_t detail = 0;
  if (node->op == OP_REDUCE_PRECISION) {
    detail = PRECISION_DETAIL(node_int(node, ATTR_EXPONENT_BITS), node_int(node, ATTR_MANTISSA_BITS));
  }
  return emit(f, (Instruction){lane_kernel(node->op, from), .in = {in[0], in[1], in[2]}, detail}, dtype);
}

int formula_apply(Formula *f, const Node *node, const int *operands) {
  DType dtype = dtype_of(result(node, 0));
  if (node->op == OP_CONVERT) return formula_convert(f, operands[0], dtype);
  if (node->op == OP_BITCAST) return reinterpret(f, operands[0], dtype);
  if (node->op == OP_SELECT) {
    return emit(f, (Instruction){select_lanes(dtype_size(dtype)), .in = {operands[0], operands[1], operands[2]}},
                dtype);
  }
  if (dtype_is_integer(dtype) && dtype_bits(dtype) < 8) {
    int reg = apply_to_narrow_bits(f, node->op, operands, dtype);
    if (reg >= 0) return reg;
  }
  int in[3] = {0};
  for (int i = 0; i < COUNT_OF(in); i++) in[i] = i < node->operands.count ? widen(f, operands[i]) : in[0];
  int reg = apply_native(f, node, in, native_dtype(dtype));
  if (!f->code.at[f->code.count - 1].kernel) f->unsupported = node;
  return narrow(f, reg, dtype);
}

int formula_apply_mapped(Formula *f, const Node *node, const int *registers) {
  int operands[3] = {0};
  FOR_EACH (value, node->operands) operands[value_index] = registers[value->id];
  return formula_apply(f, node, operands);
}

int formula_contract(Formula *f, const Node *sum, int product_index, const int *operands) {
  const LaneTable *table = lane_table(dtype_in(f, operands[0]));
  LaneKernel subtraction = product_index == 0 ? table->product_minus : table->minus_product;
  Instruction fused = {sum->op == OP_ADD ? table->ops[OP_FMA] : subtraction,
                       .in = {operands[0], operands[1], operands[2]}};
  return emit(f, fused, dtype_in(f, operands[0]));
}

void formula_output(Formula *f, int reg) {
  if (f->registers.at[reg].is_pinned) reg = reinterpret(f, reg, dtype_in(f, reg));
  f->registers.at[reg].is_pinned = true;
  PUSH(f->arena, f->outputs, reg);
}

/* ---- Room for the registers */

static void give_new_room(Formula *f, Register *reg) {
  reg->room = f->bytes_per_lane;
  f->bytes_per_lane += (int64_t)dtype_size(reg->dtype);
}

void formula_finish(Formula *f) {
  enum { LARGEST_ELEMENT = 16 };
  int *next_free = NEW_ARRAY(f->arena, int, f->registers.count);
  int first_free[LARGEST_ELEMENT + 1] = {0}; /* by element size: chains of dead registers, each plus one */
  FOR_EACH (input, f->inputs) give_new_room(f, &f->registers.at[input]);
  FOR_EACH (instruction, f->code) {
    Register *out = &f->registers.at[instruction.out];
    int *chain = &first_free[dtype_size(out->dtype)];
    if (*chain && !out->is_pinned) {
      out->room = f->registers.at[*chain - 1].room;
      *chain = next_free[*chain - 1];
    } else {
      give_new_room(f, out);
    }
    for (int i = 0; i < COUNT_OF(instruction.in); i++) {
      int reg = instruction.in[i];
      Register *in = &f->registers.at[reg];
      if (in->is_pinned || in->last_read_at != instruction_index) continue;
      in->last_read_at = -1; /* it may be another operand too */
      next_free[reg] = first_free[dtype_size(in->dtype)];
      first_free[dtype_size(in->dtype)] = reg + 1;
    }
  }
}

Status scratch_open(Scratch *scratch, const Formula *f, int64_t lanes, int spare) {
  enum { ALIGNMENT = 64, LANE_MULTIPLE = 16 }; /* with which every room is aligned for any element */
  scratch->lanes = (lanes + LANE_MULTIPLE - 1) & -LANE_MULTIPLE;
  size_t room_bytes = (size_t)(f->bytes_per_lane * scratch->lanes);
  size_t bytes = room_bytes + (size_t)(f->registers.count + spare) * sizeof(void *);
  scratch->rooms = scratch->local;
  scratch->allocation = NULL;
  if (bytes > sizeof scratch->local) {
    scratch->allocated_bytes = bytes + ALIGNMENT;
    scratch->allocation = workspace_take(scratch->allocated_bytes);
    if (!scratch->allocation) return status_out_of_memory();
    scratch->rooms = (char *)scratch->allocation + (-(uintptr_t)scratch->allocation & (ALIGNMENT - 1));
  }
  scratch->registers = (void **)(scratch->rooms + room_bytes);
  for (int reg = 0; reg < f->registers.count; reg++) scratch->registers[reg] = scratch_room(scratch, f, reg);
  return OK;
}

void scratch_close(Scratch *scratch) {
  if (scratch->allocation) workspace_give(scratch->allocation, scratch->allocated_bytes);
}
