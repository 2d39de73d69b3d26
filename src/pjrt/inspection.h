/* Reports on captured calls. Each function consumes its calls, even on failure, and gives work in progress: a buffer
 * that will hold a string of JSON. */
#pragma once

#include "pjrt/capture.h"

MUST_USE Status inspection_report(Captured *call, Buffer **json);
