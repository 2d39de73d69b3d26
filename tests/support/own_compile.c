/* Compiles and plans the bytecode on standard input, with Qualcomm's compiler left out, and prints the CPU seconds of
 * each half, the peak of resident bytes, and the count of graphs. It is for bench/scaling.py. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "bytecode/read.h"
#include "compiler/cached_graph.h"
#include "runtime/program.h"

enum { MOST_BYTES = 1 << 28 };

/* The linker sends each finished QNN graph here; see cmake/parts/scaling.cmake. */
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
__typeof__(cached_graph_compile) __wrap_cached_graph_compile;
Status __wrap_cached_graph_compile(Cache cache, Digest key, QnnTarget target, QnnJob *job, const atomic_bool *cancelled,
                                   QnnSession **session) {
  (void)cache, (void)key, (void)target, (void)job, (void)cancelled;
  *session = NULL;
  return OK;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)

static Status count_graphs(void *count, const ProgramView *view) {
  *(int *)count = view->plan ? view->plan->placed.graphs.count : 0;
  return OK;
}

static Blob **arguments_for(Arena *arena, Values params) {
  Blob **arguments = NEW_ARRAY(arena, Blob *, params.count);
  FOR_EACH (param, params) {
    Blob *blob = arguments[param_index] = blob_in_arena(arena, type_bytes(param->type));
    memset(blob->data, 0, blob->size);
    if (dtype_of(param) != DT_F32) continue;
    for (int64_t i = 0; i < elements_of(param); i++) ((float *)blob->data)[i] = 1 / (float)(2 + param_index + i);
  }
  return arguments;
}

/* getrusage() would count the parent's peak too. */
static long peak_resident_bytes(void) {
  char text[4096] = "";
  FILE *file = fopen("/proc/self/status", "r");
  if (!file) return 0;
  const char *found = fread(text, 1, sizeof text - 1, file) ? strstr(text, "VmHWM:") : NULL;
  (void)fclose(file);
  return found ? 1024 * strtol(found + strlen("VmHWM:"), NULL, 10) : 0;
}

static Status measure(void *arena) {
  Blob *bytecode = blob_in_arena(arena, MOST_BYTES);
  size_t size = fread(bytecode->data, 1, bytecode->size, stdin);
  Options options;
  Module *module = NULL;
  Program *program = NULL;
  int graphs = 0;
  clock_t start = clock();
  TRY(options_read(&(Setting){"tune", "off"}, 1, &options));
  TRY(bytecode_read(bytecode->data, size, &module));
  TRY(program_create(module, &options, &program));
  clock_t compiled = clock();
  TRY(program_visit(program, arguments_for(arena, module->main->params), NULL, count_graphs, &graphs));
  clock_t planned = clock();
  program_destroy(program);
  printf("%f %f %ld %d\n", (double)(compiled - start) / CLOCKS_PER_SEC, (double)(planned - compiled) / CLOCKS_PER_SEC,
         peak_resident_bytes(), graphs);
  return OK;
}

int main(void) {
  Arena arena = {0};
  Status status = arena_guard(measure, &arena);
  if (status) (void)fprintf(stderr, "%s\n", status_message(status));
  arena_clear(&arena);
  status_destroy(status);
  return status != OK;
}
