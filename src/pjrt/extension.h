/* Our own extension of the API, first in its list, which python/jax_qnn/_native.py mirrors and calls through ctypes.
 * Every function is safe from any thread. */
#pragma once

#include "base/log.h"
#include "pjrt/abi.h"
#include "pjrt/callback.h"
#include "pjrt/inspection.h"
#include "pjrt/library.h"
#include "target/options.h"

/* Changes whenever the struct below does. */
enum { JAX_QNN_EXTENSION_VERSION = 10 };

typedef struct {
  Extension base;
  int version;

  const char *(*status_message)(Status failure);
  void (*status_destroy)(Status status);

  /* The process. */
  Status (*set_fallback_library_dir)(const char *folder);
  Status (*set_blas_library)(const char *path);
  Status (*set_scipy_lapack)(const char *path);
  Status (*set_jaxlib_kernel)(const char *target, void *(*kernel)(void *frame));
  void (*follow_jax_version)(int major, int minor);
  const char *(*library_dir)(void);
  const char *(*cache_dir)(void);
  Status (*probe)(Backend backend, const char **version, bool *is_simulator);
  const char *(*option_name)(int index);
  Status (*apply_settings)(const Setting *settings, int count); /* checks all, and fixes the per-process ones */
  const Chip *(*chip_at)(int index);
  Status (*find_chip)(const char *name, const Chip **chip);
  bool (*has_hardware)(void);
  Status (*check_not_forked)(void);
  void (*stop)(void);                                /* cancels all work; call it as the process exits */
  void (*set_sources_immutable)(bool are_immutable); /* for this thread; see pjrt/transfer.h */

  /* Calls into Python. */
  void (*set_warning_handler)(WarningHandler handler);
  void (*deliver_warnings)(void);
  void (*set_callback_handler)(CallbackHandler handler);
  void (*set_interrupt_hooks)(int (*take)(void), bool (*stops)(void), void (*give_back)(void));

  /* Work in progress is a buffer, which Python polls so that Ctrl+C gets through, and then releases. */
  Status (*all_work)(Buffer **work);
  void (*capture_next_call)(void);
  Captured *(*take_call)(void);
  void (*drop_call)(Captured *call);
  Status (*report)(Captured *call, ReportKind kind, Buffer **json);
  Status (*export_calls)(const ExportOrder *order, Buffer **json, Buffer **binary);
  bool (*wait_for)(Buffer *work, int milliseconds);
  Status (*read)(Buffer *work, const char **data);
  void (*release)(Buffer *work);

  /* For quantization; see pjrt/patterns.h. */
  const int64_t *newest_stablehlo; /* major, minor, patch */
  Status (*find_normalizers)(const void *bytecode, size_t size, Buffer **json);

  /* For jax_qnn.load; see pjrt/library.h. */
  DynamicFunction (*library_function)(const char *name);
} JaxQnnExtension;

extern const JaxQnnExtension JAX_QNN_EXTENSION;
