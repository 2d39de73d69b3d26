/* A compiled region, and the machine that runs it: a list of steps over a frame of slots. */
#pragma once

#include <stdalign.h>

#include "base/interrupt.h"
#include "host/host.h"
#include "host/kernel.h"
#include "host/walk.h"

enum { INLINE_BYTES = 32 };

/* Where a frame keeps one array. A small one lies in the slot itself, so scalar code never allocates. A slot that does
 * not own its blob borrows from something that outlives its use: a constant, or a slot of the calling frame. */
typedef struct {
  char *data;
  Blob *blob; /* may be NULL only for a small array */
  bool owns_blob;
  alignas(16) char inline_bytes[INLINE_BYTES];
} Slot;

typedef struct {
  int slot;
  int64_t offset; /* in bytes */
  size_t bytes;   /* of the array, if it is dense */
  bool is_last;   /* nothing else reads the slot from here on, so the step may take what it holds */
} Input;

typedef struct {
  int slot;
  size_t bytes;
  LIST(int) reusable; /* inputs whose memory the kernel could write this output to, best first */
  bool is_update;     /* the kernel expects it to hold a copy of the one reusable input */
} Output;

typedef struct Frame Frame;
typedef struct Step Step;

/* A step that manages slots itself, and sets those of its outputs. */
typedef Status (*Control)(const Step *step, Frame *frame);

struct Step {
  Kernel kernel; /* or else: */
  Control control;
  /* For a kernel that writes only a window of its output: tells that blob which, with blob_note_window(). */
  void (*note_window)(const void *plan, void *const *inputs, Blob *output);
  const void *plan;
  LIST(Input) inputs;
  LIST(Output) outputs;
  LIST(int) dying; /* slots to release afterwards */
  const Node *node;
};

typedef struct {
  int slot;
  Blob *blob;
} Constant;

/* The parameters are the first slots. */
typedef struct {
  LIST(Step *) steps;
  LIST(Constant) constants;
  LIST(Input) results;
  LIST(int) unused_params;
  int slot_count;
  int widest_step; /* the most inputs and outputs of any step */
  size_t temporary_bytes;
} Routine;

enum { FRAME_ROOM = 32 };

/* The state of one run of a routine, or of several in turn. It must not be moved while open. */
struct Frame {
  const Routine *routine;
  const HostContext *context;
  Slot *slots;
  void **pointers;
  Slot room[FRAME_ROOM];
};

/* After opening a frame, set its parameters. Closing releases whatever it still holds, even if opening failed.
 * `context` may be NULL. */
MUST_USE Status frame_open(Frame *frame, const Routine *routine, const HostContext *context);
MUST_USE Status frame_run(Frame *frame);
void frame_close(Frame *frame);

static inline char *frame_data(const Frame *frame, Input input) {
  return frame->slots[input.slot].data + input.offset;
}

static inline bool frame_is_cancelled(const Frame *frame) {
  const atomic_bool *cancelled = frame->context->cancelled;
  if (frame->context->polls_interrupts) interrupt_poll();
  return cancelled && atomic_load_explicit(cancelled, memory_order_relaxed);
}

static inline void slot_release(Slot *slot) {
  if (slot->owns_blob) blob_release(slot->blob);
  slot->owns_blob = false;
}

/* These overwrite a slot that owns nothing. */
static inline void slot_adopt(Slot *slot, Blob *blob) {
  slot->data = blob->data;
  slot->blob = blob;
  slot->owns_blob = true;
}

static inline void slot_borrow(Slot *slot, const Slot *from) {
  slot->data = from->data;
  slot->blob = from->blob;
  slot->owns_blob = false;
}

static inline void slot_make_inline(Slot *slot) {
  slot->data = slot->inline_bytes;
  slot->blob = NULL;
  slot->owns_blob = false;
}

/* A new reference to the slot's blob, which is the slot's own if it has no more use for it. */
static inline Blob *slot_take_blob(Slot *slot, bool is_last) {
  if (!is_last || !slot->owns_blob) return blob_retain(slot->blob);
  slot->owns_blob = false;
  return slot->blob;
}

/* Gives `slot` the whole array that `input` names among `slots`, to keep after that one is gone. */
static inline void slot_receive(Slot *slot, Slot *slots, Input input) {
  Slot *from = &slots[input.slot];
  if (from->blob) {
    slot_adopt(slot, slot_take_blob(from, input.is_last));
  } else {
    slot_make_inline(slot);
    copy_element(slot->inline_bytes, from->data, (int64_t)input.bytes);
  }
}

/* The same, as a new reference to a blob of just that array. */
MUST_USE Status frame_export(Frame *frame, Input input, Blob **blob);
