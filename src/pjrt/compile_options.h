/* Finds our options in XLA's CompileOptionsProto. */
#pragma once

#include "base/arena.h"
#include "pjrt/abi.h"
#include "target/options.h"

typedef LIST(Setting) Settings;

/* Appends each qnn_NAME of jax.jit's compiler_options, as NAME. `proto` may be damaged in any way. */
MUST_USE Status compile_options_read(Arena *arena, Chars proto, Settings *settings);
