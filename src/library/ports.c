/* Ports as the caller sees them, and the checks of the arrays that it gives for them. */
#include <inttypes.h>
#include <string.h>

#include "ir/numbers.h"
#include "library/objects.h"

ShownPorts show_ports(Arena *arena, Ports ports) {
  ShownPorts shown = {0};
  FOR_EACH (port, ports) {
    if (port.is_for_state) continue;
    JaxQnnType type = {dtype_name(port.type.dtype), port.type.shape.count, port.type.shape.at};
    PUSH(arena, shown,
         (ShownPort){{port.name, type, type_bytes(port.type), port.low, port.high}, &ports.at[port_index], port_index});
  }
  return shown;
}

const JaxQnnPort *shown_port(ShownPorts ports, int index) {
  return index >= 0 && index < ports.count ? &ports.at[index].shown : NULL;
}

const Port *port_behind(const JaxQnnPort *shown) {
  return ((const ShownPort *)shown)->port;
}

TypeText type_text(const char *dtype, Ints shape) {
  enum { LONGEST_SIZE = 24 };
  TypeText out;
  size_t length = (size_t)snprintf(out.text, sizeof out.text, "%.32s [", dtype);
  for (int i = 0; i < shape.count && length + LONGEST_SIZE + 2 < sizeof out.text; i++)
    length += (size_t)snprintf(out.text + length, LONGEST_SIZE, "%s%" PRId64, i ? ", " : "", shape.at[i]);
  memcpy(out.text + length, "]", sizeof "]");
  return out;
}

static bool is_well_formed(const JaxQnnType *type) {
  return type->dtype && type->rank >= 0 && type->rank <= MAX_RANK && (type->shape || !type->rank);
}

bool has_type(const Port *port, const JaxQnnType *type) {
  return is_well_formed(type) && !strcmp(type->dtype, dtype_name(port->type.dtype)) &&
         ints_equal((Ints){type->rank, type->shape}, port->type.shape);
}

Status check_array(ShownPorts ports, const char *kind, int index, const JaxQnnType *type, const void *data) {
  if (!shown_port(ports, index))
    return status_error(STATUS_INVALID, "there is no %s %d, of %d", kind, index, ports.count);
  const Port *port = ports.at[index].port;
  if (!is_well_formed(type))
    return status_error(STATUS_INVALID, "%s %s: its type has a NULL dtype or shape, or no valid rank", kind,
                        port->name);
  const char *dtype = dtype_name(port->type.dtype);
  if (!has_type(port, type)) {
    return status_error(STATUS_INVALID, "%s %s has the wrong %s: it is %s, and the model has %s", kind, port->name,
                        strcmp(type->dtype, dtype) ? "type" : "shape",
                        type_text(type->dtype, (Ints){type->rank, type->shape}).text,
                        type_text(dtype, port->type.shape).text);
  }
  if (!data && type_bytes(port->type)) return status_error(STATUS_INVALID, "%s %s: data is NULL", kind, port->name);
  if ((uintptr_t)data % dtype_size(dtype_real_part(port->type.dtype)))
    return status_error(STATUS_INVALID, "%s %s: data is not aligned for %s", kind, port->name, dtype);
  return OK;
}

Status check_range(const Port *port, const void *data, double low, double high, const char *why) {
  DType dtype = port->type.dtype;
  for (int64_t i = 0, count = is_number_type(dtype) ? type_elements(port->type) : 0; i < count; i++) {
    double number = number_at(dtype, data, i);
    if (number >= low && number <= high) continue;
    return status_error(STATUS_OUT_OF_RANGE,
                        "input %s: element %" PRId64 " is %.10g, outside the range of %.10g to %.10g that %s",
                        port->name, i, number, low, high, why);
  }
  return OK;
}

bool has_spare_bits(Type type) {
  return dtype_bits(type.dtype) < 8;
}

void copy_array(Type type, void *to, const void *from) {
  size_t size = type_bytes(type);
  if (size) memmove(to, from, size);
  if (has_spare_bits(type)) clear_spare_bits(type.dtype, to, size);
}
