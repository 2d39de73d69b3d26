/* The frame of a pass: copy a region node by node, and let a rule build something else in a node's place. */
#pragma once

#include "ir/build.h"

typedef struct {
  Builder builder;
  const Region *source;
  const Value **copies; /* by id in the source */
  void *context;
} Rewriter;

/* Either gives every result of `node` a replacement and returns true, or returns false to have it copied. */
typedef bool (*RewriteRule)(Rewriter *rewriter, const Node *node);

/* Applies `rule` to each node of `region`, and of the loops and branches in it, then drops what became unused. */
const Region *rewrite_region(Arena *arena, const Region *region, RewriteRule rule, void *context);

/* For passes that order nodes themselves: a rewriter with no parameters or nodes yet. */
Rewriter rewrite_begin(Arena *arena, const Region *source, void *context);

/* The same, with the parameters of `source`. */
Rewriter rewrite_begin_with_params(Arena *arena, const Region *source, void *context);

/* What stands for a value of the source in the new region. */
const Value *rewritten(const Rewriter *rewriter, const Value *value);
Values rewritten_all(const Rewriter *rewriter, Values values);

/* Both return true, for a rule to return. */
bool rewrite_replace(Rewriter *rewriter, const Value *value, const Value *replacement);
bool rewrite_replace_all(Rewriter *rewriter, Values values, Values replacements);

/* Copies `node` as it is. */
const Node *rewrite_keep(Rewriter *rewriter, const Node *node);

/* Copies a loop or a branch with `pass` applied to its regions, for a pass whose context is of one region. */
bool rewrite_each_region(Rewriter *rewriter, const Node *node, const Region *(*pass)(Arena *, const Region *));

/* `region` without the nodes that neither a result nor an effect needs; the same region if there are none. */
const Region *region_prune(Arena *arena, const Region *region);

/* The part of `region` that computes `results`, which are any of its values. It keeps all the parameters. */
const Region *region_for(Arena *arena, const Region *region, Values results);

/* A copy of `region` that needs nothing of its arena, apart from the strings and dictionaries of the module. */
const Region *region_copy(Arena *arena, const Region *region);

/* A region with no parameters whose results are `constants`, which are constant values of one region. Its cost depends
 * only on the nodes that they need. */
const Region *region_of_constants(Arena *arena, Values constants);
