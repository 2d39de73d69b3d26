/* jax-qnn-run: runs an exported binary, with nothing but libc and Qualcomm's libraries. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "arrays.h"
#include "base/files.h"
#include "base/text.h"
#include "command.h"
#include "model.h"
#include "whole_file.h"

#ifdef _WIN32
#include <windows.h>
/* after windows.h */
#include <shellapi.h>
#endif

enum { EXIT_USAGE = 2 };
static const double LARGEST_HALF = 65504;

typedef struct {
  Arena arena;
  int argc;
  char **argv;
  bool is_understood; /* the command line */
  Command command;
  Manifest manifest;
  const Function *function;
  void **inputs, **outputs; /* the checks follow the outputs */
  StagedFile **files;       /* NULL, or one for each output */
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

/* ---- Inputs and outputs ---- */

static const char *port_names(Arena *arena, Ports ports) {
  Text names = {arena};
  FOR_EACH (port, ports) text_printf(&names, "%s%s", port_index ? ", " : "", port.name);
  return text_string(&names);
}

/* The position of the input that "NAME=FILE" names, or -1. */
static int named_input(Ports inputs, const char *word) {
  FOR_EACH (port, inputs) {
    size_t length = strlen(port.name);
    if (!strncmp(word, port.name, length) && word[length] == '=') return port_index;
  }
  return -1;
}

static Status assign_paths(Runner *r, const char **paths) {
  Ports ports = r->function->inputs;
  const char *names = port_names(&r->arena, ports);
  if (r->command.inputs.count != ports.count) {
    return status_error(STATUS_INVALID, "%s takes %d inputs (%s), and got %d", r->function->name, ports.count, names,
                        r->command.inputs.count);
  }
  FOR_EACH (word, r->command.inputs) {
    int named = named_input(ports, word);
    if (named >= 0 && paths[named])
      return status_error(STATUS_INVALID, "input %s is given twice", ports.at[named].name);
    if (named >= 0) paths[named] = strchr(word, '=') + 1;
  }
  int next = 0;
  FOR_EACH (word, r->command.inputs) {
    if (named_input(ports, word) >= 0) continue;
    if (strchr(word, '=') && !path_exists(word))
      return status_error(STATUS_INVALID, "%s names no input and no file; the inputs are %s", word, names);
    while (paths[next]) next++;
    paths[next] = word;
  }
  return OK;
}

/* The NPU turns what it cannot hold into finite, wrong numbers. */
static Status check_input(const Port *port, const void *data) {
  bool is_float = port->tensor.type == QNN_FLOAT32;
  double low = is_float ? -LARGEST_HALF : port->low;
  double high = is_float ? LARGEST_HALF : port->high;
  for (int64_t i = 0, count = ints_product(port->shape); i < count; i++) {
    double number = array_element(&port->tensor, data, i);
    if (number >= low && number <= high) continue;
    return status_error(STATUS_INVALID, "element %" PRId64 " is %.9g, outside the range of %.0f to %.0f that %s", i,
                        number, low, high,
                        is_float ? "the NPU can hold" : "the export assumed; see ranges= of jax_qnn.export");
  }
  return OK;
}

static void *room_for(Runner *r, const QnnTensor *tensor) {
  return blob_in_arena(&r->arena, qnn_tensor_bytes(tensor))->data;
}

static Status read_inputs(Runner *r) {
  Ports ports = r->function->inputs;
  const char **paths = NEW_ARRAY(&r->arena, const char *, ports.count);
  TRY(assign_paths(r, paths));
  r->inputs = NEW_ARRAY(&r->arena, void *, ports.count);
  FOR_EACH (port, ports) {
    Status status = array_read(&r->arena, paths[port_index], &port, &r->inputs[port_index]);
    if (!status && !r->command.skips_checks) status = check_input(&port, r->inputs[port_index]);
    TRY(status_context(status, "input %s", port.name));
    r->inputs[port_index] = array_to_stored(&r->arena, &port, r->inputs[port_index]);
  }
  return OK;
}

/* The files are opened before the run, so that a bad folder costs none. */
static Status prepare_outputs(Runner *r) {
  Ports outputs = r->function->outputs;
  r->outputs = NEW_ARRAY(&r->arena, void *, outputs.count + r->function->checks.count);
  FOR_EACH (port, outputs) r->outputs[port_index] = room_for(r, &port.stored);
  FOR_EACH (port, r->function->checks) r->outputs[outputs.count + port_index] = room_for(r, &port.stored);
  if (!r->command.output_folder) return OK;
  r->files = NEW_ARRAY(&r->arena, StagedFile *, outputs.count);
  FOR_EACH (port, outputs) {
    TRY(staged_open(&r->arena, arena_printf(&r->arena, "%s/%s.npy", r->command.output_folder, port.name),
                    &r->files[port_index]));
  }
  return OK;
}

static void convert_outputs(Runner *r, Ports ports, void **data) {
  FOR_EACH (port, ports) data[port_index] = array_from_stored(&r->arena, &port, data[port_index]);
}

static Status check_outputs(const Runner *r) {
  Ports outputs = r->function->outputs;
  FOR_EACH (check, r->function->checks) {
    double extreme = array_element(&check.tensor, r->outputs[outputs.count + check_index], 0);
    if (extreme >= check.low && extreme <= check.high) continue;
    return status_error(STATUS_INVALID, "%s: %s", check.source, check.failure);
  }
  FOR_EACH (port, outputs) {
    for (int64_t i = 0, count = port.tensor.type == QNN_INT32 ? 0 : ints_product(port.shape); i < count; i++) {
      if (fabs(array_element(&port.tensor, r->outputs[port_index], i)) < LARGEST_HALF) continue;
      return status_error(STATUS_INVALID,
                          "output %s overflowed at element %" PRId64 ": the NPU holds numbers up to 65504", port.name,
                          i);
    }
  }
  return OK;
}

static Status give_outputs(Runner *r) {
  FOR_EACH (port, r->function->outputs) {
    const void *data = r->outputs[port_index];
    int64_t top = 0;
    for (int64_t i = 0, count = ints_product(port.shape); i < count; i++) {
      if (array_element(&port.tensor, data, i) > array_element(&port.tensor, data, top)) top = i;
    }
    printf("%s: %s, largest %g at %" PRId64, port.name,
           type_text(&r->arena, qnn_type_name(port.tensor.type), port.shape), array_element(&port.tensor, data, top),
           top);
    printf(r->files ? ", in %s\n" : "\n", r->files ? r->files[port_index]->path : "");
    if (!r->files) continue;
    array_write(&r->arena, r->files[port_index]->stream, &port, data);
    TRY(staged_commit(r->files[port_index]));
  }
  return OK;
}

/* ---- Running ---- */

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static Status launch(Runner *r, QnnSession *session, const char *clock) {
  int count = r->command.repeats;
  double *milliseconds = NEW_ARRAY(&r->arena, double, count);
  for (int i = 0; i < count; i++) {
    double start = os_seconds();
    TRY(qnn_session_execute(session, (const void *const *)r->inputs, r->outputs));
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
  TRY(read_inputs(r));
  TRY(prepare_outputs(r));
  TRY(load_and_launch(r, binary));
  convert_outputs(r, r->function->outputs, r->outputs);
  convert_outputs(r, r->function->checks, r->outputs + r->function->outputs.count);
  if (!r->command.skips_checks) TRY(check_outputs(r));
  return give_outputs(r);
}

int main(int argc, char **argv) {
  Runner runner = {.argc = argc, .argv = argv};
  Status status = arena_guard(run, &runner);
  arena_clear(&runner.arena);
  qnn_prepare_to_exit();
  if (!status) return EXIT_SUCCESS;
  (void)fflush(stdout);
  (void)fprintf(stderr, "jax-qnn-run: %s\n%s", status_message(status), runner.is_understood ? "" : USAGE);
  status_destroy(status);
  return runner.is_understood ? EXIT_FAILURE : EXIT_USAGE;
}
