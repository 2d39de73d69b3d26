/* Serialized executables, for jax.experimental.serialize_executable and JAX's persistent cache.
 *
 * One holds only the program and its compile options. NPU graphs depend on the weights, so they are not part of it. */
#include <stdlib.h>

#include "pjrt/checksum_v1.h"
#include "pjrt/executable.h"

/* Version 1 differs only in its checksum. */
enum { FORMAT_VERSION = 2 };
static const char MAGIC[8] = "JAXQNNEX";

/* Little-endian, as all our targets are. The compile options and the bytecode follow. */
typedef struct {
  char magic[sizeof MAGIC];
  uint64_t version, options_size;
  Digest checksum;
} Preamble;

ENTRY(executable_serialize, BytesQuery, 56) {
  const Executable *executable = args->self;
  Chars options = executable->compile_options, bytecode = executable->bytecode;
  Preamble preamble = {.version = FORMAT_VERSION, options.count, source_digest(bytecode, options)};
  memcpy(preamble.magic, MAGIC, sizeof MAGIC);
  size_t size = sizeof preamble + options.count + bytecode.count;
  char *bytes = malloc(size);
  if (!bytes) return status_out_of_memory();
  memcpy(bytes, &preamble, sizeof preamble);
  memcpy(bytes + sizeof preamble, options.at, options.count);
  memcpy(bytes + sizeof preamble + options.count, bytecode.at, bytecode.count);
  args->answer = (Chars){bytes, size};
  args->owner = bytes;
  args->destroy = free;
  return OK;
}

static Status unpack(Chars bytes, Chars *options, Chars *bytecode) {
  Preamble preamble = {0};
  if (bytes.count >= sizeof preamble) memcpy(&preamble, bytes.at, sizeof preamble);
  bool is_known_version = preamble.version >= 1 && preamble.version <= FORMAT_VERSION;
  if (memcmp(preamble.magic, MAGIC, sizeof MAGIC) != 0 || !is_known_version) {
    return status_error(STATUS_INVALID, "this is not an executable that this version of jax_qnn serialized");
  }
  size_t rest = bytes.count - sizeof preamble;
  *options = (Chars){bytes.at + sizeof preamble, MIN(preamble.options_size, rest)};
  *bytecode = (Chars){options->at + options->count, rest - options->count};
  Digest checksum = preamble.version == 1 ? checksum_v1(*bytecode, *options) : source_digest(*bytecode, *options);
  if (!digest_equal(checksum, preamble.checksum)) {
    return status_error(STATUS_DATA_LOSS, "the serialized executable is damaged");
  }
  return OK;
}

typedef QUERY(Chars bytes; Executable * executable; Chars overriding_options) DeserializeArgs;

ENTRY(executable_deserialize_and_load, DeserializeArgs, 64) {
  Chars options = {0}, bytecode = {0};
  TRY(unpack(args->bytes, &options, &bytecode));
  if (HAS_FIELD(args, overriding_options) && args->overriding_options.count) options = args->overriding_options;
  return executable_create(args->self, bytecode, options, &args->executable);
}
