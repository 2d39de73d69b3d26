#include "runtime/program.h"

#include <stdlib.h>

struct Program {
  Module *module;
  Options options;
  HostProgram *host;
};

Status program_create(Module *module, Options *options, Program **program) {
  Program *created = calloc(1, sizeof *created);
  if (!created) {
    module_destroy(module);
    options_destroy(options);
    return status_out_of_memory();
  }
  *created = (Program){module, *options};
  Status status = host_compile(module->main, &created->host);
  if (status) {
    program_destroy(created);
    return status;
  }
  *program = created;
  return OK;
}

void program_destroy(Program *program) {
  if (!program) return;
  host_program_destroy(program->host);
  module_destroy(program->module);
  options_destroy(&program->options);
  free(program);
}

const Module *program_module(const Program *program) {
  return program->module;
}

bool program_may_use_npu(const Program *program) {
  (void)program;
  return false;
}

size_t program_temporary_bytes(const Program *program) {
  return host_program_temporary_bytes(program->host);
}

Status program_run(Program *program, const HostContext *context, Blob **arguments, Blob **results) {
  return host_run(program->host, context, arguments, results);
}

Status program_report(Program *program, Blob *const *arguments, Text *json) {
  (void)program, (void)arguments, (void)json;
  return status_error(STATUS_UNIMPLEMENTED, "a program without a plan has no report");
}
