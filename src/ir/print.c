#include "ir/print.h"

#include <inttypes.h>
#include <string.h>

enum { INDENT = 2, MOST_ELEMENTS_SHOWN = 8 };

void print_type(Text *text, Type type) {
  text_printf(text, "%s[", dtype_name(type.dtype));
  FOR_EACH (size, type.shape) text_printf(text, "%s%" PRId64, size_index ? "," : "", size);
  text_printf(text, "]");
}

/* Integers, float32 and float64 print as numbers, and the other types as their bits. */
static void print_element(Text *text, DType dtype, const char *bytes) {
  union {
    uint64_t words[2];
    float single;
    double real;
  } element = {{0}};
  memcpy(&element, bytes, dtype_size(dtype));
  uint64_t bits = element.words[0];
  if (dtype == DT_F32 || dtype == DT_F64) {
    text_printf(text, "%.9g", dtype == DT_F32 ? element.single : element.real);
  } else if (dtype_kind(dtype) == KIND_SIGNED) {
    uint64_t sign = UINT64_C(1) << (unsigned)(dtype_bits(dtype) - 1);
    text_printf(text, "%" PRId64, (int64_t)((bits ^ sign) - sign));
  } else if (dtype == DT_C128) {
    text_printf(text, "0x%" PRIx64 "%016" PRIx64, element.words[1], bits);
  } else {
    text_printf(text, dtype == DT_BOOL || dtype_is_integer(dtype) ? "%" PRIu64 : "0x%" PRIx64, bits);
  }
}

static void print_tensor(Text *text, Tensor tensor) {
  int64_t count = type_elements(tensor.type);
  size_t size = dtype_size(tensor.type.dtype);
  text_printf(text, "<");
  for (int i = 0; i < MIN(count, MOST_ELEMENTS_SHOWN); i++) {
    text_printf(text, "%s", i ? ", " : "");
    print_element(text, tensor.type.dtype, (const char *)tensor.blob->data + (size_t)i * size);
  }
  text_printf(text, "%s>", count > MOST_ELEMENTS_SHOWN ? ", ..." : "");
}

static void print_datum(Text *text, Datum datum) {
  switch (datum.kind) {
    case IS_INT: text_printf(text, "%" PRId64, datum.integer); break;
    case IS_INTS: text_ints(text, datum.ints); break;
    case IS_FLOAT: text_printf(text, "%.9g", datum.real); break;
    case IS_STRING: text_json_string(text, datum.string.chars); break;
    case IS_TENSOR: print_tensor(text, datum.tensor); break;
    case IS_DICT:
      text_printf(text, "{");
      FOR_EACH (entry, datum.dict) {
        text_printf(text, "%s%s=", entry_index ? ", " : "", entry.name);
        print_datum(text, entry.datum);
      }
      text_printf(text, "}");
      break;
  }
}

static void print_uses(Text *text, Values values) {
  FOR_EACH (value, values) text_printf(text, "%s %%%d", value_index ? "," : "", value->id);
}

static void print_definitions(Text *text, Values values) {
  FOR_EACH (value, values) {
    text_printf(text, "%s%%%d: ", value_index ? ", " : "", value->id);
    print_type(text, value->type);
  }
}

static void print_indented(Text *text, const Region *region, int indent);

static void print_node(Text *text, const Node *node, int indent) {
  text_printf(text, "%*s", indent, "");
  print_definitions(text, node->results);
  text_printf(text, "%s%s", node->results.count ? " = " : "", op_name(node->op));
  print_uses(text, node->operands);
  FOR_EACH (attr, node->attrs) {
    text_printf(text, " %s=", attr_name(attr.key));
    print_datum(text, attr.datum);
  }
  if (node->location.file || node->location.scope) text_printf(text, "  # %s", location_text(node->location).text);
  text_printf(text, "\n");
  FOR_EACH (region, node->regions) print_indented(text, region, indent + INDENT);
}

static void print_indented(Text *text, const Region *region, int indent) {
  text_printf(text, "%*s(", indent, "");
  print_definitions(text, region->params);
  text_printf(text, ") {\n");
  FOR_EACH (node, region->nodes) print_node(text, node, indent + INDENT);
  text_printf(text, "%*sreturn", indent + INDENT, "");
  print_uses(text, region->results);
  text_printf(text, "\n%*s}\n", indent, "");
}

void print_region(Text *text, const Region *region) {
  print_indented(text, region, 0);
}
