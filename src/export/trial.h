/* Runs an exported graph on the arguments that it was exported with, and holds it to the host's results. */
#pragma once

#include "export/standalone.h"

/* `binary` is as qnn_session_load() takes it. Sets `error` to the worst result's, over its largest magnitude. */
MUST_USE Status trial_run(Arena *arena, const StandaloneRequest *request, const Standalone *standalone,
                          const Blob *binary, double *error);
