/* Has a function return only what changes in its state, such as one row of a KV cache in place of all of it. */
#pragma once

#include "export/signature.h"

/* `updated` has for each result of `main` the state parameter that it updates, or -1. Returns the new program, and
 * brings the signature's states and result names in line with it. */
const Region *return_only_changes(Arena *arena, const Region *main, const int *updated, Signature *signature);
