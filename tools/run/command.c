#include "command.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_REPEATS = 1000000 };

const char USAGE[] =
    "usage: jax-qnn-run MODEL [[NAME=]INPUT ...] [options]\n"
    "\n"
    "Runs a bundle or a context binary from jax_qnn.export, and prints how long that took.\n"
    "Each input is a .npy or raw file. Those without a name go in the manifest's order.\n"
    "State starts as zeros, unless it is given by name, and is carried from run to run.\n"
    "\n"
    "  --output FOLDER       write each output there, as NAME.npy\n"
    "  --function NAME       which one to run, if the binary has several\n"
    "  --repeat N            run it N times (default: 1)\n"
    "  --info                list the functions, inputs and outputs, and run nothing\n"
    "  --manifest FILE       default: MODEL.json\n"
    "  --library-dir FOLDER  where QNN's libraries are\n"
    "  --soc CHIP            the chip to simulate (default: the binary's)\n"
    "  --power MODE          the clock vote (default: burst)\n"
    "  --npu WHEN            required (the default), preferred or off; else the host runs a bundle's graphs\n"
    "  --no-checks           accept inputs and outputs that are out of range\n";

static Status set_option(Arena *arena, Command *command, const char *name, const char *value) {
  if (!strcmp(name, "output")) {
    command->output_folder = value;
  } else if (!strcmp(name, "function")) {
    command->function = value;
  } else if (!strcmp(name, "manifest")) {
    PUSH(arena, command->model_options, (JaxQnnOption){"manifest", value});
  } else if (!strcmp(name, "library-dir")) {
    PUSH(arena, command->runtime_options, (JaxQnnOption){"library_dir", value});
  } else if (!strcmp(name, "soc") || !strcmp(name, "power") || !strcmp(name, "npu")) {
    PUSH(arena, command->runtime_options, (JaxQnnOption){name, value});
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
  *command = (Command){.repeats = 1};
  for (int i = 1; i < words.count; i++) {
    const char *word = words.at[i];
    if (!strcmp(word, "--help") || !strcmp(word, "-h")) {
      command->wants_help = true;
    } else if (!strcmp(word, "--info")) {
      command->wants_info = true;
      PUSH(arena, command->model_options, (JaxQnnOption){"checksums", "off"});
    } else if (!strcmp(word, "--no-checks")) {
      PUSH(arena, command->runtime_options, (JaxQnnOption){"checks", "off"});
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
  PUSH(arena, command->runtime_options, (JaxQnnOption){0});
  PUSH(arena, command->model_options, (JaxQnnOption){0});
  return OK;
}
