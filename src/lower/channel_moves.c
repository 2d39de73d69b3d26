#include "lower/channel_moves.h"

#include "lower/channel_runs.h"
#include "lower/fixed/conversion.h"
#include "lower/legalize/legalize.h"
#include "passes/match.h"

enum { KERNEL_ROWS = 2 };

/* Beyond this, the products with zeros are likely to cost more than the moves. */
enum { MOST_CHANNELS_TO_GUESS = 256 };

static bool absorb_slice(Lowering *l, const QnnNode *slice, Pointwise *p) {
  Builder *b = &l->prelude;
  int64_t before = 0;
  if (!takes_channels(&l->emitter, slice, &before)) return false;
  int64_t after = width_of(&l->emitter, slice->inputs.at[0]) - width_of(&l->emitter, p->images) - before;
  p->kernel = pad_axis(b, p->kernel, build_splat(b, (Type){dtype_of(p->kernel)}, 0), KERNEL_ROWS, before, after, 0);
  return true;
}

/* Channel i of group g has gone to place i * groups + g. */
static bool absorb_shuffle(Lowering *l, const QnnNode *shuffle, Pointwise *p) {
  Builder *b = &l->prelude;
  Ints shape = shape_of(p->kernel);
  int64_t groups = (int64_t)node_param(shuffle, "num_groups");
  const Value *rows = build_reshape(b, p->kernel, INTS(shape.at[KERNEL_ROWS] / groups, groups, last_size(p->kernel)));
  p->kernel = build_reshape(b, build_transpose(b, rows, INTS(1, 0, 2)), shape);
  return true;
}

static bool absorb_move(Lowering *l, Pointwise *p) {
  const QnnNode *move = tensor_maker(&l->emitter, p->images);
  bool is_absorbed = absorb_slice(l, move, p) || (node_is(move, QOP_CHANNEL_SHUFFLE) && absorb_shuffle(l, move, p));
  if (is_absorbed) p->images = move->inputs.at[0];
  return is_absorbed;
}

bool absorb_channel_moves(Lowering *l, Pointwise *p) {
  Emitter *e = &l->emitter;
  const QnnNode *maker = tensor_maker(e, p->images);
  bool is_rounded = node_is(maker, QOP_FAKE_QUANT);
  Grid grid = is_rounded ? rounding_grid(maker) : (Grid){0};
  Pointwise whole = {is_rounded ? maker->inputs.at[0] : p->images, p->kernel};
  if (!is_for_htp(l->target) || !absorb_move(l, &whole)) return false;
  while (absorb_move(l, &whole)) continue;

  int64_t channels = shape_of(whole.kernel).at[KERNEL_ROWS];
  if (!choose_whether(&l->scheduler, "channel moves", INTS(l->numbers), channels <= MOST_CHANNELS_TO_GUESS))
    return false;
  /* What this clamps in the other channels meets only zeros. */
  if (is_rounded) whole.images = emit_rounding(l, whole.images, grid);
  *p = whole;
  return true;
}
