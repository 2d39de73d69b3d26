/* An exported binary: read, and checked against its manifest and against this machine. */
#pragma once

#include "manifest.h"
#include "qnn/session.h"

/* Reads the file into the form that qnn_session_load() takes, for one of its functions. */
MUST_USE Status model_read(Arena *arena, const char *path, const Manifest *manifest, const Function *function,
                           Blob **binary);

/* Looks for QNN's libraries beside this program, and in the Python environment that it was installed into. An option
 * or QNN_SDK_ROOT comes before both. */
MUST_USE Status model_find_libraries(Arena *arena);

/* Holds the manifest's chip to the one that the binary itself records, if the libraries include QnnSystem. */
MUST_USE Status model_check_origin(const Manifest *manifest, const Blob *binary);

/* `chip` is this machine's. */
MUST_USE Status model_check_machine(const Manifest *manifest, const Chip *chip, const char *qairt_version);
