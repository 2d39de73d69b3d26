#include "export/standalone.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "compiler/integer_chips.h"
#include "compiler/tuner.h"
#include "compiler/weights.h"
#include "export/side.h"
#include "export/split.h"
#include "ir/rewrite.h"
#include "lower/backends.h"
#include "passes/match.h"
#include "passes/quantized.h"
#include "runtime/frozen.h"
#include "runtime/host_call.h"

const char *port_name(Arena *arena, const char *name) {
  char *plain = NEW_ARRAY(arena, char, strlen(name) + 1);
  size_t length = 0;
  for (const unsigned char *c = (const unsigned char *)name; *c; c++) {
    if (*c < 0x80 && isalnum(*c)) {
      plain[length++] = (char)*c;
    } else if (length && plain[length - 1] != '_') {
      plain[length++] = '_';
    }
  }
  if (length && plain[length - 1] == '_') plain[--length] = '\0';
  return length ? plain : "input";
}

static void clear_frozen(void *frozen) {
  frozen_clear(frozen);
}

/* Whether most of the arrays in the dict or object that holds this one are frozen. */
static bool is_among_weights(const Module *module, Blob *const *frozen, int position) {
  const char *name = module->arguments[position].name;
  const char *key = NULL;
  for (const char *at = name; at && *at; at++) {
    if (*at == '.' || *at == '[') key = at;
  }
  if (!key || isdigit((unsigned char)key[1])) return false;
  size_t length = (size_t)(key - name);
  int majority = 0;
  for (int i = 0; i < module->main->params.count; i++) {
    const char *other = module->arguments[i].name;
    if (other && !strncmp(other, name, length) && other[length] && strchr(".[", other[length]))
      majority += frozen[i] ? 1 : -1;
  }
  return majority > 0;
}

/* A call loses nothing when the guess misses a weight that the host adds, such as a table of positions. An export would
 * get it as an input. State, which comes back as a result of its type, must stay one. */
static Blob *const *with_missed_weights(Arena *arena, const StandaloneRequest *request, Blob *const *guessed) {
  const Module *module = request->plan.module;
  Blob **frozen = NEW_ARRAY(arena, Blob *, module->main->params.count);
  FOR_EACH (param, module->main->params) {
    int i = param->index;
    bool may_be_weight =
        !guessed[i] && dtype_is_float(dtype_of(param)) && rank_of(param) && !module->arguments[i].is_donated;
    FOR_EACH (value, module->main->results) may_be_weight &= !type_equal(value->type, param->type);
    frozen[i] = may_be_weight && is_among_weights(module, guessed, i) ? request->arguments[i] : guessed[i];
  }
  return frozen;
}

static const Bounds *choose_ranges(Arena *arena, const StandaloneRequest *request, const Region *region) {
  Bounds *ranges = assume_ranges(arena, region, request->arguments);
  FOR_EACH (param, region->params) {
    if (!dtype_is_integer(dtype_of(param))) continue;
    const char *name = argument_name(arena, request->plan.module, param->index);
    Bounds *range = &ranges[param->index];
    for (GivenRange *given = request->ranges; given && given < request->ranges + request->range_count; given++) {
      if (strcmp(given->input, name) != 0 && strcmp(given->input, port_name(arena, name)) != 0) continue;
      *range = (Bounds){true, (double)given->low, (double)given->high};
      given->is_used = true;
    }
  }
  return ranges;
}

/* The lowering marks with NaN the masks that it wants the host to take over: those that hide a whole row. */
static bool is_poison(const Node *node) {
  double fill = 0;
  return node->op == OP_SELECT && match_splat(operand(node, 2), &fill) && isnan(fill);
}

/* The prelude without those marks. Instead it has a further result for each, which is 1 if no row is hidden. */
static const Region *without_poison(Arena *arena, const Region *prelude, Standalone *made) {
  Rewriter r = rewrite_begin(arena, prelude, NULL);
  Builder *b = &r.builder;
  FOR_EACH (param, prelude->params) rewrite_replace(&r, param, build_param(b, param->type));
  Values flags = {0};
  FOR_EACH (node, prelude->nodes) {
    const Node *copy = rewrite_keep(&r, node);
    if (!is_poison(node)) continue;
    rewrite_replace(&r, result(node, 0), operand(copy, 1));
    const Value *is_sound = strip_broadcasts(operand(copy, 0));
    Dims axes = dims_iota(rank_of(is_sound));
    b->location = node->location;
    PUSH(arena, flags, build_convert(b, build_reduce(b, OP_AND, is_sound, VIEW(axes), true), DT_F32));
    PUSH(arena, made->mask_checks, (DomainCheck){node->location.layer, 1, INFINITY});
  }
  Values results = {0};
  FOR_EACH (value, prelude->results) PUSH(arena, results, rewritten(&r, value));
  FOR_EACH (flag, flags) PUSH(arena, results, flag);
  return build_end(b, results);
}

/* From the program's parameters to the inputs of the model's graph, the flags of its masks, and the results that are no
 * model's. */
static const Region *all_side_work(Arena *arena, const Split *split, Standalone *made) {
  Builder b = build_begin(arena, (Location){0});
  Values params = {0};
  FOR_EACH (param, split->side->params) PUSH(arena, params, build_param(&b, param->type));
  Values crossing = build_inline(&b, split->side, params);
  int taken = split->model->params.count;
  Values results = {0};
  made->mask_checks.count = 0;
  if (made->model.region) {
    Values fed =
        build_inline(&b, without_poison(arena, made->model.lowered.prelude, made), (Values){taken, crossing.at});
    FOR_EACH (value, fed) PUSH(arena, results, value);
  }
  for (int i = taken; i < crossing.count; i++) PUSH(arena, results, crossing.at[i]);
  return fold_bounds(arena, build_end(&b, results), made->ranges);
}

static Status hides_a_row(Arena *arena, const Region *side_work, const Standalone *made, Blob *const *arguments,
                          bool *hides) {
  Blob **results = NULL;
  TRY(host_call_once(arena, side_work, arguments, &results));
  for (int i = 0; i < made->mask_checks.count; i++)
    *hides |= *(const float *)results[made->model.lowered.prelude->results.count + i]->data == 0;
  return OK;
}

/* ---- Joining the two graphs ---- */

typedef struct {
  Emitter emitter;
  Side side;
  const QnnGraph *model;
  QnnTensorId *copies; /* by the model's tensor id */
  const Chip *chip;
} Joiner;

static QnnType port_type(DType dtype) {
  if (dtype_is_float(dtype)) return dtype == DT_F16 ? QNN_FLOAT16 : QNN_FLOAT32;
  return dtype == DT_BOOL ? QNN_BOOL : QNN_INT32;
}

/* JAX's own, as far as the NPU is quick with it. */
static Dims port_shape(const Value *value) {
  bool fits = rank_of(value) >= 1 && rank_of(value) <= NPU_RANK;
  return fits ? dims_from(shape_of(value)) : shape_within_rank(shape_of(value), NPU_RANK);
}

/* A chip without floats cannot reshape them. Elsewhere a reshape at a float16 port of rank 4 is not free: QAIRT 2.51
 * lays the array out anew, which adds 18% to a large dense layer. */
static bool keeps_its_shape(const Joiner *j, const QnnTensor *port) {
  if (port->encoding.count) return false;
  return !j->chip->has_floats || (port->type == QNN_FLOAT16 && port->shape.count == NPU_RANK);
}

/* The model's input that `param` is, with no other use; or NULL. */
static const QnnTensor *input_made_of(const Joiner *j, const int *uses, const Value *param) {
  FOR_EACH (fed, j->side.region->results) {
    if (fed_index == j->model->tensors.count || j->model->tensors.at[fed_index].role != QNN_INPUT) break;
    while (uses[fed->id] == 1 && (made_by(fed, OP_RESHAPE) || made_by(fed, OP_CONVERT))) fed = operand(fed->node, 0);
    if (fed == param && uses[param->id] == 1) return &j->model->tensors.at[fed_index];
  }
  return NULL;
}

/* A port keeps the type that the tuner or the quantization gave it: converting can cost more than a layer. */
static QnnTensorId add_input(Joiner *j, const int *uses, const Value *param) {
  Dims shape = port_shape(param);
  QnnTensor port = {QNN_INPUT, port_type(dtype_of(param)), VIEW(shape)};
  const QnnTensor *taken = dtype_is_float(dtype_of(param)) ? input_made_of(j, uses, param) : NULL;
  if (taken) {
    port.type = taken->type;
    port.encoding = taken->encoding;
    if (keeps_its_shape(j, taken)) port.shape = taken->shape;
  }
  return j->side.tensors[param->id] = emit_tensor(&j->emitter, port);
}

static QnnTensorId with_encoding(Emitter *e, QnnTensorId x, QnnEncoding encoding) {
  e->graph.tensors.at[x].encoding = encoding;
  return x;
}

static QnnTensorId feed(Emitter *e, QnnTensorId x, const QnnTensor *input) {
  if (!input->encoding.count) return emit_as(e, x, input->type, input->shape);
  if (tensor_type(e, x) == input->type) return with_encoding(e, emit_reshape(e, x, input->shape), input->encoding);
  x = emit_as(e, x, QNN_FLOAT32, input->shape);
  return with_encoding(e, emit(e, "Quantize", IDS(x), NO_PARAMS, input->type, input->shape), input->encoding);
}

static QnnTensorId as_output(Joiner *j, QnnTensorId x, const Value *value) {
  Emitter *e = &j->emitter;
  QnnEncoding encoding = e->graph.tensors.at[x].encoding;
  Dims shape = port_shape(value);
  if (encoding.count) return with_encoding(e, emit_reshape(e, x, VIEW(shape)), encoding);
  if (!dtype_is_float(dtype_of(value))) x = emit_as(e, x, port_type(dtype_of(value)), tensor_shape(e, x));
  return keeps_its_shape(j, &e->graph.tensors.at[x]) ? x : emit_reshape(e, x, VIEW(shape));
}

static void copy_model(Joiner *j) {
  Emitter *e = &j->emitter;
  j->copies = NEW_ARRAY(e->arena, QnnTensorId, j->model->tensors.count);
  FOR_EACH (tensor, j->model->tensors) {
    if (tensor.role == QNN_INPUT) {
      QnnTensorId fed = side_tensor(&j->side, j->side.region->results.at[tensor_index]);
      j->copies[tensor_index] = feed(e, fed, &tensor);
    } else {
      if (tensor.role == QNN_OUTPUT) tensor.role = QNN_INTERNAL;
      j->copies[tensor_index] = emit_tensor(e, tensor);
    }
  }
  FOR_EACH (node, j->model->nodes) {
    QnnNode copy = {node.op, .origin = node.origin};
    FOR_EACH (id, node.inputs) PUSH(e->arena, copy.inputs, j->copies[id]);
    FOR_EACH (id, node.outputs) PUSH(e->arena, copy.outputs, j->copies[id]);
    FOR_EACH (param, node.params) {
      if (param.tensor != NO_TENSOR) param.tensor = j->copies[param.tensor];
      PUSH(e->arena, copy.params, param);
    }
    PUSH(e->arena, e->graph.nodes, copy);
  }
}

static void join(Arena *arena, const Split *split, const Region *side_work, const Chip *chip, Obstacles *obstacles,
                 Standalone *made) {
  const Region *prelude = made->model.lowered.prelude;
  Joiner j = {{arena, .origin = -1}, .model = &made->model.lowered.graph, .chip = chip};
  j.side = side_begin(&j.emitter, side_work, made->ranges, obstacles);
  QnnTensorId *inputs = NEW_ARRAY(arena, QnnTensorId, side_work->params.count);
  const int *uses = region_count_uses(arena, side_work);
  FOR_EACH (param, side_work->params) inputs[param->index] = add_input(&j, uses, param);
  copy_model(&j);

  LIST(QnnTensorId) outputs = {0};
  int next_of_model = prelude ? prelude->results.count : 0; /* its outputs follow its inputs */
  int first_flag = next_of_model;
  int next_of_side = first_flag + made->mask_checks.count;
  FOR_EACH (value, made->prepared->results) {
    QnnTensorId x = split->is_from_model[value_index] ? j.copies[next_of_model++]
                                                      : side_tensor(&j.side, side_work->results.at[next_of_side++]);
    PUSH(arena, outputs, as_output(&j, x, value));
  }
  for (int i = 0; i < made->model.lowered.checks.count; i++) PUSH(arena, outputs, j.copies[next_of_model++]);
  made->first_mask_check = made->model.lowered.checks.count;
  FOR_EACH (check, made->mask_checks) {
    const Value *flag = side_work->results.at[first_flag + check_index];
    if (side_is_never_zero(&j.side, flag)) continue;
    PUSH(arena, outputs, emit_as(&j.emitter, side_tensor(&j.side, flag), QNN_FLOAT32, INTS(1)));
    PUSH(arena, made->model.lowered.checks, check);
  }
  made->graph = emit_finish(&j.emitter, inputs, side_work->params.count, (Ids){outputs.count, outputs.at});
  made->inputs.count = 0;
  FOR_EACH (param, side_work->params) {
    if (inputs[param->index] != NO_TENSOR) PUSH(arena, made->inputs, param->index);
  }
}

static Status check_edge(const Value *value, const char *what) {
  DType dtype = dtype_of(value);
  bool is_held = dtype == DT_BOOL || dtype_is_integer(dtype) || dtype == DT_F32 || dtype == DT_F16 || dtype == DT_BF16;
  if (!is_held || dtype_bits(dtype) == 2 || dtype_bits(dtype) == 4)
    return status_error(STATUS_INVALID, "%s is %s, which the NPU does not have", what, dtype_name(dtype));
  return elements_of(value) ? OK : status_error(STATUS_INVALID, "%s is empty, and the NPU takes no empty arrays", what);
}

static Status check_edges(Arena *arena, const StandaloneRequest *request, const Standalone *made) {
  FOR_EACH (value, made->prepared->results) TRY(check_edge(value, arena_printf(arena, "result %d", value_index)));
  FOR_EACH (index, made->inputs) {
    const Value *param = made->prepared->params.at[index];
    const char *name = argument_name(arena, request->plan.module, index);
    TRY(check_edge(param, name));
    Bounds range = made->ranges[index];
    Bounds seen = bounds_of_array(param->type, request->arguments[index]);
    if (!range.is_whole || (seen.low >= range.low && seen.high <= range.high)) continue;
    return status_error(STATUS_INVALID, "%s holds %.0f, which is outside its range of %.0f to %.0f", name,
                        seen.low < range.low ? seen.low : seen.high, range.low, range.high);
  }
  return made->inputs.count ? OK
                            : status_error(STATUS_INVALID,
                                           "the function reads no input: all of its arguments are frozen or unused. "
                                           "Name the weights with frozen_argnums");
}

static Status lower_model(Arena *arena, const PlanRequest *request, const Region *model, Obstacles *obstacles,
                          Standalone *made) {
  if (!model->results.count) return OK;
  const Chip *chip = request->options->chip;
  if (!chip->has_floats && !has_quantized_activations(model)) {
    return status_error(STATUS_INVALID,
                        "the NPU of %s (Hexagon v%d) takes no floats. Quantize the function first, with "
                        "jax_qnn.quantize(f, calibration, scheme=\"w8a8\").",
                        chip->name, chip->arch);
  }
  Spelling spelling;
  TRY(tune(arena, toolchain_for(request), request->options->tune, /*graph_count=*/1, model, &spelling));
  made->model = (Candidate){model, spelling_for_chip(arena, spelling, chip)};
  TRY(lower_for(BACKEND_HTP, arena, arena, model, made->model.spelling, &made->model.lowered));
  int layer = made->model.lowered.layer_out_of_range;
  if (layer >= 0) obstacles_add(obstacles, made->prepared->nodes.at[layer], "a constant is out of the NPU's range");
  layer = chip->has_floats ? -1 : made->model.lowered.first_float_layer;
  if (layer >= 0)
    obstacles_add(obstacles, made->prepared->nodes.at[layer], "it needs floats, which this chip's NPU lacks");
  return OK;
}

/* Exact masks can cost half as much again, so they are only for two cases: an example that hides a whole row, and side
 * work that the NPU cannot do. They keep the lowering from joining a cache, whose bias it extends in float64. */
static Status make_graph(Arena *arena, const StandaloneRequest *request, const Split *split, Obstacles *obstacles,
                         Standalone *made) {
  const Chip *chip = request->plan.options->chip;
  const Region *side_work = all_side_work(arena, split, made);
  bool hides = false;
  if (made->model.lowered.assumes_visible_rows) TRY(hides_a_row(arena, side_work, made, request->arguments, &hides));
  if (!hides) {
    join(arena, split, side_work, chip, obstacles, made);
    if (!obstacles->lines.count || !made->model.region) return OK;
  }
  *obstacles = (Obstacles){arena};
  made->model.spelling = spelling_with(arena, made->model.spelling, exact_masks());
  TRY(lower_for(BACKEND_HTP, arena, arena, split->model, made->model.spelling, &made->model.lowered));
  join(arena, split, all_side_work(arena, split, made), chip, obstacles, made);
  return OK;
}

Status standalone_make(Arena *arena, const StandaloneRequest *request, Standalone *made) {
  Frozen *frozen = NEW(arena, Frozen);
  arena_defer(arena, clear_frozen, frozen);
  TRY(frozen_update(frozen, &request->plan, request->arguments));
  *made = (Standalone){.frozen = request->plan.options->frozen ? frozen->blobs
                                                               : with_missed_weights(arena, request, frozen->blobs)};
  const Region *region = plan_prepare(arena, request->plan.module->main, made->frozen);
  made->ranges = choose_ranges(arena, request, region);
  made->prepared = fold_bounds(arena, region, made->ranges);

  Obstacles obstacles = {arena};
  Split split = split_program(arena, made->prepared, &obstacles);
  TRY(obstacles_status(&obstacles));
  if (!made->prepared->results.count) return status_error(STATUS_INVALID, "the function returns no array");
  TRY(lower_model(arena, &request->plan, split.model, &obstacles, made));
  TRY(obstacles_status(&obstacles));
  TRY(make_graph(arena, request, &split, &obstacles, made));
  TRY(obstacles_status(&obstacles));
  return check_edges(arena, request, made);
}

const char *check_failure(const Standalone *standalone, int check) {
  if (check < standalone->first_mask_check)
    return "its operand is outside the range in which the NPU computes it correctly";
  return "its mask hides a whole row. To allow that, mask with jnp.where and a finite number, and export with such a "
         "row in the arguments";
}
