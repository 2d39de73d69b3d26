/* The manifest of an export, as jax-qnn-run reads it. What it accepts must be safe to size buffers by. */
#include "fuzzer.h"
#include "run/manifest.h"

static Status check_ports(Arena *arena, Ports ports) {
  FOR_EACH (port, ports) {
    size_t bytes = qnn_tensor_bytes(&port.tensor);
    CHECK(bytes > 0 && bytes <= UINT32_MAX && port.tensor.shape.count <= QNN_MAX_RANK && !strchr(port.name, '/'));
    CHECK(port.source || ints_product(port.shape) == ints_product(port.tensor.shape));
    CHECK(qnn_tensor_bytes(&port.stored) <= bytes);
    CHECK(*type_text(arena, qnn_type_name(port.tensor.type), port.tensor.shape));
  }
  return OK;
}

Status parse(Arena *arena, const uint8_t *bytes, size_t size) {
  Manifest manifest;
  TRY(manifest_read(arena, as_file(arena, bytes, size), &manifest));
  FOR_EACH (function, manifest.functions) {
    TRY(check_ports(arena, function.inputs));
    TRY(check_ports(arena, function.outputs));
    TRY(check_ports(arena, function.checks));
  }
  return OK;
}
