/* The part of QNN's interface that only a real NPU gives meaning to: the chip, its clocks, and shared memory. */
#pragma once

#include <stdbool.h>

#include "qnn/abi.h"

enum {
  ABI_ERROR_MEMORY = 1002,
  ABI_ERROR_RESTARTED = 1007, /* the NPU restarted, and is back */
  ABI_ERROR_RESOURCES = 1010,
  ABI_ERROR_RESTART_FAILED = 1011,
  ABI_ERROR_MAPPING = 8003,
};

/* ---- What the machine has. Each version must be 1. */

enum { ABI_ON_CHIP = 0 };
enum { ABI_SOC_UNKNOWN = 0, ABI_SOC_DYNAMIC = 0x7FFFFFFF };
typedef struct {
  uint32_t kind;
  size_t vtcm_mb;
  uint32_t soc;
  bool has_signed_domains, has_compression;
  uint32_t arch;
} AbiHtpFacts;
_Static_assert(sizeof(AbiHtpFacts) == 32 && offsetof(AbiHtpFacts, arch) == 24, "ABI");

typedef struct {
  uint32_t version;
  _Alignas(8) uint32_t id;
  uint32_t kind, core_count;
  const void *cores;
  const AbiHtpFacts *facts;
} AbiHardware;
_Static_assert(sizeof(AbiHardware) == 40, "ABI");

struct AbiPlatform {
  uint32_t version;
  _Alignas(8) uint32_t count;
  const AbiHardware *hardware;
};
_Static_assert(sizeof(AbiPlatform) == 24, "ABI");

/* ---- Votes on the clocks. */

enum {
  ABI_CORNER_DISABLED = 0x10,
  ABI_CORNER_SVS2 = 0x30,
  ABI_CORNER_SVS = 0x40,
  ABI_CORNER_SVS_PLUS = 0x50,
  ABI_CORNER_NOMINAL = 0x60,
  ABI_CORNER_NOMINAL_PLUS = 0x70,
  ABI_CORNER_TURBO = 0x80,
  ABI_CORNER_HIGHEST = 0xA0,
};
enum { ABI_GOVERNOR_SAVING = 0x4, ABI_GOVERNOR_PERFORMANCE = 0x10 };

typedef struct {
  uint32_t is_set, value;
} AbiOptional;

typedef struct {
  uint32_t is_set, least, target, most;
} AbiCorners;

typedef struct {
  uint32_t voter;
  AbiOptional scales; /* whether the clocks follow the load (DCVS) */
  uint32_t governor;
  AbiOptional wake_us, never_sleeps;
  AbiCorners bus, core;
} AbiClocks;

enum { ABI_VOTE_CLOCKS = 1, ABI_VOTE_LATENCY = 2, ABI_VOTE_POLLING = 3 };
typedef struct {
  uint32_t option;
  union {
    AbiClocks clocks;
    uint32_t latency_us, polling_us;
  };
} AbiVote;
_Static_assert(sizeof(AbiVote) == 68 && offsetof(AbiVote, clocks.bus) == 36, "ABI");

enum { ABI_INFRASTRUCTURE_POWER = 0 };
struct AbiInfrastructure {
  uint32_t kind;
  AbiResult (*create_voter)(uint32_t device, uint32_t core, uint32_t *voter);
  AbiResult (*destroy_voter)(uint32_t voter);
  AbiResult (*vote)(uint32_t voter, const AbiVote **votes); /* the list ends with NULL */
};

/* ---- Shared memory. A tensor of the kind "handle" has what mem_register() gave in place of its data. */

enum { ABI_TENSOR_BY_HANDLE = 1 };

enum { ABI_HTP_SHARED_BUFFER = 1 };
typedef struct {
  uint32_t kind;
  uint64_t size;
  int32_t descriptor;
  uint64_t offset;
} AbiHtpMemory;
_Static_assert(sizeof(AbiHtpMemory) == 32, "ABI");

enum { ABI_MEMORY_OF_BACKEND = 2 };
struct AbiMemory {
  uint32_t rank;
  const uint32_t *shape;
  const char *format;
  uint32_t type, kind;
  const AbiHtpMemory *place;
  uint64_t unused;
};
_Static_assert(sizeof(AbiMemory) == 48 && offsetof(AbiMemory, place) == 32, "ABI");
