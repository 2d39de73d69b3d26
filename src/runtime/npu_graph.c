#include "runtime/npu_graph.h"

Status npu_graph_create(Arena *arena, const Candidate *candidate, NpuGraph **graph) {
  const Lowered *lowered = &candidate->lowered;
  NpuGraph *created = NEW(arena, NpuGraph);
  /* A file's caller may pass a bias of -inf, say, as it is. Verification tells whether that works. */
  *created = (NpuGraph){.prelude = lowered->prelude,
                        .prelude_checks = lowered->prelude_checks,
                        .checks = lowered->checks,
                        .results = types_of(arena, candidate->region->results),
                        .ports = lowered->graph.tensors.at,
                        .session = candidate->session,
                        .takes_any_input = candidate->standalone != NULL};
  TRY(npu_graph_compile_prelude(arena, created));
  *graph = created;
  return OK;
}
