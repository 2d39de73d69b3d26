/* What the parts of the importer share. It walks the tree of ops from main and builds the IR, inlining as it goes.
 * Failure is sticky, as in cursor.h. Nothing that it builds is trusted before region_verify(). */
#pragma once

#include "base/map.h"
#include "bytecode/locations.h"

enum { MAX_PROPERTIES = 17 };

/* The values that the regions of one loop or case take from outside, in the order of their extra parameters. */
typedef struct {
  Values values;
  Map positions; /* from a value's id to its position, an int */
} Captures;

/* A region of the IR that is being built. */
typedef struct Scope {
  Builder builder;
  struct Scope *outer;
  Captures *captures; /* NULL if the region may take only constants from outside */
  int own_params;     /* those before the captured ones */
  Map taken;          /* from the id of a value in the outer scope to what stands for it here */
} Scope;

/* What a value of the source became: one value of the IR, or the leaves of a tuple. */
typedef struct Binding {
  Scope *scope;
  Values leaves;
} Binding;

typedef struct {
  const SourceOp *op;
  int properties[MAX_PROPERTIES];
  bool is_being_inlined;
} Function;

typedef struct {
  File *file;
  const struct OpRule **rules; /* by the index of an op's name */
  Map functions;               /* by the hash of their names */
  int depth;
  int64_t work;
  bool failure_is_located;
} Importer;

/* One op on its way into the IR. */
typedef struct {
  Importer *importer;
  File *file;
  Scope *scope;
  Builder *builder;
  const SourceOp *source;
  const struct OpRule *rule;
  Origin origin, call; /* its own, and that of the call that it is inlined at */
  int properties[MAX_PROPERTIES];
  Values operands; /* with tuples flattened */
  LIST(Attr) attrs;
} Import;

/* Builds what an op means, and returns the leaves of its results. */
typedef Values ImportOp(Import *import);

/* How an op of the source is imported. */
typedef struct OpRule {
  const char *name;
  ImportOp *import;
  Op op;
  int property_count;
  /* What each property, in the alphabetical order of VHLO's names, becomes: one more than an AttrKey, or 0 if it is
   * left to `import`. */
  uint8_t attrs[MAX_PROPERTIES];
} OpRule;

/* ---- rules.c */

/* NULL for an op that we cannot run. */
const OpRule *rule_find(OpName name);

/* ---- regions.c */

/* Counts `amount` against MAX_IMPORT_WORK, and returns whether all is still well. */
bool importer_spend(Importer *importer, int64_t amount);

/* Reads the first `count` properties of `op`, each the index of an attribute. */
void read_properties(File *file, const SourceOp *op, int count, int *properties);

/* NULL after a failure. */
Function *function_find(Importer *importer, Bytes name);
void function_declare(Importer *importer, const SourceOp *op);

/* Builds the ops of `region` in `scope`, with `arguments` for its parameters, and returns its results. */
Values inline_region(Importer *importer, Scope *scope, const SourceRegion *region, Values arguments, Origin call);
Values inline_function(Importer *importer, Scope *scope, Function *function, Values arguments, Origin call);

/* Gives `scope` a parameter for each leaf of the parameters of `region`, and returns them. */
Values declare_params(Importer *importer, Scope *scope, const SourceRegion *region);

/* ---- scopes.c */

Scope scope_begin(File *file, Scope *outer, Captures *captures);

/* What stands in `scope` for a value of `owner`, which is that scope or one around it. */
const Value *scope_take(Importer *importer, Scope *scope, const Scope *owner, const Value *value);

/* Adds the parameters for the captures that `scope` has not needed so far. */
void scope_accept_captures(Importer *importer, Scope *scope);

/* ---- ops.c */

void add_attr(Import *import, Attr attr);

/* Adds the attributes that the rule lists. */
void import_listed_attrs(Import *import);
Types result_types(Import *import);

/* These fail, and return false, unless it holds. */
bool expect_operands(Import *import, int count);
bool expect_regions(Import *import, int count);

/* Builds `op` from the operands and attributes as they are now, with the source's result types. */
Values build_with_regions(Import *import, Op op, Regions regions);

/* Builds the rule's op with its regions, which may take nothing but constants from outside. */
ImportOp import_plain;

ImportOp import_zeros, import_constant, import_compare, import_with_scalars, import_dot, import_dot_general,
    import_dot_with_algorithm, import_convolution, import_reduce, import_reduce_window, import_select_and_scatter,
    import_unbatched, import_sort, import_without_shape, import_broadcast, import_dimension_size, import_map,
    import_widened;

/* ---- control.c */

ImportOp import_call, import_composite, import_while, import_case, import_if, import_inline, import_identity,
    import_tuple_element, import_collective, import_permute, import_nothing;

/* ---- custom_calls.c */

ImportOp import_custom_call;
