/* Reads the manifest of a context binary. Each function becomes a program of one launch. */
#include <math.h>
#include <string.h>

#include "base/digest.h"
#include "base/mapping.h"
#include "bundle/fields.h"
#include "bundle/sha256.h"

enum { NEWEST_VERSION = 2 };

/* One function's graph, as its ports are read. */
typedef struct {
  Arena *arena;
  QnnTensor *tensors;
  QnnPort *ports;
  int count;
} Tensors;

static Status add_tensor(Tensors *t, const Json *object, QnnRole role) {
  int next = t->count++;
  return read_tensor(t->arena, json_member(object, "tensor"), role, &t->tensors[next], &t->ports[next]);
}

static Status read_axes(Arena *arena, const Json *object, Port *port) {
  TRY(read_ints(arena, json_member(object, "axes"), "axes", &port->axes));
  for (int axis = 0; axis < port->type.shape.count; axis++) {
    if (!ints_contain(port->axes, axis)) return invalid_field("axes");
  }
  return port->axes.count == port->type.shape.count ? OK : invalid_field("axes");
}

static Status add_port(Tensors *t, const Json *object, QnnRole role, Port *port) {
  TRY(add_tensor(t, object, role));
  port->tensor = &t->tensors[t->count - 1];
  port->factor = number_or(json_member(json_member(object, "tensor"), "factor"), 1);
  if (!isnormal(port->factor) || port->factor < 0 || (port->factor != 1 && !dtype_is_float(port->type.dtype)))
    return invalid_field("factor");
  if (role == QNN_INPUT && json_member(object, "axes")->key) TRY(read_axes(t->arena, object, port));
  return type_elements(port->type) == ints_product(port->tensor->shape) ? OK : invalid_field("shape");
}

static Status add_ports(Tensors *t, const Json *function, const char *key, QnnRole role, Ports ports) {
  const Json *list = json_member(function, key);
  for (int i = 0; i < ports.count; i++)
    TRY(status_context(add_port(t, list->items.at[i], role, &ports.at[i]), "%s[%d]", key, i));
  return OK;
}

/* From JAX's value to what the graph's port is made from. */
static const Value *build_input(Builder *b, const Port *port) {
  const Value *x = build_param(b, port->type);
  DType dtype = port->type.dtype;
  if (port->axes.count) x = build_transpose(b, x, port->axes);
  if (port->factor != 1) x = build_with_number(b, OP_MULTIPLY, build_convert(b, x, DT_F64), 1 / port->factor);
  if (dtype_is_float(dtype)) return build_convert(b, x, dtype == DT_F16 && port->factor == 1 ? DT_F16 : DT_F32);
  return port->tensor->type == QNN_INT32 ? build_convert(b, x, DT_I32) : x;
}

static void build_programs(Arena *arena, const StoredFunction *function, StoredGraph *graph, StoredPlan *plan) {
  Builder prelude = build_begin(arena, (Location){0});
  Builder main = build_begin(arena, (Location){0});
  Values fed = {0};
  FOR_EACH (port, function->inputs) {
    PUSH(arena, fed, build_input(&prelude, &port));
    build_param(&main, port.type);
  }
  Type *types = NEW_ARRAY(arena, Type, function->outputs.count);
  double *factors = NEW_ARRAY(arena, double, function->outputs.count);
  FOR_EACH (port, function->outputs) {
    types[port_index] = port.type;
    factors[port_index] = port.factor;
  }
  graph->npu.prelude = build_end(&prelude, fed);
  graph->npu.results = (Types){function->outputs.count, types};
  graph->result_factors = factors;
  plan->main = build_end(&main, build_stored_launch(&main, 0, main.region->params, graph->npu.results)->results);
}

static Status read_function(Arena *arena, const Json *object, Contents *contents) {
  StoredFunction function = {0};
  TRY(read_interface(arena, object, contents, &function));
  const Json *checks = json_member(object, "checks");
  if (checks->kind != JSON_ARRAY) return invalid_field("checks");
  int count = function.inputs.count + function.outputs.count + checks->items.count;
  Tensors t = {arena, NEW_ARRAY(arena, QnnTensor, count), NEW_ARRAY(arena, QnnPort, count)};
  StoredGraph graph = {.npu.ports = t.tensors};
  TRY(add_ports(&t, object, "inputs", QNN_INPUT, function.inputs));
  Vouched *seen = NEW_ARRAY(arena, Vouched, function.inputs.count);
  graph.seen = seen;
  FOR_EACH (input, json_member(object, "inputs")->items) (void)read_vouched(input, &seen[input_index]);
  TRY(add_ports(&t, object, "outputs", QNN_OUTPUT, function.outputs));
  FOR_EACH (check, checks->items) {
    TRY(status_context(add_tensor(&t, check, QNN_OUTPUT), "checks[%d]", check_index));
    TRY(status_context(read_check(arena, check, &graph, &graph.npu.checks), "checks[%d]", check_index));
  }
  uint32_t input_count = (uint32_t)function.inputs.count;
  TRY(place_in_context(arena, contents, (QnnEntry){function.name, input_count, (uint32_t)count - input_count, t.ports},
                       &graph));
  StoredPlan plan = {contents->chips.at};
  build_programs(arena, &function, &graph, &plan);
  PUSH(arena, plan.graphs, graph);
  PUSH(arena, function.plans, plan);
  PUSH(arena, contents->functions, function);
  return check_plan(&function, &plan);
}

static Status read_contents(Arena *arena, const Json *root, const Blob *file, Contents *contents) {
  StoredChip chip = {0};
  TRY(read_string(root, "sha256", &(const char *){NULL}));
  TRY(read_chip(json_member(root, "chip"), root, &chip));
  if (number_or(json_member(root, "bytes"), -1) < 0) return invalid_field("bytes");
  PUSH(arena, contents->chips, chip);
  PUSH(arena, contents->contexts,
       (StoredContext){file, .shares_weights = json_member(root, "shares_weights")->number != 0});
  FOR_EACH (item, json_member(root, "functions")->items) TRY(read_function(arena, item, contents));
  return contents->functions.count ? OK : invalid_field("functions");
}

/* QNN loads a binary with damaged weights, and gives wrong numbers. XXH3 is far quicker, but the first manifests lack
 * it. */
static Status check_digests(const Json *root, const Blob *file) {
  double bytes = json_member(root, "bytes")->number;
  if ((double)file->size != bytes)
    return status_error(STATUS_DATA_LOSS, "it has %.0f bytes, and its manifest says %.0f", (double)file->size, bytes);
  const char *quick = json_member(root, "xxh128")->string;
  if (quick && !strcmp(digest_text(digest_of(file->data, file->size)).hex, quick)) return OK;
  if (!strcmp(sha256_of(file->data, file->size).hex, json_member(root, "sha256")->string)) return OK;
  return status_error(STATUS_DATA_LOSS, "its SHA-256 checksum is not the manifest's");
}

static Status read_root(Arena *arena, const char *name, const char *path, const Json **root) {
  Blob *bytes = NULL;
  TRY(status_context(file_map(path, &bytes), "%s is not a bundle, and a context binary needs its manifest", name));
  blob_give_to_arena(arena, bytes);
  char *text = memcpy(NEW_ARRAY(arena, char, bytes->size + 1), bytes->data, bytes->size);
  const char *format = NULL;
  int version = 0;
  Status status = json_read(arena, text, root);
  if (!status) status = read_position(*root, "version", INT32_MAX, &version);
  if (!status && version > NEWEST_VERSION) {
    return status_error(STATUS_UNIMPLEMENTED, "%s has version %d, and this program reads up to %d. Use a newer one.",
                        path, version, NEWEST_VERSION);
  }
  if (!status) status = read_string(*root, "format", &format);
  if (status) return status_context(status, "the manifest %s is damaged", path);
  if (!strcmp(format, "context")) return OK;
  return status_error(STATUS_INVALID,
                      "%s has the format %s, which is for other tools. Export with format=\"context\" or \"bundle\".",
                      name, format);
}

Status manifest_read(Arena *arena, const char *name, const Blob *file, const char *manifest_path, bool checks_digests,
                     Contents *contents) {
  *contents = (Contents){0};
  const Json *root = NULL;
  TRY(read_root(arena, name, manifest_path, &root));
  TRY(status_context(read_contents(arena, root, file, contents), "the manifest %s is damaged", manifest_path));
  if (!checks_digests) return OK;
  return status_context(check_digests(root, file), "%s is damaged, or from another export than its manifest", name);
}
