/* The manifest of a context binary. What the reader accepts must be safe to size buffers by, and to compile. */
#include "bundle/contents.h"
#include "fuzzer.h"
#include "host/call.h"

static Status check_ports(Ports ports) {
  FOR_EACH (port, ports) {
    size_t bytes = qnn_tensor_bytes(port.tensor);
    CHECK(bytes > 0 && bytes <= UINT32_MAX && port.tensor->shape.count <= QNN_MAX_RANK && !strchr(port.name, '/'));
    CHECK(type_elements(port.type) == ints_product(port.tensor->shape));
  }
  return OK;
}

Status parse(Arena *arena, const uint8_t *bytes, size_t size) {
  Contents contents;
  TRY(manifest_read(arena, "input", &(Blob){0}, as_file(arena, bytes, size), /*checks_digests=*/false, &contents));
  FOR_EACH (function, contents.functions) {
    TRY(check_ports(function.inputs));
    TRY(check_ports(function.outputs));
    TRY(host_compile_in(arena, function.plans.at[0].graphs.at[0].npu.prelude, &(const HostProgram *){NULL}));
  }
  return OK;
}
