/* What the passes know of each raised op: the middle fields of its row in ir/raised.def. */
#pragma once

#include "ir/rewrite.h"

/* When raise_ops() looks for it. Larger patterns are made of smaller ones, so they come second. */
typedef enum { FIRST_ROUND, SECOND_ROUND, OWN_PASS } RaisingRound;

/* What happens to the result when operands are multiplied by a power of two; see rescale.h. */
typedef enum {
  NEEDS_TRUE_SCALE,   /* it changes in some other way, as exp(x) does */
  SCALES_UNIFORMLY,   /* it is multiplied too, if all operands are */
  SCALES_WITH_FIRST,  /* it is multiplied along with operand 0 */
  SCALES_WITH_VALUES, /* the same for operand 2, as in attention */
  IGNORES_SCALE,      /* it stays the same, whatever the factor of operand 0 */
  NORMALISES_SCALE,   /* the same, if its EPSILON is multiplied by the square of the factor */
} Scaling;

/* What float16 does to the op. */
typedef enum {
  IS_SMOOTH,   /* a small error in an operand gives a small error in the result */
  SATURATES,   /* the same, but results near 0 or 1 round to just that, which a logarithm would magnify */
  JUMPS,       /* a small error may give quite another result */
  ONLY_COPIES, /* it computes nothing, so the host can keep every bit */
} ErrorBehaviour;

/* Where it runs if no product follows it. The host ends with the ops whose small results the NPU would lose. */
typedef enum { NPU_MAY_END, HOST_ENDS } Ending;

/* What an axis of a result is in an operand, other than one of its axes. */
enum {
  NO_SUCH_AXIS = -1,  /* each entry along it reads the whole operand */
  AXIS_IS_MIXED = -2, /* an entry along it cannot be computed without the others */
};

/* A rule for rewrite_with_views(). It is given a node with one result of a model's float type, and replaces it if it is
 * the root of the pattern. The rest of the pattern stays for whoever else uses it. */
typedef bool Matcher(Rewriter *rewriter, const Node *node);

/* Builds an op like `node` on `operands`, which are smaller or larger along axes that are not mixed. */
typedef const Value *Rebuilder(Builder *b, const Node *node, Values operands);

/* The axis of operand `index` that `axis` of the result runs along, or one of the two values above. */
typedef int AxisMap(const Node *node, int axis, int index);

#define RAISED(id, name, operand_count, traits, round, matcher, rebuild, axes, scaling, errors, ending, legalize, \
               lower)                                                                                             \
  Matcher matcher;                                                                                                \
  Rebuilder rebuild;                                                                                              \
  AxisMap axes;
#include "ir/raised.def"

typedef struct {
  RaisingRound round;
  Matcher *matcher;
  Rebuilder *rebuild;
  AxisMap *axes;
  Scaling scaling;
  ErrorBehaviour errors;
  Ending ending;
} RaisedInfo;

/* NULL unless the op is raised. */
const RaisedInfo *raised_info(Op op);

/* Whether the op is raised, and has that behaviour. */
bool raised_op_has(Op op, ErrorBehaviour errors);
