/* The host executor's entry: compiles a region, runs it, and evaluates constants. */
#include "host/host.h"

#include <stdlib.h>

#include "base/cpu.h"
#include "host/planner.h"
#include "ir/rewrite.h"

struct HostProgram {
  Arena arena;
  const Region *region;
  const Routine *main;
};

static Status compile(void *context) {
  HostProgram *program = context;
  return routine_compile(&program->arena, program->region, &program->main);
}

Status host_compile(const Region *region, HostProgram **program) {
  HostProgram *created = malloc(sizeof *created);
  if (!created) return status_out_of_memory();
  *created = (HostProgram){.region = region};
  Status status = arena_guard(compile, created);
  if (status) {
    host_program_destroy(created);
    return status;
  }
  *program = created;
  return OK;
}

void host_program_destroy(HostProgram *program) {
  if (!program) return;
  arena_clear(&program->arena);
  free(program);
}

size_t host_program_temporary_bytes(const HostProgram *program) {
  return program->main->temporary_bytes;
}

static Status export_results(Frame *frame, Blob **results) {
  FOR_EACH (input, frame->routine->results) {
    Status status = frame_export(frame, input, &results[input_index]);
    if (!status) continue;
    for (int i = 0; i < input_index; i++) blob_release(results[i]);
    return status;
  }
  return OK;
}

Status host_run(const HostProgram *program, const HostContext *context, Blob **arguments, Blob **results) {
  Frame frame;
  Status status = frame_open(&frame, program->main, context);
  for (int i = 0; i < program->region->params.count; i++) {
    if (status) {
      blob_release(arguments[i]);
    } else {
      slot_adopt(&frame.slots[i], arguments[i]);
    }
  }
  FloatMode mode = float_mode_flush_denormals(true); /* as XLA:CPU does */
  if (!status) status = frame_run(&frame);
  float_mode_set(mode);
  if (!status) status = export_results(&frame, results);
  frame_close(&frame);
  return status;
}

typedef struct {
  HostProgram program;
  const Value *constant;
  Blob *no_arguments[1];
} Evaluation;

static Status compile_constant(void *context) {
  Evaluation *evaluation = context;
  evaluation->program.region = region_of_constants(&evaluation->program.arena, VALUES(evaluation->constant));
  return compile(&evaluation->program);
}

Status host_evaluate(const Value *constant, Blob **blob) {
  if (made_by(constant, OP_CONSTANT)) {
    *blob = blob_retain(node_constant(constant->node));
    return OK;
  }
  Evaluation evaluation = {.constant = constant};
  Status status = arena_guard(compile_constant, &evaluation);
  if (!status) status = host_run(&evaluation.program, NULL, evaluation.no_arguments, blob);
  arena_clear(&evaluation.program.arena);
  return status;
}
