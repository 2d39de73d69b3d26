/* What an exported function looks like from outside: which arguments are weights, inputs or state, and the names of
 * its ports. Every format starts from this. */
#pragma once

#include "base/os.h"
#include "bundle/contents.h"
#include "export/export.h"

typedef struct {
  int param;
  LIST(StateUpdate) updates; /* to apply in order, after a call */
} StateRule;

typedef struct {
  const char *name;
  /* The function's own, except that the result that updates a state gives way to the rows that changed, and that
   * where they start follows all other results. */
  const Module *module;
  const Options *options; /* the function's own, with the weights named */
  const bool *is_weight;  /* these three are by parameter */
  const bool *is_input;   /* neither a weight nor unused. A state is always one */
  const char **input_names;
  Strings result_names;
  LIST(StateRule) states;
  bool has_placeholders;
} Signature;

/* All of it lives in `arena`, or belongs to `function`. */
MUST_USE Status signature_make(Arena *arena, const ExportFunction *function, Signature *signature);

/* As PortRules.updated_params. */
Ints signature_updated_params(Arena *arena, const Signature *signature);

/* As PortRules.state_params. */
Ints signature_state_params(Arena *arena, const Signature *signature);

/* Writes the members "state" and "frozen" of a manifest's function. `names` are those of the results. */
void signature_describe(Text *json, const Signature *signature, const char *const *names);
