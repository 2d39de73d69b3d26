/* Runs a fusion over whole arrays, a block at a time. */
#include "host/elementwise/fusion.h"

#include "base/parallel.h"
#include "host/elementwise/stream.h"

enum { NS_PER_1000_LANES = 100 };

/* Readies the registers that hold one value throughout. */
static Status begin(const Fusion *fusion, void *const *inputs, Scratch *scratch) {
  int64_t lanes = MIN(fusion->count, BLOCK);
  TRY(scratch_open(scratch, &fusion->formula, lanes, /*spare=*/0));
  for (int i = 0; i < fusion->sources.count; i++) {
    const Source *source = &fusion->sources.at[i];
    if (walk_is_uniform(&source->walk))
      fill_row(scratch->registers[source->reg], inputs[i], lanes, source->walk.element_size);
  }
  return OK;
}

/* Computes the `n` elements from `start` on, and puts them at position `at` of the outputs. */
static void compute_block(const Fusion *fusion, void *const *inputs, Scratch *scratch, int64_t start, int64_t n,
                          void *const *outputs, int64_t at) {
  for (int i = 0; i < fusion->sources.count; i++) {
    const Source *source = &fusion->sources.at[i];
    if (source->is_dense) {
      scratch->registers[source->reg] = (char *)inputs[i] + start * source->walk.element_size;
    } else if (!walk_is_uniform(&source->walk)) {
      void *room = scratch_room(scratch, &fusion->formula, source->reg);
      scratch->registers[source->reg] = (void *)walk_read(&source->walk, inputs[i], start, n, room);
    }
  }
  FOR_EACH (reg, fusion->formula.outputs) {
    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): there is an array for each output */
    scratch->registers[reg] = (char *)outputs[reg_index] + at * fusion->output_sizes.at[reg_index];
  }
  formula_run(&fusion->formula, scratch->registers, n);
}

typedef struct {
  const Fusion *fusion;
  void *const *inputs, *const *outputs;
} Run;

static Status run_blocks(const void *context, int64_t first_block, int64_t end_block) {
  const Run *run = context;
  Scratch scratch;
  TRY(begin(run->fusion, run->inputs, &scratch));
  for (int64_t start = first_block * BLOCK; start < end_block * BLOCK; start += BLOCK) {
    compute_block(run->fusion, run->inputs, &scratch, start, MIN(run->fusion->count - start, BLOCK), run->outputs,
                  start);
  }
  scratch_close(&scratch);
  return OK;
}

static Status run_fusion(const void *plan, void *const *inputs, void *const *outputs) {
  const Fusion *fusion = plan;
  Run run = {fusion, inputs, outputs};
  if (fusion->count <= BLOCK) return run_blocks(&run, 0, 1);
  int64_t cost = (int64_t)fusion->formula.registers.count * BLOCK * NS_PER_1000_LANES;
  return parallel_for((fusion->count + BLOCK - 1) / BLOCK, cost, run_blocks, &run);
}

/* One instruction on one block of dense inputs, which are then the first registers. It needs no scratch memory. */
static Status run_one_instruction(const void *plan, void *const *inputs, void *const *outputs) {
  const Fusion *fusion = plan;
  const Instruction *at = fusion->formula.code.at;
  at->kernel(fusion->count, outputs[0], inputs[at->in[0]], inputs[at->in[1]], inputs[at->in[2]], at->detail);
  return OK;
}

Kernel fusion_kernel(const Fusion *fusion) {
  bool is_trivial = fusion->formula.code.count == 1 && fusion->count <= BLOCK;
  FOR_EACH (source, fusion->sources) is_trivial &= source.is_dense;
  return is_trivial ? run_one_instruction : run_fusion;
}

Status stream_open(Stream *stream, const StreamPlan *plan, void *const *inputs, bool reads_ahead) {
  stream->fusion = plan->fusion;
  stream->inputs = inputs;
  stream->size = (int64_t)dtype_size(plan->type.dtype);
  stream->start = stream->end = 0;
  stream->reads_ahead = reads_ahead;
  return plan->fusion ? begin(plan->fusion, inputs, &stream->scratch) : OK;
}

void stream_close(Stream *stream) {
  if (stream->fusion) scratch_close(&stream->scratch);
}

const char *stream_read(Stream *stream, int64_t start, int64_t n) {
  if (!stream->fusion) return (const char *)stream->inputs[0] + start * stream->size;
  if (start < stream->start || start + n > stream->end) {
    int64_t length = stream->reads_ahead && n < BLOCK ? MIN(BLOCK / n * n, stream->fusion->count - start) : n;
    for (int64_t done = 0; done < length; done += BLOCK) {
      compute_block(stream->fusion, stream->inputs, &stream->scratch, start + done, MIN(length - done, BLOCK),
                    (void *[]){stream->buffer}, done);
    }
    stream->start = start;
    stream->end = start + length;
  }
  return stream->buffer + (start - stream->start) * stream->size;
}
