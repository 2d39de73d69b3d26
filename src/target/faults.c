#include "target/faults.h"

#include <string.h>

_Static_assert(FAULT_COUNT <= 64, "a FaultSet has 64 bits");

const FaultInfo *fault_info(Fault fault) {
  static const FaultInfo FAULTS[FAULT_COUNT] = {
#define FAULT(suffix, id, numbers, last_release, symptom, workaround) {id, numbers, last_release, symptom, workaround},
#include "target/faults.def"
  };
  return &FAULTS[fault];
}

static Fault fault_named(const char *id, size_t length) {
  Fault fault = 0;
  while (fault < FAULT_COUNT &&
         (strlen(fault_info(fault)->id) != length || strncmp(fault_info(fault)->id, id, length) != 0))
    fault++;
  return fault;
}

Status faults_parse(const char *ids, FaultSet *faults) {
  static const char SEPARATORS[] = ", ";
  *faults = 0;
  for (ids += strspn(ids, SEPARATORS); *ids; ids += strspn(ids, SEPARATORS)) {
    size_t length = strcspn(ids, SEPARATORS);
    Fault fault = fault_named(ids, length);
    if (fault == FAULT_COUNT)
      return status_error(STATUS_INVALID, "no fault has the id \"%.*s\"; docs/faults.md lists them", (int)length, ids);
    *faults |= fault_bit(fault);
    ids += length;
  }
  return OK;
}
