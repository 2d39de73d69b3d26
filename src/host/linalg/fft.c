/* Plans and runs the FFT op, one axis after another. */
#include "host/linalg/fft.h"

#include <stdlib.h>

#include "base/cpu.h"
#include "base/parallel.h"
#include "base/workspace.h"
#include "host/linalg/dft.h"

/* Lines are transformed together, so that the passes vectorize, while they fit in the cache. */
enum { MOST_LINES = 8, CACHED_ELEMENTS = 1 << 14 };

/* The transforms along one axis. A real signal has `length` elements, and its spectrum only the first half. */
typedef struct {
  const Dft *dft;
  FftType type;
  bool is_single;
  bool is_folded; /* a real signal of even length, taken as half as many complex numbers */
  Signal roots;   /* for folding */
  int64_t length, input_length, output_length;
  int64_t line_count, stride; /* in elements, along the axis */
  int64_t lines_together;
} Stage;

typedef struct {
  LIST(Stage) stages;
  size_t temporary_bytes; /* for the spectrum, where it is larger than the output */
} Plan;

typedef struct {
  const Stage *stage;
  const void *input;
  void *output;
} Job;

static bool is_inverse(FftType type) {
  return type == FFT_INVERSE || type == FFT_REAL_INVERSE;
}

ALWAYS_INLINE double load(const void *array, int64_t index, bool is_single) {
  return is_single ? ((const float *)array)[index] : ((const double *)array)[index];
}

ALWAYS_INLINE void store(void *array, int64_t index, bool is_single, double value) {
  if (is_single) {
    ((float *)array)[index] = (float)value;
  } else {
    ((double *)array)[index] = value;
  }
}

static void find_starts(const Stage *stage, int64_t first, int64_t lines, int64_t length, int64_t *starts) {
  for (int64_t line = first; line < first + lines; line++) {
    starts[line - first] = line / stage->stride * length * stage->stride + line % stage->stride;
  }
}

ALWAYS_INLINE void read_as(const Job *job, int64_t first, int64_t lines, Signal data, bool is_single) {
  Stage stage = *job->stage;
  const void *input = job->input;
  bool is_real = stage.type == FFT_REAL_FORWARD && !stage.is_folded;
  int64_t starts[MOST_LINES] = {0};
  find_starts(&stage, first, lines, stage.input_length, starts);
  for (int64_t i = 0; i < stage.input_length; i++) {
    for (int64_t line = 0; line < lines; line++) {
      int64_t at = starts[line] + i * stage.stride;
      data.re[i * lines + line] = load(input, is_real ? at : 2 * at, is_single);
      data.im[i * lines + line] = is_real ? 0 : load(input, 2 * at + 1, is_single);
    }
  }
}

ALWAYS_INLINE void write_as(const Job *job, int64_t first, int64_t lines, Signal data, bool is_single) {
  Stage stage = *job->stage;
  void *output = job->output;
  bool is_real = stage.type == FFT_REAL_INVERSE && !stage.is_folded;
  double scale = is_inverse(stage.type) ? 1 / (double)stage.length : 1;
  int64_t starts[MOST_LINES] = {0};
  find_starts(&stage, first, lines, stage.output_length, starts);
  for (int64_t i = 0; i < stage.output_length; i++) {
    for (int64_t line = 0; line < lines; line++) {
      int64_t at = starts[line] + i * stage.stride;
      store(output, is_real ? at : 2 * at, is_single, data.re[i * lines + line] * scale);
      if (!is_real) store(output, 2 * at + 1, is_single, data.im[i * lines + line] * scale);
    }
  }
}

/* Symmetry makes these imaginary parts zero in the spectrum of a real signal. */
static void clear_real_bins(int64_t length, int64_t lines, Signal data) {
  for (int64_t line = 0; line < lines; line++) {
    data.im[line] = 0;
    if (length % 2 == 0) data.im[length / 2 * lines + line] = 0;
  }
}

/* The second half of such a spectrum is the conjugate of the first, reversed. */
static void complete_spectrum(int64_t length, int64_t lines, Signal data) {
  for (int64_t i = 1; i <= length / 2; i++) {
    for (int64_t line = 0; line < lines; line++) {
      data.re[(length - i) * lines + line] = data.re[i * lines + line];
      data.im[(length - i) * lines + line] = -data.im[i * lines + line];
    }
  }
}

static Signal transform_forward(const Stage *stage, int64_t lines, Signal data, Signal spare) {
  Signal spectrum = dft_run(stage->dft, lines, data, spare);
  if (stage->is_folded) {
    Signal bins = spectrum.re == data.re || spectrum.re == data.im ? spare : data;
    dft_unfold(stage->roots, stage->length / 2, lines, spectrum, bins);
    spectrum = bins;
  }
  if (stage->type == FFT_REAL_FORWARD) clear_real_bins(stage->length, lines, spectrum);
  return spectrum;
}

static Signal transform_back(const Stage *stage, int64_t lines, Signal data, Signal spare) {
  if (stage->type == FFT_REAL_INVERSE) clear_real_bins(stage->length, lines, data);
  if (stage->is_folded) {
    dft_fold(stage->roots, stage->length / 2, lines, data, spare);
    return swapped(dft_run(stage->dft, lines, swapped(spare), data));
  }
  if (stage->type == FFT_REAL_INVERSE) complete_spectrum(stage->length, lines, data);
  return swapped(dft_run(stage->dft, lines, swapped(data), spare));
}

static void transform_lines(const Job *job, int64_t first, int64_t lines, Signal data, Signal spare) {
  const Stage *stage = job->stage;
  stage->is_single ? read_as(job, first, lines, data, true) : read_as(job, first, lines, data, false);
  data = (is_inverse(stage->type) ? transform_back : transform_forward)(stage, lines, data, spare);
  stage->is_single ? write_as(job, first, lines, data, true) : write_as(job, first, lines, data, false);
}

/* The items are groups of lines. */
static Status transform_groups(const void *context, int64_t start, int64_t stop) {
  const Job *job = context;
  int64_t together = job->stage->lines_together;
  /* The margin holds the last bin of a folded signal, and keeps the arrays out of each other's cache sets. */
  int64_t room = dft_room(job->stage->dft) * together + 5 * (int64_t)MOST_LINES;
  size_t bytes = 4 * (size_t)room * sizeof(double);
  double *memory = workspace_take(bytes);
  if (!memory) return status_out_of_memory();
  memset(memory, 0, bytes);
  for (int64_t first = start * together; first < stop * together; first += together) {
    transform_lines(job, first, MIN(together, job->stage->line_count - first), (Signal){memory, memory + room},
                    (Signal){memory + 2 * room, memory + 3 * room});
  }
  workspace_give(memory, bytes);
  return OK;
}

static Status run_fft(const void *context, void *const *inputs, void *const *outputs) {
  enum { NANOSECONDS_AN_ELEMENT = 8 };
  const Plan *plan = context;
  void *temporary = plan->temporary_bytes ? workspace_take(plan->temporary_bytes) : NULL;
  if (plan->temporary_bytes && !temporary) return status_out_of_memory();
  Status status = OK;
  Job job = {.input = inputs[0]};
  for (int i = 0; i < plan->stages.count && !status; i++) {
    const Stage *stage = job.stage = &plan->stages.at[i];
    job.output = temporary && i + 1 < plan->stages.count ? temporary : outputs[0];
    int64_t together = stage->lines_together;
    int64_t cost = together * dft_room(stage->dft) * NANOSECONDS_AN_ELEMENT * 1000;
    status = parallel_for((stage->line_count + together - 1) / together, cost, transform_groups, &job);
    job.input = job.output;
  }
  workspace_give(temporary, plan->temporary_bytes);
  return status;
}

static Stage plan_stage(Arena *arena, Type spectrum, int axis, int64_t length, FftType type) {
  bool is_folded = (type == FFT_REAL_FORWARD || type == FFT_REAL_INVERSE) && length % 2 == 0;
  int64_t count = is_folded ? length / 2 : length;
  Stage stage = {dft_plan(arena, count), type, spectrum.dtype == DT_C64, is_folded, .length = length};
  stage.input_length = stage.output_length = count;
  if (is_folded) stage.roots = dft_roots(arena, length, count + 1);
  if (type == FFT_REAL_FORWARD) stage.output_length = spectrum.shape.at[axis];
  if (type == FFT_REAL_INVERSE) stage.input_length = spectrum.shape.at[axis];
  stage.line_count = type_elements(spectrum) / spectrum.shape.at[axis];
  stage.stride = ints_product(ints_range(spectrum.shape, axis + 1, spectrum.shape.count));
  int64_t fitting = CACHED_ELEMENTS / dft_room(stage.dft) >= MOST_LINES ? MOST_LINES : MOST_LINES / 2;
  stage.lines_together = MIN(fitting, stage.line_count);
  return stage;
}

/* The last axis is the real one. It comes first in a forward transform, and last in an inverse one. */
void fft_plan(Arena *arena, const Node *node, Kernel *kernel, const void **plan) {
  FftType type = (FftType)node_int(node, ATTR_FFT_TYPE);
  FftType along_other_axes = is_inverse(type) ? FFT_INVERSE : FFT_FORWARD;
  Type spectrum = (is_inverse(type) ? operand(node, 0) : result(node, 0))->type;
  Ints lengths = node_ints(node, ATTR_FFT_LENGTHS);
  Plan *made = NEW(arena, Plan);
  for (int step = 0; step < lengths.count && type_elements(spectrum); step++) {
    int i = is_inverse(type) ? step : lengths.count - 1 - step;
    FftType along = i == lengths.count - 1 ? type : along_other_axes;
    PUSH(arena, made->stages,
         plan_stage(arena, spectrum, spectrum.shape.count - lengths.count + i, lengths.at[i], along));
  }
  if (type == FFT_REAL_INVERSE && lengths.count > 1) made->temporary_bytes = type_bytes(spectrum);
  *kernel = run_fft;
  *plan = made;
}
