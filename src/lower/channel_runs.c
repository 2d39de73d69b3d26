#include "lower/channel_runs.h"

enum { NUMBERS_OF_A_RANGE = 3 };

bool takes_channels(const Emitter *e, const QnnNode *slice, int64_t *first) {
  if (!node_is(slice, QOP_STRIDED_SLICE)) return false;
  Ints whole = tensor_shape(e, slice->inputs.at[0]);
  Dims ranges = list_named(e, slice, "ranges");
  for (int step = NUMBERS_OF_A_RANGE - 1; step < ranges.count; step += NUMBERS_OF_A_RANGE) {
    if (ranges.at[step] != 1) return false;
  }
  *first = ranges.at[ranges.count - NUMBERS_OF_A_RANGE];
  return ints_equal(ints_range(whole, 0, whole.count - 1),
                    ints_range(tensor_shape(e, slice->outputs.at[0]), 0, whole.count - 1));
}
