/* Runs a routine's steps over a frame of slots. */
#include "host/routine.h"

#include <stdlib.h>
#include <string.h>

#include "base/trace.h"
#include "base/workspace.h"

static size_t frame_bytes(const Routine *routine) {
  return (size_t)routine->slot_count * sizeof(Slot) + (size_t)routine->widest_step * sizeof(void *);
}

Status frame_open(Frame *frame, const Routine *routine, const HostContext *context) {
  static const HostContext NO_CONTEXT = {0};
  size_t bytes = frame_bytes(routine);
  frame->routine = routine;
  frame->context = context ? context : &NO_CONTEXT;
  frame->slots = bytes <= sizeof frame->room ? frame->room : workspace_take(bytes);
  if (!frame->slots) return status_out_of_memory();
  frame->pointers = (void **)(frame->slots + routine->slot_count);
  for (int i = 0; i < routine->slot_count; i++) frame->slots[i].owns_blob = false;
  FOR_EACH (constant, routine->constants) {
    frame->slots[constant.slot].data = constant.blob->data;
    frame->slots[constant.slot].blob = constant.blob;
  }
  return OK;
}

void frame_close(Frame *frame) {
  if (!frame->slots) return;
  for (int i = 0; i < frame->routine->slot_count; i++) slot_release(&frame->slots[i]);
  if (frame->slots != frame->room) workspace_give(frame->slots, frame_bytes(frame->routine));
}

Status frame_export(Frame *frame, Input input, Blob **blob) {
  Slot *slot = &frame->slots[input.slot];
  if (!slot->blob) return blob_create_copy(slot->data, input.bytes, blob);
  *blob = slot_take_blob(slot, input.is_last);
  return OK;
}

static bool reuse_input(const Step *step, Slot *slots, const Output *output) {
  FOR_EACH (index, output->reusable) {
    Slot *from = &slots[step->inputs.at[index].slot];
    if (step->inputs.at[index].is_last && from->owns_blob && blob_is_writable(from->blob)) {
      if (!step->note_window) blob_drop_followers(from->blob);
      from->blob->is_state = step->note_window != NULL;
      slot_adopt(&slots[output->slot], slot_take_blob(from, /*is_last=*/true));
      return true;
    }
  }
  return false;
}

static Status allocate(const Step *step, Frame *frame, const Output *output) {
  Slot *slot = &frame->slots[output->slot];
  if (reuse_input(step, frame->slots, output)) return OK;
  if (output->bytes <= INLINE_BYTES) {
    slot_make_inline(slot);
  } else {
    Blob *blob = NULL;
    TRY(blob_create(output->bytes, &blob));
    slot_adopt(slot, blob);
  }
  if (output->is_update) memcpy(slot->data, frame->pointers[output->reusable.at[0]], output->bytes);
  return OK;
}

static Status run_kernel(const Step *step, Frame *frame) {
  void **outputs = frame->pointers + step->inputs.count;
  for (int i = 0; i < step->inputs.count; i++) frame->pointers[i] = frame_data(frame, step->inputs.at[i]);
  for (int i = 0; i < step->outputs.count; i++) {
    TRY(allocate(step, frame, &step->outputs.at[i]));
    outputs[i] = frame->slots[step->outputs.at[i].slot].data;
  }
  TRY(step->kernel(step->plan, frame->pointers, outputs));
  Blob *updated = step->note_window ? frame->slots[step->outputs.at[0].slot].blob : NULL;
  if (updated) step->note_window(step->plan, frame->pointers, updated);
  return OK;
}

Status frame_run(Frame *frame) {
  const Routine *routine = frame->routine;
  const HostContext *observed = frame->context->after_step ? frame->context : NULL;
  FOR_EACH (slot, routine->unused_params) slot_release(&frame->slots[slot]);
  for (int i = 0; i < routine->steps.count; i++) {
    const Step *step = routine->steps.at[i];
    if (frame_is_cancelled(frame)) return status_error(STATUS_CANCELLED, "the run was cancelled");
    int64_t start = observed ? trace_clock() : 0;
    Status status = step->kernel ? run_kernel(step, frame) : step->control(step, frame);
    if (status) return step->kernel ? status_at(step->node, status) : status;
    if (observed && step->node) observed->after_step(observed->observer, step->node, start);
    FOR_EACH (slot, step->dying) slot_release(&frame->slots[slot]);
  }
  return OK;
}
