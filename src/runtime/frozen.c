#include "runtime/frozen.h"

#include <string.h>

#include "base/map.h"
#include "compiler/weights.h"
#include "passes/match.h"

enum { FIRST_PATIENCE = 4, PATIENCE_GROWTH = 4, MOST_PATIENCE = 4096 };
enum { LARGE_OPERAND = 1 << 21, MANY_CALLS = 32 };

typedef struct ArgumentState {
  bool is_weight;
  bool is_watched; /* it is large, and a product reads it, but it was not taken for a weight */
  Blob *latest;    /* the last call's argument. Holding it means that an equal pointer is equal bytes */
  int steady_calls, patience;
} ArgumentState;

void frozen_clear(Frozen *frozen) {
  for (int i = 0; i < frozen->count; i++) {
    blob_release(frozen->slots[i].latest);
    blob_release(frozen->blobs[i]);
  }
  arena_clear(&frozen->arena);
  *frozen = (Frozen){0};
}

static void watch_large_operands(Frozen *frozen, const Module *module) {
  FOR_EACH (node, module->main->nodes) {
    for (int i = 0; is_product(node) && i < 2; i++) {
      const Value *source = strip_moves(operand(node, i));
      if (source->node || elements_of(source) < LARGE_OPERAND || module->arguments[source->index].is_donated) continue;
      frozen->slots[source->index].is_watched = !frozen->slots[source->index].is_weight;
    }
  }
}

static void choose_weights(Frozen *frozen, const PlanRequest *request, Blob *const *arguments) {
  const Module *module = request->module;
  int count = module->main->params.count;
  bool *is_weight = NEW_ARRAY(&frozen->arena, bool, count);
  const char *chosen = request->options->frozen;
  if (chosen) {
    for (int i = 0; i < count; i++) {
      is_weight[i] = (module->arguments[i].is_const || *chosen == '1') && !module->arguments[i].is_donated;
      if (!module->arguments[i].is_const && *chosen) chosen++;
    }
  } else {
    Arena *scratch = arena_child(&frozen->arena);
    guess_weights(scratch, module, arguments, is_weight);
    arena_clear(scratch);
  }
  frozen->blobs = NEW_ARRAY(&frozen->arena, Blob *, count);
  frozen->slots = NEW_ARRAY(&frozen->arena, ArgumentState, count);
  frozen->count = count;
  for (int i = 0; i < count; i++) frozen->slots[i].is_weight = is_weight[i];
  if (!chosen) watch_large_operands(frozen, module);
}

static bool have_equal_bytes(const Blob *a, const Blob *b) {
  return a && memcmp(a->data, b->data, b->size) == 0;
}

/* Borrowed bytes may be changed by their owner, so they are copied. */
static Status freeze_blob(const Options *options, Blob *argument, Blob **frozen) {
  if (argument->give_back && !options->is_for_export) return blob_create_copy(argument->data, argument->size, frozen);
  *frozen = blob_retain(argument);
  return OK;
}

static Status record(Frozen *frozen, const PlanRequest *request, int count, int first, const char *what) {
  if (!count) return OK;
  const char *name = argument_name(&frozen->arena, request->module, first);
  const char *others = count > 1 ? arena_printf(&frozen->arena, " and %d more", count - 1) : "";
  return history_record(request->history, arena_printf(&frozen->arena, "%s%s %s", name, others, what));
}

/* One call with another buffer shows that the argument is data, and ends the watch. */
static Status watch(Frozen *frozen, const PlanRequest *request, int position, Blob *argument) {
  ArgumentState *slot = &frozen->slots[position];
  if (!slot->latest) slot->latest = blob_retain(argument);
  bool is_same = slot->latest == argument;
  if (is_same && ++slot->steady_calls < MANY_CALLS) return OK;
  blob_release(slot->latest);
  *slot = (ArgumentState){0};
  if (!is_same) return OK;
  const char *message = arena_printf(
      &frozen->arena,
      "%s: %s has been the same array for %d calls, but is an input of the NPU's graph, which reads and converts it on "
      "each. If it holds weights, name it in frozen_argnums.",
      request->module->name, argument_name(&frozen->arena, request->module, position), MANY_CALLS);
  return history_warn_once(request->history, hash_string(0, "steady input"), message);
}

Status frozen_update(Frozen *frozen, const PlanRequest *request, Blob *const *arguments) {
  if (!frozen->slots) choose_weights(frozen, request, arguments);
  struct {
    int count, first;
  } thawed = {0}, refrozen = {0};
  for (int i = frozen->count - 1; i >= 0; i--) {
    ArgumentState *slot = &frozen->slots[i];
    Blob **blob = &frozen->blobs[i];
    if (slot->is_watched) TRY(watch(frozen, request, i, arguments[i]));
    if (!slot->is_weight) continue;
    bool is_same = arguments[i] == slot->latest || have_equal_bytes(*blob ? *blob : slot->latest, arguments[i]);
    blob_retain(arguments[i]);
    blob_release(slot->latest);
    slot->latest = arguments[i];
    slot->steady_calls = is_same ? MIN(slot->steady_calls + 1, MOST_PATIENCE) : 0;
    if (*blob && !is_same) {
      blob_release(*blob);
      *blob = NULL;
      slot->patience = slot->patience ? MIN(slot->patience * PATIENCE_GROWTH, MOST_PATIENCE) : FIRST_PATIENCE;
      frozen->generation++;
      thawed.count++;
      thawed.first = i;
    } else if (!*blob && slot->steady_calls >= slot->patience) {
      TRY(freeze_blob(request->options, arguments[i], blob));
      frozen->generation++;
      if (slot->patience > 0) refrozen.count++;
      refrozen.first = i;
    }
  }
  TRY(record(frozen, request, thawed.count, thawed.first, "changed, and became inputs of the NPU graphs"));
  return record(frozen, request, refrozen.count, refrozen.first, "stopped changing, and were frozen again");
}
