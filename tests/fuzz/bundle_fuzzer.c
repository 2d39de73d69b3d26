/* Whatever the bytes, the bundle reader gives programs that the host can compile, or a clear error.
 *
 * Checksums are off and the header's size is mended, or no changed input would get past those. */
#include "bundle/container.h"
#include "bundle/contents.h"
#include "fuzzer.h"
#include "host/call.h"

static Status compile(Arena *arena, const Region *region) {
  return region ? host_compile_in(arena, region, &(const HostProgram *){NULL}) : OK;
}

Status parse(Arena *arena, const uint8_t *bytes, size_t size) {
  Blob *file = blob_in_arena(arena, size);
  if (size) memcpy(file->data, bytes, size);
  if (size >= sizeof(BundleHeader)) ((BundleHeader *)file->data)->file_size = size;
  Contents contents;
  TRY(bundle_read(arena, "input", file, /*checks_digests=*/false, &contents));
  FOR_EACH (function, contents.functions) {
    FOR_EACH (plan, function.plans) {
      TRY(compile(arena, plan.main));
      FOR_EACH (graph, plan.graphs) {
        TRY(compile(arena, graph.npu.prelude));
        TRY(compile(arena, graph.on_host));
      }
    }
  }
  return OK;
}
