#include "manifest.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/json_reader.h"
#include "base/text.h"
#include "whole_file.h"

enum { NEWEST_VERSION = 2 };

const char *type_text(Arena *arena, const char *dtype, Ints shape) {
  Text text = {arena};
  text_printf(&text, "%s ", dtype);
  text_ints(&text, shape);
  return text_string(&text);
}

static Status invalid(const char *key) {
  return status_error(STATUS_DATA_LOSS, "\"%s\" is missing or not valid", key);
}

static Status read_string(const Json *object, const char *key, const char **string) {
  *string = json_member(object, key)->string;
  return *string ? OK : invalid(key);
}

static bool is_count(const Json *json) {
  return json->kind == JSON_NUMBER && json->number >= 0 && json->number <= INT32_MAX &&
         json->number == floor(json->number);
}

static Status read_count(const Json *object, const char *key, int *count) {
  const Json *member = json_member(object, key);
  if (!is_count(member)) return invalid(key);
  *count = (int)member->number;
  return OK;
}

/* A name becomes part of a path, and of QNN's header. */
static Status read_name(const Json *object, const char **name) {
  TRY(read_string(object, "name", name));
  static const char ALLOWED[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
  return **name && !(*name)[strspn(*name, ALLOWED)] ? OK : invalid("name");
}

static Status read_shape(Arena *arena, const Json *object, Ints *shape) {
  const Json *list = json_member(object, "shape");
  if (list->kind != JSON_ARRAY || list->items.count > MAX_RANK) return invalid("shape");
  Dims dims = {0};
  double elements = 1;
  FOR_EACH (item, list->items) {
    elements *= item->number;
    if (!is_count(item) || elements < 1 || elements * sizeof(float) > UINT32_MAX) return invalid("shape");
    dims_push(&dims, (int64_t)item->number);
  }
  *shape = ints_copy(arena, VIEW(dims));
  return OK;
}

static Status read_type(Arena *arena, const Json *object, QnnTensor *tensor) {
  static const QnnType TYPES[] = {QNN_FLOAT32, QNN_FLOAT16, QNN_INT32, QNN_BOOL, QNN_UFIXED8, QNN_UFIXED16};
  const char *dtype = NULL;
  TRY(read_string(object, "dtype", &dtype));
  const QnnType *type = TYPES;
  while (type < TYPES + COUNT_OF(TYPES) && strcmp(qnn_type_name(*type), dtype) != 0) type++;
  if (type == TYPES + COUNT_OF(TYPES)) return invalid("dtype");
  tensor->type = *type;
  if (*type != QNN_UFIXED8 && *type != QNN_UFIXED16) return OK;
  const Json *scale = json_member(json_member(object, "encoding"), "scale");
  const Json *offset = json_member(json_member(object, "encoding"), "offset");
  if (!(scale->number > 0 && scale->number <= FLT_MAX) || offset->kind != JSON_NUMBER ||
      !(fabs(offset->number) <= UINT16_MAX))
    return invalid("encoding");
  tensor->encoding = (QnnEncoding){.count = 1,
                                   .scales = arena_copy(arena, &(float){(float)scale->number}, 1, sizeof(float)),
                                   .offset = (int)offset->number,
                                   .axis = -1};
  return OK;
}

static Status read_tensor(Arena *arena, const Json *object, Port *port) {
  QnnTensor *stored = &port->stored;
  TRY(read_type(arena, object, stored));
  const Json *id = json_member(object, "id");
  if (id->kind != JSON_NUMBER || !(id->number >= 0 && id->number <= UINT32_MAX)) return invalid("id");
  port->id = (uint32_t)id->number;
  TRY(read_shape(arena, object, &stored->shape));
  const Json *factor = json_member(object, "factor");
  port->factor = factor->kind == JSON_NUMBER ? factor->number : 1;
  bool holds_floats = stored->encoding.count || qnn_type_is_float(stored->type);
  if (!isnormal(port->factor) || port->factor < 0 || (port->factor != 1 && !holds_floats)) return invalid("factor");
  port->tensor = (QnnTensor){.type = stored->encoding.count || stored->type == QNN_FLOAT16 ? QNN_FLOAT32 : stored->type,
                             .shape = stored->shape};
  return port->tensor.shape.count >= 1 && port->tensor.shape.count <= QNN_MAX_RANK ? OK : invalid("shape");
}

static double number_or(const Json *json, double otherwise) {
  return json->kind == JSON_NUMBER ? json->number : otherwise;
}

static Status read_port(Arena *arena, const Json *object, Port *port) {
  TRY(read_name(object, &port->name));
  TRY(read_tensor(arena, json_member(object, "tensor"), port));
  const Json *range = json_member(object, "range");
  port->low = number_or(range->items.count == 2 ? range->items.at[0] : json_member(object, "low"), -INFINITY);
  port->high = number_or(range->items.count == 2 ? range->items.at[1] : json_member(object, "high"), INFINITY);
  port->source = json_member(object, "source")->string;
  if (port->source) return read_string(object, "failure", &port->failure);
  TRY(read_string(object, "dtype", &port->dtype));
  TRY(read_shape(arena, object, &port->shape));
  return ints_product(port->shape) == ints_product(port->tensor.shape) ? OK : invalid("shape");
}

static Status read_ports(Arena *arena, const Json *function, const char *key, Ports *ports) {
  const Json *list = json_member(function, key);
  if (list->kind != JSON_ARRAY) return invalid(key);
  FOR_EACH (item, list->items) {
    Port port = {0};
    TRY(status_context(read_port(arena, item, &port), "%s[%d]", key, item_index));
    if ((port.source != NULL) != (strcmp(key, "checks") == 0)) return invalid(key);
    PUSH(arena, *ports, port);
  }
  return OK;
}

static Status read_contents(Arena *arena, const Json *root, Manifest *manifest) {
  const Json *chip = json_member(root, "chip");
  TRY(read_string(root, "sha256", &manifest->sha256));
  TRY(read_string(root, "qairt_version", &manifest->qairt_version));
  TRY(read_string(chip, "soc", &manifest->soc));
  TRY(read_count(chip, "id", &manifest->soc_id));
  TRY(read_count(chip, "hexagon", &manifest->hexagon));
  TRY(read_count(chip, "vtcm_mb", &manifest->vtcm_mb));
  manifest->shares_weights = json_member(root, "shares_weights")->number != 0;
  manifest->bytes = number_or(json_member(root, "bytes"), -1);
  if (manifest->bytes < 0) return invalid("bytes");
  FOR_EACH (item, json_member(root, "functions")->items) {
    Function function = {0};
    TRY(read_name(item, &function.name));
    if (strlen(function.name) >= QNN_NAME_SIZE) return invalid("name");
    TRY(read_ports(arena, item, "inputs", &function.inputs));
    TRY(read_ports(arena, item, "outputs", &function.outputs));
    TRY(read_ports(arena, item, "checks", &function.checks));
    PUSH(arena, manifest->functions, function);
  }
  return manifest->functions.count ? OK : invalid("functions");
}

Status manifest_read(Arena *arena, const char *path, Manifest *manifest) {
  *manifest = (Manifest){0};
  Blob *text = NULL;
  size_t size = 0;
  TRY(status_context(file_read_whole(arena, path, 0, &text, &size), "the binary needs its manifest"));
  const Json *root = NULL;
  const char *format = NULL;
  int version = 0;
  Status status = json_read(arena, text->data, &root);
  if (!status) status = read_count(root, "version", &version);
  if (!status && version > NEWEST_VERSION) {
    return status_error(STATUS_UNIMPLEMENTED,
                        "%s has version %d, and this program reads up to %d. Use a newer jax-qnn-run.", path, version,
                        NEWEST_VERSION);
  }
  if (!status) status = read_string(root, "format", &format);
  if (!status && strcmp(format, "context") != 0) {
    return status_error(STATUS_INVALID, "%s describes a %s, which is not compiled yet. Export with format=\"context\".",
                        path, format);
  }
  return status_context(status ? status : read_contents(arena, root, manifest), "the manifest %s is damaged", path);
}
