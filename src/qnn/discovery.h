/* The steps of opening a library that depend on its release, or on the machine under it. */
#pragma once

#include "qnn/library.h"

/* 47 for the build id "v2.47.0.260601"; 0 for another major version. */
int qnn_release_of(const char *version);

/* Refuses a release of QAIRT that is too old, and warns of one that is newer than any tested. Takes its build id. */
MUST_USE Status qnn_check_release(const char *version);

/* Puts the folders of the NPU-side libraries (skels) that go with those in `folder` first on the path that the NPU's
 * loader searches. Call it before the library loads. */
void qnn_offer_skels(Arena *arena, const char *folder);

/* On a Snapdragon laptop, lets the library in `folder` find the others there. Call it before the library loads. */
void qnn_offer_stubs(Arena *arena, const char *folder);

/* Gives the chip under an HTP library, or NULL if it is the simulator. Fails only if the NPU does not open. */
MUST_USE Status qnn_detect_chip(const QnnLibrary *library, const Chip **chip);
