#include "base/workspace.h"

#include <stdlib.h>

#include "base/macros.h"
#include "base/map.h"

/* Written over a free block. The same work asks for the same sizes, so only an exact match is reused. */
typedef struct KeptBlock {
  struct KeptBlock *next;
  size_t size;
} KeptBlock;

static _Thread_local Workspace *current;

Workspace *workspace_enter(Workspace *workspace) {
  Workspace *outer = current;
  current = workspace;
  return outer;
}

Workspace *workspace_current(void) {
  return current;
}

static KeptBlock **bin_for(Workspace *workspace, size_t size) {
  return &workspace->bins[hash_mix(0, size) % WORKSPACE_BINS];
}

void *workspace_take(size_t size) {
  Workspace *workspace = current;
  KeptBlock *block = NULL;
  if (workspace) {
    pthread_mutex_lock(&workspace->lock);
    KeptBlock **link = bin_for(workspace, size);
    while (*link && (*link)->size != size) link = &(*link)->next;
    block = *link;
    if (block) *link = block->next;
    pthread_mutex_unlock(&workspace->lock);
  }
  return block ? block : malloc(MAX(size, sizeof(KeptBlock)));
}

void workspace_give(void *block, size_t size) {
#ifdef __SANITIZE_ADDRESS__ /* reuse would hide a use after free */
  Workspace *workspace = NULL;
#else
  Workspace *workspace = current;
#endif
  if (!workspace || !block) {
    free(block);
    return;
  }
  pthread_mutex_lock(&workspace->lock);
  KeptBlock **bin = bin_for(workspace, size);
  *(KeptBlock *)block = (KeptBlock){*bin, size};
  *bin = block;
  pthread_mutex_unlock(&workspace->lock);
}

void workspace_clear(Workspace *workspace) {
  for (KeptBlock **bin = workspace->bins; bin < workspace->bins + WORKSPACE_BINS; bin++) {
    for (KeptBlock *block = *bin; block; block = *bin) {
      *bin = block->next;
      free(block);
    }
  }
}
