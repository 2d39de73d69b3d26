/* Regions in a bundle's index. Ops, attributes, types and enumerations go by their names, so the order of our own
 * tables may change freely. A raised op is never stored: the format has only the ops of StableHLO, and the launch. */
#pragma once

#include "bundle/container.h"
#include "ir/graph.h"

/* Make one with programs_begin(). */
typedef struct {
  ContainerWriter *container;
  Text regions, types, locations;
  int region_count, type_count, location_count;
  Map known_types, known_locations;
} ProgramWriter;

ProgramWriter programs_begin(ContainerWriter *container);

/* Adds a region without raised ops, and returns its number. Its constants become sections, and the regions of its
 * launches are left out. */
int programs_add(ProgramWriter *writer, const Region *region);

/* Adds the members "types", "locations" and "regions". */
void programs_finish(const ProgramWriter *writer, Text *index);

/* The regions of a bundle. They are not verified yet. Each may be used once, so they form trees. */
typedef struct {
  Arena *arena;
  const Container *container;
  LIST(Type) types;
  LIST(Location) locations;
  LIST(const Region *) regions; /* NULL once taken */
  LIST(int) depths;
} ProgramReader;

MUST_USE Status programs_read(Arena *arena, const Container *container, ProgramReader *reader);

/* The region whose number is that member of `object`. */
MUST_USE Status programs_take(ProgramReader *reader, const Json *object, const char *key, const Region **region);

/* The names of an attribute's values in the order of their enum, then NULL; or NULL if it is a plain number. */
const char *const *enumeration_of(AttrKey key);
