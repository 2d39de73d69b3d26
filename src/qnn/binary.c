#include "qnn/binary.h"

#include <stdlib.h>
#include <string.h>

int qnn_node_named_in(const char *text, int node_count) {
  for (const char *at = strstr(text, QNN_NODE_PREFIX); at; at = strstr(at + 1, QNN_NODE_PREFIX)) {
    const char *digits = at + strlen(QNN_NODE_PREFIX);
    char *end = NULL;
    long position = strtol(digits, &end, 10);
    if (end != digits && position >= 0 && position < node_count) return (int)position;
  }
  return -1;
}
