#include "host/linalg/fft.h"

#include <stdlib.h>

#include "base/cpu.h"
#include "base/parallel.h"
#include "host/linalg/dft.h"

/* Lines are transformed together, so that the passes vectorize, while they fit in the cache. */
enum { MOST_LINES = 8, CACHED_ELEMENTS = 1 << 14 };

/* The transforms along one axis. A real signal has `length` elements, and its spectrum only the first half. */
typedef struct {
  const Dft *dft;
  FftType type;
  bool is_single;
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

static void read_lines(const Job *job, int64_t first, int64_t lines, Signal data) {
  Stage stage = *job->stage;
  bool is_real = stage.type == FFT_REAL_FORWARD;
  int64_t starts[MOST_LINES] = {0};
  find_starts(&stage, first, lines, stage.input_length, starts);
  for (int64_t i = 0; i < stage.input_length; i++) {
    for (int64_t line = 0; line < lines; line++) {
      int64_t at = starts[line] + i * stage.stride;
      data.re[i * lines + line] = load(job->input, is_real ? at : 2 * at, stage.is_single);
      data.im[i * lines + line] = is_real ? 0 : load(job->input, 2 * at + 1, stage.is_single);
    }
  }
}

/* The spectrum of a real signal is its own conjugate, reversed. */
static void complete_spectrum(int64_t length, int64_t lines, Signal data) {
  for (int64_t i = 0; i <= length / 2; i++) {
    int64_t mirror = i ? length - i : 0;
    for (int64_t line = 0; line < lines; line++) {
      data.re[mirror * lines + line] = data.re[i * lines + line];
      data.im[mirror * lines + line] = mirror == i ? 0 : -data.im[i * lines + line];
    }
  }
}

static void write_lines(const Job *job, int64_t first, int64_t lines, Signal data, double scale) {
  Stage stage = *job->stage;
  bool is_real = stage.type == FFT_REAL_INVERSE;
  int64_t starts[MOST_LINES] = {0};
  find_starts(&stage, first, lines, stage.output_length, starts);
  for (int64_t i = 0; i < stage.output_length; i++) {
    for (int64_t line = 0; line < lines; line++) {
      int64_t at = starts[line] + i * stage.stride;
      store(job->output, is_real ? at : 2 * at, stage.is_single, data.re[i * lines + line] * scale);
      if (!is_real) store(job->output, 2 * at + 1, stage.is_single, data.im[i * lines + line] * scale);
    }
  }
}

/* Rounding leaves a trace in the imaginary parts that symmetry makes zero. */
static void clear_real_bins(int64_t length, int64_t lines, Signal data) {
  for (int64_t line = 0; line < lines; line++) {
    data.im[line] = 0;
    if (length % 2 == 0) data.im[length / 2 * lines + line] = 0;
  }
}

static void transform_lines(const Job *job, int64_t first, int64_t lines, Signal data, Signal spare) {
  const Stage *stage = job->stage;
  read_lines(job, first, lines, data);
  if (stage->type == FFT_REAL_INVERSE) complete_spectrum(stage->length, lines, data);
  if (stage->type == FFT_INVERSE || stage->type == FFT_REAL_INVERSE) {
    write_lines(job, first, lines, swapped(dft_run(stage->dft, lines, swapped(data), spare)),
                1 / (double)stage->length);
    return;
  }
  data = dft_run(stage->dft, lines, data, spare);
  if (stage->type == FFT_REAL_FORWARD) clear_real_bins(stage->length, lines, data);
  write_lines(job, first, lines, data, 1);
}

/* The items are groups of lines. */
static Status transform_groups(const void *context, int64_t start, int64_t stop) {
  const Job *job = context;
  int64_t together = job->stage->lines_together;
  /* The margin keeps the four arrays out of each other's cache sets. */
  int64_t room = dft_room(job->stage->dft) * together + 5 * (int64_t)MOST_LINES;
  double *memory = calloc(4 * (size_t)room, sizeof(double));
  if (!memory) return status_out_of_memory();
  for (int64_t first = start * together; first < stop * together; first += together) {
    transform_lines(job, first, MIN(together, job->stage->line_count - first), (Signal){memory, memory + room},
                    (Signal){memory + 2 * room, memory + 3 * room});
  }
  free(memory);
  return OK;
}

static Status run_fft(const void *context, void *const *inputs, void *const *outputs) {
  enum { NANOSECONDS_AN_ELEMENT = 8 };
  const Plan *plan = context;
  void *temporary = plan->temporary_bytes ? malloc(plan->temporary_bytes) : NULL;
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
  free(temporary);
  return status;
}

static Stage plan_stage(Arena *arena, Type spectrum, int axis, int64_t length, FftType type) {
  Stage stage = {dft_plan(arena, length), type, spectrum.dtype == DT_C64, length, length, length};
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
  bool is_inverse = type == FFT_INVERSE || type == FFT_REAL_INVERSE;
  FftType along_other_axes = is_inverse ? FFT_INVERSE : FFT_FORWARD;
  Type spectrum = (is_inverse ? operand(node, 0) : result(node, 0))->type;
  Ints lengths = node_ints(node, ATTR_FFT_LENGTHS);
  Plan *made = NEW(arena, Plan);
  for (int step = 0; step < lengths.count && type_elements(spectrum); step++) {
    int i = is_inverse ? step : lengths.count - 1 - step;
    FftType along = i == lengths.count - 1 ? type : along_other_axes;
    PUSH(arena, made->stages,
         plan_stage(arena, spectrum, spectrum.shape.count - lengths.count + i, lengths.at[i], along));
  }
  if (type == FFT_REAL_INVERSE && lengths.count > 1) made->temporary_bytes = type_bytes(spectrum);
  *kernel = run_fft;
  *plan = made;
}
