/* Runs passes on a program, for the Python tests.
 *
 *   run_passes FOLDER FROZEN PASS...
 *
 * FOLDER holds `program`, as bytecode, and `arguments`, their bytes one after another. The first FROZEN arguments are
 * frozen. It verifies the IR after each pass, and prints the last. Then it writes the host's results for the first IR
 * to `before`, and for the last to `after`.
 *
 * A PASS is one of passes/passes.def, or `all` for those as the compiler runs them; `simplify`; `expand_raised`; or
 * `legalize=N`, which places all that the NPU can take, and legalizes that with answer N to each of the tuner's
 * questions. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "bytecode/read.h"
#include "host/host.h"
#include "ir/print.h"
#include "ir/verify.h"
#include "lower/legalize/legalize.h"
#include "lower/lower.h"
#include "passes/passes.h"
#include "passes/pipeline.h"
#include "passes/place.h"

typedef struct {
  Arena arena;
  Module *module;
  const char *folder;
  long frozen;
  char **passes;
} Job;

static FILE *open_file(Job *job, const char *name, const char *mode) {
  return fopen(arena_printf(&job->arena, "%s/%s", job->folder, name), mode);
}

/* Fills each of `blobs` in turn from the file. */
static Status read_file(Job *job, const char *name, Blob **blobs, int count) {
  FILE *file = open_file(job, name, "rb");
  if (!file) return status_error(STATUS_NOT_FOUND, "cannot open %s", name);
  int filled = 0;
  while (filled < count && fread(blobs[filled]->data, 1, blobs[filled]->size, file) == blobs[filled]->size) filled++;
  (void)fclose(file);
  return filled == count ? OK : status_error(STATUS_INVALID, "%s is too short", name);
}

static Status read_program(Job *job) {
  struct stat about = {0};
  (void)stat(arena_printf(&job->arena, "%s/program", job->folder), &about);
  Blob *bytes = blob_in_arena(&job->arena, (size_t)about.st_size);
  TRY(read_file(job, "program", &bytes, 1));
  return bytecode_read(bytes->data, bytes->size, &job->module);
}

static Status write_results(Job *job, const Region *region, Blob *const *arguments, const char *name) {
  Blob **inputs = NEW_ARRAY(&job->arena, Blob *, region->params.count);
  Blob **results = NEW_ARRAY(&job->arena, Blob *, region->results.count);
  HostProgram *program = NULL;
  TRY(host_compile(region, &program));
  for (int i = 0; i < region->params.count; i++) inputs[i] = blob_retain(arguments[i]);
  Status status = host_run(program, NULL, inputs, results);
  host_program_destroy(program);
  TRY(status);
  FILE *file = open_file(job, name, "wb");
  for (int i = 0; i < region->results.count; i++) {
    if (file) (void)fwrite(results[i]->data, 1, type_bytes(region->results.at[i]->type), file);
    blob_release(results[i]);
  }
  return file && fclose(file) == 0 ? OK : status_error(STATUS_UNKNOWN, "cannot write %s", name);
}

static const char *refusal(void *context, const Node *node) {
  (void)context;
  return lower_refusal(node);
}

static bool legalize_launch(Rewriter *rewriter, const Node *node) {
  if (node->op != OP_LAUNCH) return false;
  Builder *b = &rewriter->builder;
  Target target = {BACKEND_HTP, .release = NOT_FIXED, .has_floats = true, .has_16_bit_weights = true};
  const Region *legal = legalize(b->arena, node->regions.at[0], &target, rewriter->context);
  return rewrite_replace_all(rewriter, node->results, build_inline(b, legal, rewritten_all(rewriter, node->operands)));
}

static const Region *place_and_legalize(Arena *arena, const Region *region, int answer) {
  Placed placed = place(arena, region, (PlacementRules){.takes_all = true, .refusal = refusal, .is_strict = true});
  return rewrite_region(arena, placed.region, legalize_launch, &(Scheduler){arena, {.other_answer = answer}});
}

static Status apply(Arena *arena, const char *name, const Region **region) {
  static const char LEGALIZE[] = "legalize=";
  const Region *given = *region;
  *region = NULL;
  if (!strcmp(name, "all"))
    TRY(run_program_passes(arena, given, NEW_ARRAY(arena, Blob *, given->params.count), /*skipped=*/0, NULL, region));
  if (!strcmp(name, "simplify")) *region = simplify(arena, given);
  if (!strcmp(name, "expand_raised")) *region = expand_raised(arena, given);
  if (!strncmp(name, LEGALIZE, strlen(LEGALIZE)))
    *region = place_and_legalize(arena, given, (int)strtol(name + strlen(LEGALIZE), NULL, 10));
  FOR_EACH (pass, program_passes()) {
    if (!strcmp(name, pass.name)) *region = pass.run(arena, given);
  }
  if (!*region) return status_error(STATUS_INVALID, "no pass is named %s", name);
  return status_context(region_verify(*region), "after %s", name);
}

static Status run(void *context) {
  Job *job = context;
  TRY(read_program(job));
  const Region *original = job->module->main;
  Blob **arguments = NEW_ARRAY(&job->arena, Blob *, original->params.count);
  FOR_EACH (param, original->params) arguments[param->index] = blob_in_arena(&job->arena, type_bytes(param->type));
  TRY(read_file(job, "arguments", arguments, original->params.count));
  Blob **frozen = NEW_ARRAY(&job->arena, Blob *, original->params.count);
  for (int i = 0; i < job->frozen; i++) frozen[i] = arguments[i];
  const Region *region = freeze(&job->arena, original, frozen);
  for (char **name = job->passes; *name; name++) TRY(apply(&job->arena, *name, &region));
  Text text = {&job->arena};
  print_region(&text, region);
  (void)fputs(text_string(&text), stdout);
  TRY(write_results(job, original, arguments, "before"));
  return write_results(job, region, arguments, "after");
}

int main(int count, char **words) {
  if (count < 3) return 2;
  Job job = {.folder = words[1], .frozen = strtol(words[2], NULL, 10), .passes = words + 3};
  Status status = arena_guard(run, &job);
  if (status) (void)fprintf(stderr, "%s\n", status_message(status));
  int code = status != OK;
  status_destroy(status);
  arena_clear(&job.arena);
  module_destroy(job.module);
  return code;
}
