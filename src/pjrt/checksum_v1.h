/* The checksum of serialized executables of version 1. They are still read, and nothing else may use it. */
#pragma once

#include "base/digest.h"
#include "pjrt/abi.h"

Digest checksum_v1(Chars bytecode, Chars compile_options);
