/* The lifetime of an executable, and what it tells about itself. */
#include "pjrt/executable.h"

#include <stdlib.h>

Executable *executable_retain(Executable *executable) {
  atomic_fetch_add_explicit(&executable->references, 1, memory_order_relaxed);
  return executable;
}

void executable_release(Executable *executable) {
  if (!executable || atomic_fetch_sub_explicit(&executable->references, 1, memory_order_acq_rel) != 1) return;
  program_destroy(executable->program);
  arena_clear(&executable->arena);
  free(executable);
}

ENTRY(executable_destroy, Command, 24) {
  executable_release(args->self);
  return OK;
}

ENTRY(loaded_executable_destroy, Command, 24) {
  executable_release(args->self);
  return OK;
}

ENTRY(loaded_executable_delete, Command, 24) {
  ((Executable *)args->self)->is_deleted = true;
  return OK;
}

static Chars name_of(const Executable *executable) {
  const char *name = program_module(executable->program)->name;
  return chars_of(name ? name : "main");
}

static const int REPLICA_AND_PARTITION[2] = {0, 0};

GETTER(executable_name, TextQuery, Executable, name_of(self));
GETTER(executable_num_replicas, SizeQuery, Executable, 1);
GETTER(executable_num_partitions, SizeQuery, Executable, 1);
GETTER(executable_num_outputs, SizeQuery, Executable, self->results.count);
GETTER(executable_size_of_generated_code_in_bytes, SizeQuery, Executable, self->bytecode.count);
GETTER(executable_fingerprint, TextQuery, Executable, chars_of(self->fingerprint));
GETTER(executable_output_element_types, ListQuery, Executable,
       (Span){self->results.element_types, self->results.count});
GETTER(loaded_executable_fingerprint, TextQuery, Executable, chars_of(self->fingerprint));
GETTER(loaded_executable_get_executable, ObjectQuery, Executable, executable_retain(self));
GETTER(loaded_executable_is_deleted, FlagQuery, Executable, self->is_deleted);
GETTER(loaded_executable_addressable_devices, ListQuery, Executable, device_list(self->device));
GETTER(loaded_executable_addressable_device_logical_ids, ListQuery, Executable, (Span){REPLICA_AND_PARTITION, 1});

ENTRY(loaded_executable_get_device_assignment, BytesQuery, 56) {
  /* A DeviceAssignmentProto: one replica of one computation, on device 0. */
  static const char ASSIGNMENT[] = {0x08, 1, 0x10, 1, 0x1A, 3, 0x0A, 1, 0};
  answer_with_lasting_bytes(args, (Chars){ASSIGNMENT, sizeof ASSIGNMENT});
  return OK;
}

ENTRY(executable_get_compile_options, BytesQuery, 56) {
  answer_with_lasting_bytes(args, ((const Executable *)args->self)->compile_options);
  return OK;
}

ENTRY(executable_output_dimensions, RaggedQuery, 48) {
  const Signature *results = &((const Executable *)args->self)->results;
  args->count = results->count;
  args->items = results->dims;
  args->sizes = results->ranks;
  return OK;
}

static Status answer_with_memory_kinds(RaggedQuery *query, const Signature *signature) {
  query->count = signature->count;
  query->items = signature->memory_names;
  query->sizes = signature->memory_name_lengths;
  return OK;
}

ENTRY(executable_parameter_memory_kinds, RaggedQuery, 48) {
  return answer_with_memory_kinds(args, &((const Executable *)args->self)->parameters);
}

ENTRY(executable_output_memory_kinds, RaggedQuery, 48) {
  return answer_with_memory_kinds(args, &((const Executable *)args->self)->results);
}

ENTRY(executable_get_cost_analysis, CountFirstQuery, 40) {
  const Executable *executable = args->self;
  args->count = COUNT_OF(executable->costs);
  args->items = executable->costs;
  return OK;
}

typedef struct {
  Header header;
  char *code; /* NULL to ask for the size */
  size_t code_size;
  Chars format;
} ProgramCopy;
typedef QUERY(ProgramCopy *program) OptimizedProgramArgs;

ENTRY(executable_optimized_program, OptimizedProgramArgs, 32) {
  Chars bytecode = ((const Executable *)args->self)->bytecode;
  ProgramCopy *copy = args->program;
  if (copy->code && copy->code_size < bytecode.count) return status_error(STATUS_INVALID, "no room for the program");
  if (copy->code) memcpy(copy->code, bytecode.at, bytecode.count);
  copy->code_size = bytecode.count;
  copy->format = chars_of("mlir");
  return OK;
}

typedef struct {
  int64_t code, arguments, results, aliased, temporary;
} MemoryUse;

/* More statistics follow, which we leave at zero. */
typedef QUERY(MemoryUse device, host; int64_t peak) MemoryStatsArgs;

static int64_t donated_bytes(const Module *module) {
  int64_t bytes = 0;
  for (int i = 0; i < module->main->params.count; i++) {
    if (module->arguments[i].aliased_result >= 0) bytes += (int64_t)type_bytes(module->main->params.at[i]->type);
  }
  return bytes;
}

ENTRY(executable_get_compiled_memory_stats, MemoryStatsArgs, 112) {
  const Executable *executable = args->self;
  MemoryUse use = {(int64_t)executable->bytecode.count, executable->parameters.bytes, executable->results.bytes,
                   donated_bytes(program_module(executable->program)),
                   (int64_t)program_temporary_bytes(executable->program)};
  memset(&args->device, 0, args->header.struct_size - offsetof(MemoryStatsArgs, device));
  args->device = use;
  args->peak = use.arguments + use.results - use.aliased + use.temporary;
  return OK;
}
