/* Making an executable from the bytecode that JAX sends. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/trace.h"
#include "bytecode/read.h"
#include "pjrt/compile_options.h"
#include "pjrt/element_type.h"
#include "pjrt/executable.h"
#include "pjrt/layout.h"
#include "runtime/fork.h"

Digest source_digest(Chars bytecode, Chars compile_options) {
  Hasher hasher = {0};
  hasher_add_int(&hasher, (int64_t)bytecode.count);
  hasher_add(&hasher, bytecode.at, bytecode.count);
  hasher_add(&hasher, compile_options.at, compile_options.count);
  return hasher_digest(&hasher);
}

static Chars copy_chars(Arena *arena, Chars chars) {
  return (Chars){arena_copy(arena, chars.at, chars.count, 1), chars.count};
}

/* Leaves the memory kinds to set_memory_kind(). */
static Signature describe_values(Arena *arena, Values values) {
  size_t count = (size_t)values.count;
  Signature signature = {
      .count = count,
      .element_types = NEW_ARRAY(arena, int, count),
      .ranks = NEW_ARRAY(arena, size_t, count),
      .layouts = NEW_ARRAY(arena, const void *, count),
      .memory_kinds = NEW_ARRAY(arena, MemoryKind, count),
      .memory_names = NEW_ARRAY(arena, const char *, count),
      .memory_name_lengths = NEW_ARRAY(arena, size_t, count),
  };
  LIST(int64_t) dims = {0};
  for (size_t i = 0; i < count; i++) {
    Type type = values.at[i]->type;
    signature.element_types[i] = element_type_of(type.dtype);
    signature.ranks[i] = (size_t)type.shape.count;
    signature.layouts[i] = layout_handle(type.shape.count);
    signature.bytes += (int64_t)type_bytes(type);
    FOR_EACH (size, type.shape) PUSH(arena, dims, size);
  }
  signature.dims = dims.at;
  return signature;
}

static Status set_memory_kind(Signature *signature, size_t index, const char *name) {
  TRY(memory_kind_find(name, &signature->memory_kinds[index]));
  signature->memory_names[index] = memory_kind_name(signature->memory_kinds[index]);
  signature->memory_name_lengths[index] = strlen(signature->memory_names[index]);
  return OK;
}

static Status describe(Executable *executable, const Module *module) {
  executable->parameters = describe_values(&executable->arena, module->main->params);
  executable->results = describe_values(&executable->arena, module->main->results);
  for (size_t i = 0; i < executable->parameters.count; i++) {
    TRY(set_memory_kind(&executable->parameters, i, module->arguments[i].memory_kind));
  }
  for (size_t i = 0; i < executable->results.count; i++) {
    TRY(set_memory_kind(&executable->results, i, module->result_memory_kinds[i]));
  }
  Workload workload = executable->workload = workload_of(module->main);
  executable->costs[0] = (NamedValue)NAMED_VALUE("flops", VALUE_FLOAT, .real = (float)workload.flops, 1);
  executable->costs[1] =
      (NamedValue)NAMED_VALUE("bytes accessed", VALUE_FLOAT, .real = (float)workload.bytes_accessed, 1);
  Digest digest = source_digest(executable->bytecode, executable->compile_options);
  (void)snprintf(executable->fingerprint, sizeof executable->fingerprint, "%016" PRIx64 "%016" PRIx64, digest.high,
                 digest.low);
  return OK;
}

/* Python marks the user's arguments. JAX puts a token before them for each ordered effect, which needs a mark too. */
static Status mark_tokens_unfrozen(const Module *module, Options *options) {
  if (!options->frozen) return OK;
  size_t expected = 0, tokens = 0, given = strlen(options->frozen);
  for (int i = 0; i < module->main->params.count; i++) {
    if (!module->arguments[i].is_const) expected++;
    if (dtype_of(module->main->params.at[i]) == DT_TOKEN) tokens++;
  }
  if (given > expected || given + tokens < expected) {
    return status_error(STATUS_INVALID, "frozen_argnums covers %zu arrays, but the function takes %zu", given,
                        expected);
  }
  char *marks = malloc(expected + 1);
  if (!marks) return status_out_of_memory();
  memset(marks, '0', expected - given);
  memcpy(marks + expected - given, options->frozen, given + 1);
  free(options->frozen);
  options->frozen = marks;
  return OK;
}

/* The options and the module belong here until the program takes them. */
typedef struct {
  Executable *executable;
  Options options;
  Module *module;
} Compilation;

static Status compile_guarded(void *context) {
  Compilation *compilation = context;
  Executable *executable = compilation->executable;
  executable->bytecode = copy_chars(&executable->arena, executable->bytecode);
  executable->compile_options = copy_chars(&executable->arena, executable->compile_options);
  Settings settings = {0};
  TRY(compile_options_read(&executable->arena, executable->compile_options, &settings));
  TRY(options_read(settings.at, settings.count, &compilation->options));
  TRY(bytecode_read_with_layouts(executable->bytecode.at, executable->bytecode.count, &compilation->module,
                                 &executable->ignores_layouts));
  TRY(mark_tokens_unfrozen(compilation->module, &compilation->options));
  return describe(executable, compilation->module);
}

Status executable_create(Client *client, Chars bytecode, Chars compile_options, Executable **executable) {
  TRY(check_not_forked());
  Executable *created = malloc(sizeof *created);
  if (!created) return status_out_of_memory();
  *created = (Executable){
      .references = 1, .device = &client->device, .bytecode = bytecode, .compile_options = compile_options};
  Compilation compilation = {created};
  int64_t start = trace_begin();
  Status status = arena_guard(compile_guarded, &compilation);
  if (status) {
    module_destroy(compilation.module);
    options_destroy(&compilation.options);
  } else {
    status = program_create(compilation.module, &compilation.options, &created->program);
  }
  trace_end(start, "compile for the host", status ? NULL : program_module(created->program)->name);
  if (status) executable_release(created);
  *executable = status ? NULL : created;
  log_deliver_warnings();
  return status;
}

typedef struct {
  Header header;
  Chars code, format;
} SourceProgram;
typedef QUERY(const SourceProgram *program; Chars options; Executable * executable) CompileArgs;

ENTRY(client_compile, CompileArgs, 56) {
  Chars format = args->program->format;
  if (!chars_equal(format, "mlir")) {
    return status_error(STATUS_UNIMPLEMENTED, "the qnn plugin compiles StableHLO, not the format '%.*s'",
                        (int)format.count, format.at);
  }
  return executable_create(args->self, args->program->code, args->options, &args->executable);
}
