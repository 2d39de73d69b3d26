#include "model.h"

#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/log.h"
#include "base/os.h"
#include "qnn/abi_device.h"
#include "qnn/fixed_point.h"
#include "qnn/metadata.h"
#include "sha256.h"
#include "target/folders.h"
#include "whole_file.h"

static QnnPort *add_ports(QnnPort *next, Ports ports, QnnRole role) {
  FOR_EACH (port, ports) {
    port.stored.role = role;
    *next++ = qnn_port_of(&port.stored, port.id);
  }
  return next;
}

/* QNN loads a binary with damaged weights, and gives wrong numbers. */
static Status check_contents(const char *bytes, size_t size, const Manifest *manifest) {
  if ((double)size != manifest->bytes)
    return status_error(STATUS_DATA_LOSS, "it has %.0f bytes, and its manifest says %.0f", (double)size,
                        manifest->bytes);
  if (!strcmp(sha256_of(bytes, size).hex, manifest->sha256)) return OK;
  return status_error(STATUS_DATA_LOSS, "its SHA-256 checksum is not the manifest's");
}

Status model_read(Arena *arena, const char *path, const Manifest *manifest, const Function *function, Blob **binary) {
  QnnBinaryHeader header = {QNN_BINARY_MAGIC, (uint32_t)function->inputs.count,
                            (uint32_t)(function->outputs.count + function->checks.count)};
  size_t offset = qnn_context_offset(&header);
  size_t size = 0;
  TRY(file_read_whole(arena, path, offset, binary, &size));
  char *bytes = (*binary)->data;
  TRY(status_context(check_contents(bytes + offset, size, manifest),
                     "%s is damaged, or from another export than its manifest", path));
  header.context_size = size;
  (void)snprintf(header.graph_name, sizeof header.graph_name, "%s", function->name);
  memset(bytes, 0, offset);
  memcpy(bytes, &header, sizeof header);
  QnnPort *outputs = add_ports((QnnPort *)(bytes + sizeof header), function->inputs, QNN_INPUT);
  add_ports(add_ports(outputs, function->outputs, QNN_OUTPUT), function->checks, QNN_OUTPUT);
  return OK;
}

Status model_find_libraries(Arena *arena) {
  const char *own = path_of_own_folder(arena);
  if (!own) return OK;
  Strings folders = {0};
  PUSH(arena, folders, own);
  PUSH(arena, folders, arena_printf(arena, "%s/../Lib/site-packages/onnxruntime_qnn", own));
  const char *lib = arena_printf(arena, "%s/../lib", own);
  FolderEntries pythons = folder_list(arena, lib);
  FOR_EACH (python, pythons)
    PUSH(arena, folders, arena_printf(arena, "%s/%s/site-packages/onnxruntime_qnn", lib, python.name));
  FOR_EACH (root, folders) {
    const char *folder = sdk_library_folder(arena, root);
    if (folder && path_exists(arena_printf(arena, "%s/" OS_LIBRARY_NAME("QnnHtp"), folder)))
      return options_set_fallback_library_dir(folder);
  }
  return OK;
}

/* On a Snapdragon, jax_qnn 0.2.0 wrote binaries for the local chip under the manifest of the one that was asked for. */
Status model_check_origin(const Manifest *manifest, const Blob *binary) {
  const QnnLibrary *library = NULL;
  TRY(qnn_library_open(options_library_dir(), BACKEND_HTP, &library));
  QnnMetadata metadata;
  qnn_enter();
  QnnEntry entry;
  QnnContext context = {0};
  (void)qnn_binary_read(binary, &entry, &context);
  Status status = qnn_read_metadata(library, &context, &metadata);
  qnn_leave();
  if (status && status_code(status) == STATUS_UNAVAILABLE) {
    log_printf(LOG_INFO, "taking the manifest's word for the binary's chip: %s", status_message(status));
    status_destroy(status);
    return OK;
  }
  TRY(status);
  bool names_soc = metadata.soc != ABI_SOC_UNKNOWN && metadata.soc != ABI_SOC_DYNAMIC;
  if (metadata.arch == manifest->hexagon && (!names_soc || metadata.soc == manifest->soc_id)) return OK;
  return status_error(STATUS_DATA_LOSS,
                      "the binary was compiled for id %d, with Hexagon v%d, but its manifest names %s (id %d, v%d). "
                      "Export it again.",
                      metadata.soc, metadata.arch, manifest->soc, manifest->soc_id, manifest->hexagon);
}

/* "v2.51.0.260101" gives 2051. */
static long release_of(const char *version) {
  char *end = NULL;
  long major = strtol(version + strcspn(version, "0123456789"), &end, 10);
  long minor = *end == '.' ? strtol(end + 1, NULL, 10) : 0;
  return (MIN(major, 999) * 1000) + MIN(minor, 999);
}

Status model_check_machine(const Manifest *manifest, const Chip *chip, const char *qairt_version) {
  if (chip->arch != manifest->hexagon) {
    return status_error(
        STATUS_PRECONDITION,
        "the binary is for another chip: %s, with Hexagon v%d. This is %s, with v%d. Export it again with soc=\"%s\".",
        manifest->soc, manifest->hexagon, chip->name, chip->arch, chip->name);
  }
  if (chip->vtcm_mb && chip->vtcm_mb < manifest->vtcm_mb) {
    return status_error(STATUS_PRECONDITION,
                        "the binary is for another chip: %s, with %d MB of VTCM. This is %s, with %d MB. Export it "
                        "again with soc=\"%s\".",
                        manifest->soc, manifest->vtcm_mb, chip->name, chip->vtcm_mb, chip->name);
  }
  const Chip *intended = chip_with_id(manifest->soc_id);
  if (intended && intended->has_floats && !chip->has_floats) {
    return status_error(
        STATUS_PRECONDITION,
        "the binary is for another chip: %s, which takes floats. This is %s, which takes none. Quantize "
        "the model, and export it again with soc=\"%s\".",
        manifest->soc, chip->name, chip->name);
  }
  if (release_of(manifest->qairt_version) <= release_of(qairt_version)) return OK;
  return status_error(STATUS_PRECONDITION,
                      "the binary was made by a newer QAIRT, %s, than these libraries, which are %s. Update them, or "
                      "export with library_dir= set to an SDK as old.",
                      manifest->qairt_version, qairt_version);
}
