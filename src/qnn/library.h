/* Qualcomm's backend libraries: finding, loading and calling them, and turning their errors into ours. */
#pragma once

#include "qnn/abi.h"
#include "qnn/compile.h"

/* A loaded library with its backend. It lasts until the process ends. */
typedef struct {
  Backend kind;
  char *folder; /* the absolute one that holds the file */
  const char *version;
  const AbiFunctions *api;
  AbiHandle log, backend;
  const Chip *chip;      /* NULL unless it drives a real NPU, and the rest is only for such a one */
  char *offline_folder;  /* of the x86 library of the same release, if a worker can load that; see qnn/targets.h */
  bool uses_user_driver; /* its skel did not load, so it calls the copy of QNN that came with the NPU's driver */
} QnnLibrary;

/* Loads the backend's library from `root`, which may be NULL: the folder that holds it, a wheel's package, or an SDK.
 * The first success for a backend answers every later call. Safe from any thread. */
MUST_USE Status qnn_library_open(const char *root, Backend backend, const QnnLibrary **library);

/* NULL unless it has been loaded. */
const QnnLibrary *qnn_library_if_open(Backend backend);

/* Every call into a library, and of the functions below, is made between these two. They let one thread in at a time,
 * and gather the errors that QNN logs meanwhile. */
void qnn_enter(void);
bool qnn_try_enter(void); /* false if some thread, perhaps this one, has entered */
void qnn_leave(void);

/* OK for 0. Otherwise "QNN could not <action>", with the code and the errors logged since the previous check. */
MUST_USE Status qnn_check(AbiResult result, const char *action);

/* Frees every device and backend, for good. No context may be left. */
void qnn_libraries_close(void);

/* What a failure on a real NPU means. */
bool qnn_is_restart(AbiResult result);
bool qnn_is_out_of_memory(AbiResult result);

/* The device that stands for `chip`, or NULL for a backend without devices. It lasts until the process ends. */
MUST_USE Status qnn_library_device(const QnnLibrary *library, const Chip *chip, AbiHandle *device);

/* QNN validates nodes for the chip whose device was created last, whatever their context's. This makes that `chip`. */
MUST_USE Status qnn_library_validate_for(const QnnLibrary *library, const Chip *chip);

/* Passes each line that QNN logs, down to its level "info", to `hear`, until it is called with a zeroed listener. */
typedef struct {
  void (*hear)(void *context, const char *line);
  void *context;
} QnnListener;
void qnn_listen(const QnnLibrary *library, QnnListener next);
