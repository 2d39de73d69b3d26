/* The part of QNN's C interface that we call, declared in our own words for API 2.x on 64-bit machines. */
#pragma once

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

typedef uint64_t AbiResult; /* 0 is success, and the low 16 bits of a failure are its code */
typedef void *AbiHandle;

enum { ABI_MAJOR_VERSION = 2 };
enum { ABI_CODE_MASK = 0xFFFF };
enum { ABI_UNDEFINED = 0x7FFFFFFF };

enum { ABI_INT32 = 0x032, ABI_UINT32 = 0x132, ABI_FLOAT16 = 0x216, ABI_FLOAT32 = 0x232, ABI_BOOL = 0x508 };
enum { ABI_INT64 = 0x064, ABI_UINT8 = 0x108 };
enum { ABI_SFIXED8 = 0x308, ABI_SFIXED16 = 0x316, ABI_SFIXED32 = 0x332, ABI_UFIXED8 = 0x408, ABI_UFIXED16 = 0x416 };
enum { ABI_TENSOR_INPUT = 0, ABI_TENSOR_OUTPUT = 1, ABI_TENSOR_INTERNAL = 3, ABI_TENSOR_STATIC = 4 };

typedef struct {
  uint32_t definition, encoding;
  uint64_t parameters[4];
} AbiQuantization;

/* Version 1 of the tensor, in a struct as large as version 2. */
typedef struct {
  uint32_t version;
  _Alignas(8) uint32_t id; /* chosen by QNN, and kept in a context binary */
  const char *name;
  uint32_t role, format, type;
  AbiQuantization quantization;
  uint32_t rank;
  const uint32_t *shape;
  uint32_t memory_kind;
  void *data;
  uint32_t size;
  uint64_t later_versions[3];
} AbiTensor;
_Static_assert(sizeof(AbiTensor) == 144 && offsetof(AbiTensor, rank) == 80 && offsetof(AbiTensor, data) == 104, "ABI");

typedef struct {
  uint32_t type;
  union {
    uint64_t widest;
    float real;
    int32_t integer;
    uint32_t natural;
    uint8_t truth;
  };
} AbiScalar;

enum { ABI_PARAM_SCALAR, ABI_PARAM_TENSOR };
typedef struct {
  uint32_t kind;
  const char *name;
  union {
    AbiTensor tensor;
    AbiScalar scalar;
  };
} AbiParam;
_Static_assert(sizeof(AbiParam) == 160 && offsetof(AbiParam, scalar.real) == 24, "ABI");

typedef struct {
  uint32_t version;
  const char *name, *package, *op;
  uint32_t param_count;
  AbiParam *params;
  uint32_t input_count;
  AbiTensor *inputs;
  uint32_t output_count;
  AbiTensor *outputs;
} AbiNode;
_Static_assert(sizeof(AbiNode) == 80 && offsetof(AbiNode, outputs) == 72, "ABI");

/* An entry of a device's or a graph's configuration. Kind 0 points at one of the backend's own settings. */
typedef struct {
  uint32_t kind;
  const void *setting;
} AbiConfig;
_Static_assert(sizeof(AbiConfig) == 16, "ABI");

/* Option 0 sets the SoC. QAIRT 2.49 reads its id at byte 4, but 2.47, 2.48 and 2.51 read it at byte 8. */
typedef struct {
  uint32_t option, soc, soc_again;
  uint32_t unused[13];
} AbiHtpDeviceSetting;
_Static_assert(sizeof(AbiHtpDeviceSetting) == 64, "ABI");

enum { ABI_HTP_SHARES_WEIGHTS = 1, ABI_HTP_SPILL_GROUP = 2, ABI_HTP_PREPARES_ONLY = 7 };
typedef struct {
  uint32_t option;
  union {
    uint8_t is_on;
    struct {
      AbiHandle first_context; /* NULL to start a group */
      uint64_t spill_bytes;
    } group;
  };
  uint64_t unused[5];
} AbiHtpContextSetting;

enum { ABI_HTP_OPTIMIZATION = 1, ABI_HTP_PRECISION = 2, ABI_HTP_VTCM_MB = 3, ABI_HTP_HVX_THREADS = 6 };
enum { ABI_HTP_OPTIMIZATION_LEVEL = 3, ABI_PRECISION_FLOAT16 = 1 };
typedef struct {
  uint32_t option;
  _Alignas(8) uint32_t value;
  float amount; /* of the optimization that `value` names; otherwise 0, as some values have 64 bits */
  uint64_t unused[5];
} AbiHtpGraphSetting;
_Static_assert(sizeof(AbiHtpGraphSetting) == 56 && offsetof(AbiHtpGraphSetting, amount) == 12, "ABI");

enum { ABI_GPU_HALF_STORAGE = 2 }; /* float16 between ops, and float32 inside them */
typedef struct {
  uint32_t precision;
  uint8_t unused[60];
} AbiGpuGraphSetting;

enum { ABI_IR_SERIALIZATION = 1, ABI_IR_FLAT_BUFFER = 1 };
typedef struct {
  uint32_t option;
  _Alignas(8) uint32_t format;
  const char *path;
  uint64_t unused[5];
} AbiIrGraphSetting;
_Static_assert(offsetof(AbiIrGraphSetting, path) == 16, "ABI");

enum { ABI_PROFILE_BASIC = 1, ABI_PROFILE_DETAILED = 2 };
enum { ABI_UNIT_CYCLES = 3 };
enum {
  ABI_EVENT_NODE = 404,
  ABI_EVENT_CYCLES = 2006,
  ABI_EVENT_CYCLES_LOW = 2007,
  ABI_EVENT_CYCLES_HIGH = 2008,
  ABI_EVENT_INPUT_BYTES = 2011,
  ABI_EVENT_FILL_BYTES = 2012,
  ABI_EVENT_SPILL_BYTES = 2013,
  ABI_EVENT_OUTPUT_BYTES = 2016,
  ABI_EVENT_UNCOSTED_KERNELS = 2017,
  ABI_EVENT_NPU_CYCLES = 3003,
  ABI_EVENT_NPU_MICROSECONDS = 3004,
};
typedef struct {
  uint32_t kind, unit;
  uint64_t value;
  const char *label;
} AbiEvent;
_Static_assert(sizeof(AbiEvent) == 24, "ABI");

enum { ABI_LOG_ERROR = 1, ABI_LOG_WARNING = 2, ABI_LOG_INFO = 3 };
typedef void (*AbiLogCallback)(const char *format, uint32_t level, uint64_t time, va_list args);

/* See qnn/abi_device.h. */
typedef struct AbiMemory AbiMemory;
typedef struct AbiPlatform AbiPlatform;
typedef struct AbiInfrastructure AbiInfrastructure;

/* The start of a backend's function table. Each list of AbiConfig ends with NULL, and may itself be NULL. */
typedef struct {
  void *slot_0;
  AbiResult (*backend_create)(AbiHandle log, const AbiConfig **config, AbiHandle *backend);
  void *slots_2_to_3[2];
  AbiResult (*backend_get_build_id)(const char **id);
  void *slots_5_to_6[2];
  AbiResult (*backend_validate_node)(AbiHandle backend, AbiNode node);
  AbiResult (*backend_free)(AbiHandle backend);
  AbiResult (*context_create)(AbiHandle backend, AbiHandle device, const AbiConfig **config, AbiHandle *context);
  void *slot_10;
  AbiResult (*context_get_binary_size)(AbiHandle context, uint64_t *size);
  AbiResult (*context_get_binary)(AbiHandle context, void *buffer, uint64_t size, uint64_t *written);
  AbiResult (*context_create_from_binary)(AbiHandle backend, AbiHandle device, const AbiConfig **config,
                                          const void *binary, uint64_t size, AbiHandle *context, AbiHandle profile);
  AbiResult (*context_free)(AbiHandle context, AbiHandle profile);
  AbiResult (*graph_create)(AbiHandle context, const char *name, const AbiConfig **config, AbiHandle *graph);
  void *slots_16_to_17[2];
  AbiResult (*graph_add_node)(AbiHandle graph, AbiNode node);
  AbiResult (*graph_finalize)(AbiHandle graph, AbiHandle profile, AbiHandle signal);
  AbiResult (*graph_retrieve)(AbiHandle context, const char *name, AbiHandle *graph);
  AbiResult (*graph_execute)(AbiHandle graph, const AbiTensor *inputs, uint32_t input_count, AbiTensor *outputs,
                             uint32_t output_count, AbiHandle profile, AbiHandle signal);
  void *slots_22_to_23[2];
  AbiResult (*tensor_create)(AbiHandle graph, AbiTensor *tensor);
  AbiResult (*log_create)(AbiLogCallback callback, uint32_t level, AbiHandle *log);
  AbiResult (*log_set_level)(AbiHandle log, uint32_t level);
  AbiResult (*log_free)(AbiHandle log);
  AbiResult (*profile_create)(AbiHandle backend, uint32_t level, AbiHandle *profile);
  void *slot_29;
  AbiResult (*profile_get_events)(AbiHandle profile, const uint64_t **events, uint32_t *count);
  AbiResult (*profile_get_sub_events)(uint64_t event, const uint64_t **events, uint32_t *count);
  AbiResult (*profile_get_event)(uint64_t event, AbiEvent *data);
  void *slot_33;
  AbiResult (*profile_free)(AbiHandle profile);
  AbiResult (*mem_register)(AbiHandle context, const AbiMemory *memories, uint32_t count, AbiHandle *handles);
  AbiResult (*mem_deregister)(const AbiHandle *handles, uint32_t count);
  AbiResult (*device_get_platform)(AbiHandle log, const AbiPlatform **platform);
  AbiResult (*device_free_platform)(AbiHandle log, const AbiPlatform *platform);
  AbiResult (*device_get_infrastructure)(const AbiInfrastructure **infrastructure);
  AbiResult (*device_create)(AbiHandle log, const AbiConfig **config, AbiHandle *device);
  void *slots_41_to_42[2];
  AbiResult (*device_free)(AbiHandle device);
} AbiFunctions;
_Static_assert(offsetof(AbiFunctions, graph_execute) == 21 * sizeof(void *), "ABI");
_Static_assert(offsetof(AbiFunctions, device_free) == 43 * sizeof(void *), "ABI");

typedef struct {
  uint32_t major, minor, patch;
} AbiVersion;

typedef struct {
  uint32_t backend_id;
  const char *name;
  AbiVersion core_version, backend_version;
  AbiFunctions functions;
} AbiProvider;
_Static_assert(offsetof(AbiProvider, functions) == 40, "ABI");

/* The one symbol that we look up. */
#define ABI_ENTRY_POINT "QnnInterface_getProviders"
typedef AbiResult (*AbiGetProviders)(const AbiProvider ***providers, uint32_t *count);
