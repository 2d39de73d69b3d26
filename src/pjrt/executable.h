/* A compiled function. One reference-counted object serves as both PJRT's executable and its loaded executable. */
#pragma once

#include "base/digest.h"
#include "pjrt/client.h"
#include "pjrt/workload.h"
#include "runtime/program.h"

/* The parameters or the results, as the parallel arrays that PJRT asks for. */
typedef struct {
  size_t count;
  int *element_types;
  int64_t *dims; /* all shapes, one after another */
  size_t *ranks;
  const void **layouts;
  MemoryKind *memory_kinds;
  const char **memory_names;
  size_t *memory_name_lengths;
  int64_t bytes;
} Signature;

typedef struct {
  atomic_int references;
  atomic_bool is_deleted;
  Arena arena;
  Device *device; /* a queued run must not use it, since it may outlive the client */
  Program *program;
  Chars bytecode, compile_options; /* as given, for as_text() and serialization */
  char fingerprint[33];
  Signature parameters, results;
  bool ignores_layouts; /* the program asked for one that is not row-major */
  Workload workload;
  NamedValue costs[2];
} Executable;

MUST_USE Status executable_create(Client *client, Chars bytecode, Chars compile_options, Executable **executable);
Executable *executable_retain(Executable *executable);
void executable_release(Executable *executable); /* accepts NULL */

/* Identifies what an executable is made from. */
Digest source_digest(Chars bytecode, Chars compile_options);
