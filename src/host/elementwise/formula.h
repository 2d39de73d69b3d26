/* A formula is a straight line of lane kernels over registers, each of which holds one block of elements. A block is
 * short enough that all registers stay in cache, and long enough that the calls cost nothing. */
#pragma once

#include <stdalign.h>

#include "host/elementwise/lanes.h"
#include "ir/graph.h"

enum { BLOCK = 512 };

typedef struct {
  LaneKernel kernel;
  int out, in[3]; /* unused operands repeat the first */
  int64_t detail;
} Instruction;

typedef struct {
  DType dtype;
  int written_at, last_read_at; /* positions in the code; -1 for never */
  bool is_pinned;               /* an input or output, which shares its room with no other */
  int64_t room;                 /* where its block lies in the scratch memory, in bytes for each lane */
} Register;

/* Make one with `{arena}`. Each register is written once. */
typedef struct {
  Arena *arena;
  LIST(Instruction) code;
  LIST(Register) registers;
  LIST(int) inputs;
  LIST(int) outputs;
  int64_t bytes_per_lane;
  const Node *unsupported; /* an op that has no kernel for its type, if any */
} Formula;

/* Each of these returns a register. Only an input may be neither written nor computed by a new instruction. */
int formula_input(Formula *f, DType dtype);
int formula_convert(Formula *f, int x, DType dtype);

/* `node` is elementwise, or a bitcast within one width. */
int formula_apply(Formula *f, const Node *node, const int *operands);

/* The same, with the operands' registers looked up by value id. */
int formula_apply_mapped(Formula *f, const Node *node, const int *registers);

/* `sum` adds or subtracts native floats, and its operand `product_index` is a product. The operands are the two
 * factors, and the other term. It rounds once. */
int formula_contract(Formula *f, const Node *sum, int product_index, const int *operands);

void formula_output(Formula *f, int reg);

/* Gives the registers their room. */
void formula_finish(Formula *f);

/* `dtype` is native. */
const LaneTable *lane_table(DType dtype);

/* The kernel of an op whose operands have a native type, or NULL. */
LaneKernel lane_kernel(Op op, DType dtype);

/* The memory of one thread's work on a formula. It must not be moved while open. */
typedef struct {
  void **registers; /* at first, each points at its room; inputs and outputs may be pointed elsewhere */
  char *rooms;
  int64_t lanes;
  void *allocation;
  size_t allocated_bytes;
  alignas(64) char local[1 << 14];
} Scratch;

/* Leaves room for `spare` more pointers after the registers. */
MUST_USE Status scratch_open(Scratch *scratch, const Formula *f, int64_t lanes, int spare);
void scratch_close(Scratch *scratch);

static inline void *scratch_room(const Scratch *scratch, const Formula *f, int reg) {
  return scratch->rooms + f->registers.at[reg].room * scratch->lanes;
}

static inline void formula_run(const Formula *f, void *const *registers, int64_t n) {
  for (int i = 0; i < f->code.count; i++) {
    const Instruction *at = &f->code.at[i];
    at->kernel(n, registers[at->out], registers[at->in[0]], registers[at->in[1]], registers[at->in[2]], at->detail);
  }
}
