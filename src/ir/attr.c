#include "ir/attr.h"

#include <string.h>

enum { LARGEST_COMPARED_TENSOR = 1 << 16 };

static const struct {
  const char *name;
  DatumKind kind;
} ATTRIBUTES[ATTR_COUNT] = {
#define ATTR(id, name, kind) {name, kind},
#include "ir/attrs.def"
};

const char *attr_name(AttrKey key) {
  return ATTRIBUTES[key].name;
}

DatumKind attr_kind(AttrKey key) {
  return ATTRIBUTES[key].kind;
}

const Datum *attrs_find(Attrs attrs, AttrKey key) {
  for (int i = 0; i < attrs.count; i++) {
    if (attrs.at[i].key == key) return &attrs.at[i].datum;
  }
  return NULL;
}

const Datum *dict_find(Dict dict, const char *name) {
  for (int i = 0; i < dict.count; i++) {
    if (strcmp(dict.at[i].name, name) == 0) return &dict.at[i].datum;
  }
  return NULL;
}

static bool tensors_equal(Tensor a, Tensor b) {
  if (!type_equal(a.type, b.type)) return false;
  size_t size = type_bytes(a.type);
  return a.blob == b.blob || (size <= LARGEST_COMPARED_TENSOR && memcmp(a.blob->data, b.blob->data, size) == 0);
}

static bool datum_equal(const Datum *a, const Datum *b) {
  if (!b || a->kind != b->kind) return false;
  switch (a->kind) {
    case IS_INT:
    case IS_FLOAT: return a->integer == b->integer; /* a float by its bits, so that NaN equals itself */
    case IS_INTS: return ints_equal(a->ints, b->ints);
    case IS_STRING:
      return a->string.length == b->string.length && memcmp(a->string.chars, b->string.chars, a->string.length) == 0;
    case IS_TENSOR: return tensors_equal(a->tensor, b->tensor);
    case IS_DICT:
      FOR_EACH (entry, a->dict) {
        if (!datum_equal(&entry.datum, dict_find(b->dict, entry.name))) return false;
      }
      return a->dict.count == b->dict.count;
  }
  return false;
}

bool attrs_equal(Attrs a, Attrs b) {
  FOR_EACH (attr, a) {
    if (!datum_equal(&attr.datum, attrs_find(b, attr.key))) return false;
  }
  return a.count == b.count;
}
