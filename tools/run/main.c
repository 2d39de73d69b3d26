/* jax-qnn-run: runs an exported binary, with nothing but libc and Qualcomm's libraries. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/text.h"
#include "command.h"
#include "inputs.h"
#include "model.h"
#include "outputs.h"
#include "qnn/probe.h"

#ifdef _WIN32
#include <windows.h>
/* after windows.h */
#include <shellapi.h>
#endif

enum { EXIT_USAGE = 2 };

typedef struct {
  Arena arena;
  int argc;
  char **argv;
  bool is_understood; /* the command line */
  Command command;
  Manifest manifest;
  const Function *function;
  void **inputs;
  Outputs outputs;
} Runner;

static void print_ports(Arena *arena, const char *kind, Ports ports) {
  FOR_EACH (port, ports) {
    printf("  %s %s: %s", kind, port.name, type_text(arena, port.dtype, port.shape));
    if (isfinite(port.low)) printf(", from %.0f to %.0f", port.low, port.high);
    printf("\n");
  }
}

static void print_info(Runner *r) {
  printf("For %s (Hexagon v%d), by QAIRT %s\n", r->manifest.soc, r->manifest.hexagon, r->manifest.qairt_version);
  FOR_EACH (function, r->manifest.functions) {
    printf("%s\n", function.name);
    print_ports(&r->arena, "input", function.inputs);
    print_ports(&r->arena, "output", function.outputs);
  }
}

static Status choose_function(Runner *r) {
  const char *wanted = r->command.function;
  Text names = {&r->arena};
  FOR_EACH (function, r->manifest.functions) {
    r->function = &r->manifest.functions.at[function_index];
    if (wanted ? !strcmp(wanted, function.name) : r->manifest.functions.count == 1) return OK;
    text_printf(&names, "%s%s", function_index ? ", " : "", function.name);
  }
  return status_error(STATUS_INVALID, "choose a function with --function; the binary has %s", text_string(&names));
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static Status launch(Runner *r, QnnSession *session, const char *clock) {
  int count = r->command.repeats;
  double *milliseconds = NEW_ARRAY(&r->arena, double, count);
  for (int i = 0; i < count; i++) {
    double start = os_seconds();
    TRY(qnn_session_execute(session, (const void *const *)r->inputs, r->outputs.data));
    milliseconds[i] = 1000 * (os_seconds() - start);
  }
  printf("%s: first %.3f ms", clock, milliseconds[0]);
  qsort(milliseconds, (size_t)count, sizeof *milliseconds, ascending);
  if (count > 1) printf(", least %.3f ms, median %.3f ms of %d", milliseconds[0], milliseconds[count / 2], count);
  printf("\n");
  return OK;
}

static void destroy_session(void *session) {
  qnn_session_destroy(session);
}

static Status load_and_launch(Runner *r, const Blob *binary) {
  TRY(model_find_libraries(&r->arena));
  Options options;
  TRY(options_read(r->command.settings.at, r->command.settings.count, &options));
  QnnTarget target = {BACKEND_HTP, options.chip, .power = options.power};
  options_destroy(&options);
  QnnLibraryInfo library;
  TRY(qnn_library_probe(BACKEND_HTP, &library));
  if (library.chip) target.chip = library.chip;
  if (!library.chip && !r->command.names_chip) TRY(chip_find(r->manifest.soc, &target.chip));
  TRY(model_check_machine(&r->manifest, target.chip, library.version));
  TRY(model_check_origin(&r->manifest, binary));
  if (library.is_simulator && r->manifest.shares_weights) {
    return status_error(STATUS_UNIMPLEMENTED,
                        "Qualcomm's simulator cannot load a binary with shared weights. Run it on a device, or export "
                        "it with share_weights=False.");
  }
  printf("%s on %s%s, QAIRT %s\n", r->function->name, library.is_simulator ? "the simulator of " : "",
         target.chip->name, library.version);
  double start = os_seconds();
  QnnSession *session = NULL;
  TRY(status_context(qnn_session_load(target, binary, &session), "%s, which was exported for %s", r->command.model,
                     r->manifest.soc));
  arena_defer(&r->arena, destroy_session, session);
  printf("load: %.3f ms\n", 1000 * (os_seconds() - start));
  return launch(r, session, library.is_simulator ? "simulator time, which says nothing of the NPU's" : "run, measured");
}

static Strings words_of(Runner *r) {
  Strings words = {0};
#ifdef _WIN32 /* argv is in the code page of the system */
  wchar_t **wide = CommandLineToArgvW(GetCommandLineW(), &r->argc);
  for (int i = 0; wide && i < r->argc; i++) PUSH(&r->arena, words, os_narrow(&r->arena, wide[i]));
#else
  for (int i = 0; i < r->argc; i++) PUSH(&r->arena, words, r->argv[i]);
#endif
  return words;
}

static Status run(void *context) {
  Runner *r = context;
  TRY(command_read(&r->arena, words_of(r), &r->command));
  r->is_understood = true;
  if (r->command.wants_help) {
    printf("%s", USAGE);
    return OK;
  }
  if (!path_exists(r->command.model)) return status_error(STATUS_NOT_FOUND, "there is no file %s", r->command.model);
  TRY(manifest_read(&r->arena, r->command.manifest, &r->manifest));
  if (r->command.wants_info) {
    print_info(r);
    return OK;
  }
  TRY(choose_function(r));
  Blob *binary = NULL;
  TRY(model_read(&r->arena, r->command.model, &r->manifest, r->function, &binary));
  TRY(inputs_read(&r->arena, &r->command, r->function, &r->inputs));
  TRY(outputs_prepare(&r->arena, &r->command, r->function, &r->outputs));
  TRY(load_and_launch(r, binary));
  return outputs_deliver(&r->outputs);
}

int main(int argc, char **argv) {
  Runner runner = {.argc = argc, .argv = argv};
  chip_set_prober(qnn_probe_chip);
  Status status = arena_guard(run, &runner);
  arena_clear(&runner.arena);
  qnn_prepare_to_exit();
  if (!status) return EXIT_SUCCESS;
  (void)fflush(stdout);
  (void)fprintf(stderr, "jax-qnn-run: %s\n%s", status_message(status), runner.is_understood ? "" : USAGE);
  status_destroy(status);
  return runner.is_understood ? EXIT_FAILURE : EXIT_USAGE;
}
