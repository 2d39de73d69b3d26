/* Every option, as plain data. One table in options.c defines their names, values and defaults. */
#pragma once

#include <stdint.h>

#include "base/status.h"
#include "target/chips.h"
#include "target/faults.h"

/* The last runs nothing, so it is no option: it writes a graph as a DLC file. */
typedef enum { BACKEND_HTP, BACKEND_GPU, BACKEND_CPU, BACKEND_IR } Backend;
typedef enum { PLACEMENT_AUTO, PLACEMENT_ALL, PLACEMENT_STRICT, PLACEMENT_HOST } Placement;
typedef enum { VERIFY_FIRST, VERIFY_ALWAYS, VERIFY_OFF } Verify;
typedef enum { TUNE_QUICK, TUNE_FULL, TUNE_OFF } Tune;
typedef enum {
  POWER_BURST,
  POWER_SUSTAINED_HIGH_PERFORMANCE,
  POWER_HIGH_PERFORMANCE,
  POWER_BALANCED,
  POWER_LOW_BALANCED,
  POWER_HIGH_POWER_SAVER,
  POWER_POWER_SAVER,
  POWER_LOW_POWER_SAVER,
  POWER_EXTREME_POWER_SAVER,
  POWER_DEFAULT,
} Power;

/* The options of one function. */
typedef struct {
  Backend backend;
  const Chip *chip;
  Placement placement;
  Verify verify;
  Tune tune;
  Power power;
  int vtcm_mb;        /* 0 for the chip's size */
  double context_mb;  /* the most weights in one graph; 0 for any */
  bool is_for_export; /* the arguments then outlive the plan, and do not change meanwhile */
  FaultSet skipped_workarounds;
  uint64_t schedule_seed; /* as Schedule.seed */
  const char *schedule;   /* each graph's answers, with ";" between, or NULL. It stays valid as `dump` does */
  const char *dump;       /* a folder, or NULL. It stays valid until the process ends */
  /* NULL to guess which arguments are weights; otherwise '1' (freeze) or '0' for each argument of the program that is
   * not jax.const. Owned by the options. */
  char *frozen;
} Options;

/* One option as the user gave it. The name has no prefix. */
typedef struct {
  const char *name, *value;
} Setting;

/* Reads the defaults, then each JAX_QNN_NAME of the environment, then `settings`. A setting of a per-process option
 * holds for the rest of the process. A failure names the option, and lists what is valid. It captures the
 * environment (see base/os.h), so the plugin's own threads must not call it. */
MUST_USE Status options_read(const Setting *settings, int count, Options *options);
void options_destroy(Options *options);

/* The name of each option that users may set; NULL past the last. */
const char *option_name(int index);

/* The options of the process, from the settings and the environment as last captured, with a leading ~ expanded. Each
 * is NULL when off or not found. The strings stay valid until the process ends. Safe from any thread. */
const char *options_library_dir(void);
const char *options_cache_dir(void);

/* Names the folder to take the libraries from when neither an option nor QNN_SDK_ROOT gives one. */
MUST_USE Status options_set_fallback_library_dir(const char *folder);
