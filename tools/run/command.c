#include "command.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_REPEATS = 1000000 };

const char USAGE[] =
    "usage: jax-qnn-run MODEL [[NAME=]INPUT ...] [options]\n"
    "\n"
    "Runs a context binary from jax_qnn.export on the NPU, or on its simulator, and prints how long that took.\n"
    "Each input is a .npy or raw file. Those without a name go in the manifest's order.\n"
    "\n"
    "  --output FOLDER       write each output there, as NAME.npy\n"
    "  --function NAME       which one to run, if the binary has several\n"
    "  --repeat N            run it N times (default: 1)\n"
    "  --info                list the functions, inputs and outputs, and run nothing\n"
    "  --manifest FILE       default: MODEL.json\n"
    "  --library-dir FOLDER  where QNN's libraries are\n"
    "  --soc CHIP            the chip to simulate (default: the binary's)\n"
    "  --power MODE          the clock vote (default: burst)\n"
    "  --no-checks           accept inputs and outputs that are out of range\n";

static Status set_option(Arena *arena, Command *command, const char *name, const char *value) {
  if (!strcmp(name, "output")) {
    command->output_folder = value;
  } else if (!strcmp(name, "function")) {
    command->function = value;
  } else if (!strcmp(name, "manifest")) {
    command->manifest = value;
  } else if (!strcmp(name, "library-dir")) {
    PUSH(arena, command->settings, (Setting){"library_dir", value});
  } else if (!strcmp(name, "soc") || !strcmp(name, "power")) {
    PUSH(arena, command->settings, (Setting){name, value});
    command->names_chip |= !strcmp(name, "soc");
  } else if (!strcmp(name, "repeat")) {
    char *end = NULL;
    long repeats = strtol(value ? value : "", &end, 10);
    if (*end || repeats < 1 || repeats > MOST_REPEATS)
      return status_error(STATUS_INVALID, "--repeat takes a number from 1 to %d", MOST_REPEATS);
    command->repeats = (int)repeats;
  } else {
    return status_error(STATUS_INVALID, "there is no option --%s", name);
  }
  return value && *value ? OK : status_error(STATUS_INVALID, "--%s needs a value", name);
}

Status command_read(Arena *arena, Strings words, Command *command) {
  *command = (Command){.repeats = 1, .names_chip = os_variable(arena, "JAX_QNN_SOC") != NULL};
  for (int i = 1; i < words.count; i++) {
    const char *word = words.at[i];
    if (!strcmp(word, "--help") || !strcmp(word, "-h")) {
      command->wants_help = true;
    } else if (!strcmp(word, "--info")) {
      command->wants_info = true;
    } else if (!strcmp(word, "--no-checks")) {
      command->skips_checks = true;
    } else if (!strncmp(word, "--", 2)) {
      int length = (int)strcspn(word, "=");
      const char *value = word[length] ? word + length + 1 : NULL;
      if (!value && i + 1 < words.count) value = words.at[++i];
      TRY(set_option(arena, command, arena_printf(arena, "%.*s", length - 2, word + 2), value));
    } else if (command->model) {
      PUSH(arena, command->inputs, word);
    } else {
      command->model = word;
    }
  }
  if (!command->model) return command->wants_help ? OK : status_error(STATUS_INVALID, "name the binary to run");
  if (!command->manifest) command->manifest = arena_printf(arena, "%s.json", command->model);
  return OK;
}
