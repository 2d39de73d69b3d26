#include "target/options.h"

#include <ctype.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/map.h"
#include "base/os.h"
#include "base/text.h"
#include "target/folders.h"

static const char VARIABLE_PREFIX[] = "JAX_QNN_";
enum { LARGEST_VTCM_MB = 1024 };

typedef enum {
  OPTION_BACKEND,
  OPTION_SOC,
  OPTION_PLACEMENT,
  OPTION_VERIFY,
  OPTION_TUNE,
  OPTION_POWER,
  OPTION_VTCM_MB,
  OPTION_LIBRARY_DIR,
  OPTION_CACHE_DIR,
  OPTION_LOG,
  OPTION_DUMP,
  OPTION_SKIP_WORKAROUNDS,
  OPTION_SCHEDULE_SEED,
  OPTION_SCHEDULE,
  OPTION_CONTEXT_MB,
  OPTION_FROZEN, /* how jax_qnn.jit passes frozen_argnums; it and what follows are not for users */
  OPTION_COUNT
} OptionId;

#define CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Choices stand in the order of their enum. */
static const struct {
  const char *name;
  const char *fallback; /* NULL where the default is worked out */
  const char *const *choices;
  bool is_per_process;
} OPTIONS[OPTION_COUNT] = {
    [OPTION_BACKEND] = {"backend", "htp", CHOICES("htp", "gpu", "cpu")},
    [OPTION_SOC] = {"soc"},
    [OPTION_PLACEMENT] = {"placement", "auto", CHOICES("auto", "all", "strict", "host")},
    [OPTION_VERIFY] = {"verify", "first", CHOICES("first", "always", "off")},
    [OPTION_TUNE] = {"tune", "quick", CHOICES("quick", "full", "off")},
    [OPTION_POWER] = {"power", "burst",
                      CHOICES("burst", "sustained_high_performance", "high_performance", "balanced", "low_balanced",
                              "high_power_saver", "power_saver", "low_power_saver", "extreme_power_saver", "default")},
    [OPTION_VTCM_MB] = {"vtcm_mb", "0"},
    [OPTION_LIBRARY_DIR] = {"library_dir", .is_per_process = true},
    [OPTION_CACHE_DIR] = {"cache_dir", .is_per_process = true},
    [OPTION_LOG] = {"log", "warning", CHOICES("error", "warning", "info", "debug"), .is_per_process = true},
    [OPTION_DUMP] = {"dump", ""},
    [OPTION_SKIP_WORKAROUNDS] = {"skip_workarounds", ""},
    [OPTION_SCHEDULE_SEED] = {"schedule_seed", ""},
    [OPTION_SCHEDULE] = {"schedule", ""},
    [OPTION_CONTEXT_MB] = {"context_mb", "600"},
    [OPTION_FROZEN] = {"frozen"},
};

/* The per-process options that a setting has fixed. */
static _Atomic(const char *) fixed_values[OPTION_COUNT];
static _Atomic(const char *) fallback_library_dir;

const char *option_name(int index) {
  return index >= 0 && index < OPTION_FROZEN ? OPTIONS[index].name : NULL;
}

/* Returns a copy that lasts as long as the process, the same one for equal strings. NULL without memory. */
static const char *intern(const char *string) {
  typedef struct Interned {
    struct Interned *next;
    char chars[];
  } Interned;
  static _Atomic(Interned *) newest;

  for (const Interned *known = newest; known; known = known->next) {
    if (strcmp(known->chars, string) == 0) return known->chars;
  }
  size_t size = strlen(string) + 1;
  Interned *added = malloc(sizeof *added + size);
  if (!added) return NULL;
  memcpy(added->chars, string, size);
  added->next = newest;
  while (!atomic_compare_exchange_weak(&newest, &added->next, added)) {
  }
  return added->chars;
}

static char *trimmed(Arena *arena, const char *string) {
  while (isspace((unsigned char)*string)) string++;
  size_t length = strlen(string);
  while (length > 0 && isspace((unsigned char)string[length - 1])) length--;
  return arena_printf(arena, "%.*s", (int)length, string);
}

static char *variable_name(Arena *arena, OptionId id) {
  char *name = arena_printf(arena, "%s%s", VARIABLE_PREFIX, OPTIONS[id].name);
  for (char *letter = name; *letter; letter++) *letter = ascii_upper(*letter);
  return name;
}

/* What holds for an option when a function does not set it. An empty variable counts as unset. */
static const char *ambient_value(Arena *arena, OptionId id) {
  const char *fixed = fixed_values[id];
  if (fixed) return fixed;
  const char *variable = os_variable(arena, variable_name(arena, id));
  const char *value = trimmed(arena, variable ? variable : "");
  return *value ? value : OPTIONS[id].fallback;
}

static Status check_variables(Arena *arena) {
  Strings names = os_variable_names(arena);
  FOR_EACH (name, names) {
    if (strncmp(name, VARIABLE_PREFIX, strlen(VARIABLE_PREFIX)) != 0) continue;
    Text valid = {arena};
    bool is_known = false;
    for (OptionId id = 0; id < OPTION_FROZEN; id++) {
      is_known |= strcmp(name, variable_name(arena, id)) == 0;
      text_printf(&valid, "%s%s", id ? ", " : "", variable_name(arena, id));
    }
    if (!is_known) {
      return status_error(STATUS_INVALID, "unknown environment variable %s; the valid ones are %s", name,
                          text_string(&valid));
    }
  }
  return OK;
}

static Status find_option(Arena *arena, const char *name, OptionId *found) {
  Text valid = {arena};
  for (OptionId id = 0; id < OPTION_COUNT; id++) {
    *found = id;
    if (strcmp(name, OPTIONS[id].name) == 0) return OK;
    if (option_name((int)id)) text_printf(&valid, "%s%s", id ? ", " : "", OPTIONS[id].name);
  }
  return status_error(STATUS_INVALID, "unknown option '%s'; the valid ones are %s", name, text_string(&valid));
}

static Status find_choice(Arena *arena, OptionId id, const char *value, int *choice) {
  Text valid = {arena};
  for (*choice = 0; OPTIONS[id].choices[*choice]; ++*choice) {
    if (ascii_equal_in_any_case(value, OPTIONS[id].choices[*choice])) return OK;
    text_printf(&valid, "%s%s", *choice ? ", " : "", OPTIONS[id].choices[*choice]);
  }
  return status_error(STATUS_INVALID, "option %s: unknown value '%s'; the valid ones are %s", OPTIONS[id].name, value,
                      text_string(&valid));
}

static Status parse_vtcm(const char *value, const Chip *chip, int *megabytes) {
  int limit = chip->vtcm_mb ? chip->vtcm_mb : LARGEST_VTCM_MB;
  char *end = NULL;
  long number = strtol(value, &end, 10);
  if (end == value || *end || number < 0 || number > limit) {
    return status_error(STATUS_INVALID,
                        "option vtcm_mb: unknown value '%s'; the valid ones on %s are the whole numbers from 1 to %d, "
                        "and 0 for all that the chip has",
                        value, chip->name, limit);
  }
  *megabytes = (int)number;
  return OK;
}

static Status parse_context_mb(const char *value, double *megabytes) {
  char *end = NULL;
  long number = strtol(value, &end, 10);
  if (end == value || *end || number < 0) {
    return status_error(STATUS_INVALID,
                        "option context_mb: unknown value '%s'; the valid ones are the whole numbers from 1 on, and 0 "
                        "for no limit",
                        value);
  }
  *megabytes = (double)number;
  return OK;
}

typedef struct {
  Arena arena;
  const Setting *settings;
  int count;
  Options *options;
  const char *values[OPTION_COUNT];
  bool is_set[OPTION_COUNT];
} Reading;

static Status gather_values(Reading *reading) {
  Arena *arena = &reading->arena;
  TRY(check_variables(arena));
  for (OptionId id = 0; id < OPTION_FROZEN; id++) reading->values[id] = ambient_value(arena, id);
  for (int i = 0; i < reading->count; i++) {
    OptionId id = 0;
    TRY(find_option(arena, reading->settings[i].name, &id));
    reading->values[id] = trimmed(arena, reading->settings[i].value);
    reading->is_set[id] = true;
  }
  return OK;
}

static Status fix_process_options(const Reading *reading) {
  for (OptionId id = 0; id < OPTION_COUNT; id++) {
    if (!OPTIONS[id].is_per_process || !reading->is_set[id]) continue;
    const char *kept = intern(reading->values[id]);
    if (!kept) return status_out_of_memory();
    fixed_values[id] = *kept ? kept : NULL;
  }
  return OK;
}

static Status read_guarded(void *context) {
  Reading *reading = context;
  const char **values = reading->values;
  TRY(gather_values(reading));
  int chosen[OPTION_COUNT] = {0};
  for (OptionId id = 0; id < OPTION_COUNT; id++) {
    if (OPTIONS[id].choices) TRY(find_choice(&reading->arena, id, values[id], &chosen[id]));
  }
  Options options = {
      .backend = (Backend)chosen[OPTION_BACKEND],
      .chip = chip_default(),
      .placement = (Placement)chosen[OPTION_PLACEMENT],
      .verify = (Verify)chosen[OPTION_VERIFY],
      .tune = (Tune)chosen[OPTION_TUNE],
      .power = (Power)chosen[OPTION_POWER],
  };
  if (chip_needs_probe(values[OPTION_SOC])) TRY(fix_process_options(reading)); /* the probe loads from library_dir */
  if (values[OPTION_SOC]) TRY(status_context(chip_find(values[OPTION_SOC], &options.chip), "option soc"));
  TRY(parse_vtcm(values[OPTION_VTCM_MB], options.chip, &options.vtcm_mb));
  TRY(parse_context_mb(values[OPTION_CONTEXT_MB], &options.context_mb));
  TRY(status_context(faults_parse(values[OPTION_SKIP_WORKAROUNDS], &options.skipped_workarounds),
                     "option skip_workarounds"));
  if (*values[OPTION_SCHEDULE_SEED]) options.schedule_seed = hash_string(0, values[OPTION_SCHEDULE_SEED]);
  if (*values[OPTION_SCHEDULE]) {
    options.schedule = intern(values[OPTION_SCHEDULE]);
    if (!options.schedule) return status_out_of_memory();
  }
  if (*values[OPTION_DUMP]) {
    options.dump = intern(os_expand_home(&reading->arena, values[OPTION_DUMP]));
    if (!options.dump) return status_out_of_memory();
  }
  const char *frozen = values[OPTION_FROZEN];
  if (frozen && frozen[strspn(frozen, "01")]) return status_error(STATUS_INVALID, "use frozen_argnums, not frozen");

  TRY(fix_process_options(reading));
  log_set_level((LogLevel)chosen[OPTION_LOG]);
  options.frozen = frozen ? strdup(frozen) : NULL;
  if (frozen && !options.frozen) return status_out_of_memory();
  *reading->options = options;
  return OK;
}

Status options_read(const Setting *settings, int count, Options *options) {
  TRY(os_capture_environment());
  Reading reading = {.settings = settings, .count = count, .options = options};
  Status status = arena_guard(read_guarded, &reading);
  arena_clear(&reading.arena);
  return status;
}

void options_destroy(Options *options) {
  free(options->frozen);
  options->frozen = NULL;
}

typedef struct {
  Arena arena;
  OptionId id;
  const char *folder;
} FolderSearch;

static const char *library_folder(Arena *arena) {
  const char *named = ambient_value(arena, OPTION_LIBRARY_DIR);
  if (named) return os_expand_home(arena, named);
  const char *sdk = os_variable(arena, "QNN_SDK_ROOT");
  const char *found = sdk ? sdk_library_folder(arena, os_expand_home(arena, sdk)) : NULL;
  if (!found) found = sdk_library_folder(arena, fallback_library_dir);
  return found ? found : fallback_library_dir;
}

static const char *cache_folder(Arena *arena) {
  const char *folder = ambient_value(arena, OPTION_CACHE_DIR);
  if (!folder) folder = user_cache_folder(arena);
  if (!folder || ascii_equal_in_any_case(folder, "off")) return NULL;
  return os_expand_home(arena, folder);
}

static Status find_folder_guarded(void *context) {
  FolderSearch *search = context;
  const char *folder = search->id == OPTION_LIBRARY_DIR ? library_folder(&search->arena) : cache_folder(&search->arena);
  search->folder = folder ? intern(folder) : NULL;
  return OK;
}

static const char *find_folder(OptionId id) {
  FolderSearch search = {.id = id};
  status_destroy(arena_guard(find_folder_guarded, &search));
  arena_clear(&search.arena);
  return search.folder;
}

const char *options_library_dir(void) {
  return find_folder(OPTION_LIBRARY_DIR);
}

const char *options_cache_dir(void) {
  return find_folder(OPTION_CACHE_DIR);
}

Status options_set_fallback_library_dir(const char *folder) {
  const char *kept = intern(folder);
  if (!kept) return status_out_of_memory();
  fallback_library_dir = kept;
  return OK;
}
