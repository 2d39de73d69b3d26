/* The part of QnnSystem's interface that we call: it describes a context binary without loading it. */
#pragma once

#include "qnn/abi.h"

enum { ABI_SYSTEM_MAJOR_VERSION = 1, ABI_INFO_VERSION = 3, ABI_HTP_INFO_VERSION = 1 };

typedef struct {
  uint32_t version;
  uint64_t spill_bytes;
  uint32_t vtcm; /* in MB, but in bytes if the graph asked for all that the chip has */
  uint32_t optimization_level;
  uint8_t compresses;
  uint64_t hvx_threads;
} AbiHtpGraphInfo;
_Static_assert(offsetof(AbiHtpGraphInfo, hvx_threads) == 32, "ABI");

typedef struct {
  uint32_t version;
  const char *name;
  uint32_t input_count;
  const AbiTensor *inputs;
  uint32_t output_count;
  const AbiTensor *outputs;
  uint32_t updatable_count;
  const AbiTensor *updatable;
  uint32_t htp_size;
  const AbiHtpGraphInfo *htp;
  uint32_t first_op, last_op;
} AbiGraphInfo;
_Static_assert(sizeof(AbiGraphInfo) == 88, "ABI");

typedef struct {
  uint32_t version, arch;
} AbiHtpContextInfo;

typedef struct {
  uint32_t version;
  _Alignas(8) uint32_t backend_id;
  const char *build_id;
  AbiVersion core_version, backend_version;
  const char *soc_version;
  AbiVersion blob_version;
  uint64_t blob_size;
  uint32_t tensor_count;
  const AbiTensor *tensors;
  uint32_t graph_count;
  const AbiGraphInfo *graphs;
  const AbiPlatform *platform;
  uint32_t htp_size;
  const AbiHtpContextInfo *htp;
  uint32_t soc;
} AbiBinaryInfo;
_Static_assert(offsetof(AbiBinaryInfo, soc) == 136, "ABI");

typedef struct {
  AbiResult (*create)(AbiHandle *reader);
  void *slot_1;
  AbiResult (*describe)(AbiHandle reader, const void *binary, uint64_t size, const AbiBinaryInfo **info);
  AbiResult (*destroy)(AbiHandle reader); /* and with it the info */
} AbiSystemFunctions;

typedef struct {
  uint32_t backend_id;
  const char *name;
  AbiVersion version;
  AbiSystemFunctions functions;
} AbiSystemProvider;
_Static_assert(offsetof(AbiSystemProvider, functions) == 32, "ABI");

#define ABI_SYSTEM_ENTRY_POINT "QnnSystemInterface_getProviders"
typedef AbiResult (*AbiGetSystemProviders)(const AbiSystemProvider ***providers, uint32_t *count);
