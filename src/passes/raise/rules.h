/* The rules of raise_ops(), for rewrite_with_views(). Each is given a node with one result of a model's float type, and
 * replaces it if it is the root of the rule's pattern. The rest of the pattern stays for whoever else uses it. */
#pragma once

#include "passes/view.h"

bool raise_activation(Rewriter *rewriter, const Node *node);
bool raise_softmax(Rewriter *rewriter, const Node *node);
bool raise_log_softmax(Rewriter *rewriter, const Node *node);
bool raise_norm(Rewriter *rewriter, const Node *node);
bool raise_mean(Rewriter *rewriter, const Node *node);
bool raise_resample(Rewriter *rewriter, const Node *node);

/* These go the other way: they decompose what would split a graph into ops that the NPU has. */
bool split_complex(Rewriter *rewriter, const Node *node);
bool decompose_unpooling(Rewriter *rewriter, const Node *node);

/* These build on ops that the rules above have raised. */
bool raise_attention(Rewriter *rewriter, const Node *node);
bool raise_slope(Rewriter *rewriter, const Node *node);
bool absorb_into_norm(Rewriter *rewriter, const Node *node);
